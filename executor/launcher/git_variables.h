/* The git settings that the caller has in GIT_CONFIG_COUNT and its numbered variables. */
#pragma once

#include "executor/launcher/git_config.h"
#include "executor/launcher/layout.h"

/* Visits them in order. One that git would refuse is passed over. */
void git_variables_visit(struct layout *layout, git_setting_visitor *visit, void *context);
