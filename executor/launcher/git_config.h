/* Git's configuration files as text. Nothing here touches a file. */
#pragma once

#include "lib/buffer.h"

struct git_setting {
    const char *section, *key; /* in lower case */
    const char *subsection;    /* NULL if there is none */
    const char *value;         /* NULL for a bare key, which means true */
};

/* The setting's strings last only for the call. */
typedef void git_setting_visitor(void *context, const struct git_setting *setting);

/* Visits each setting in order. Returns 0, or the number of the first line that git refuses. */
int git_config_parse(const char *text, size_t length, git_setting_visitor *visit, void *context);

/* A zeroed struct is an empty file. */
struct git_config_writer {
    struct buffer text;
    size_t header_start, header_length; /* of the last header in `text` */
};

/* Appends a setting that has a section, so that git reads back exactly that. */
void git_config_write(struct git_config_writer *writer, const struct git_setting *setting);
