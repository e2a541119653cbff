/* Lets a template keep the mounts that stand on the scratch space, while each job gets a new one.
 */
#pragma once

#include "executor/launcher/layout.h"

/* After mounts_build(): moves them to the stage, and unmounts the scratch space. */
int parking_park(struct layout *layout, struct error *error);
/* In a copy of that mount namespace, from a stage with a new scratch space: puts them back. */
int parking_unpark(const struct layout *layout, struct error *error);
