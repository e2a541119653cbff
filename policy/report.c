/* Collects mistakes and warnings, and prints them as a compiler would. */
#include <stdio.h>
#include <string.h>

#include "lib/text.h"
#include "policy/loader.h"

#define MAX_FINDINGS 200

struct finding {
    struct place place;
    size_t file_rank, sequence;
    const char *text;
};

bool report_is_full(const struct loader *loader)
{
    return loader->finding_count == MAX_FINDINGS;
}

static size_t file_rank(const struct loader *loader, const char *file)
{
    const struct strings *files = &loader->policy->files;

    for (size_t i = 0; i < files->count; i++)
        if (files->items[i] == file)
            return i + 1;
    return 0;
}

__attribute__((format(printf, 5, 0))) static void add(struct loader *loader, struct place place,
                                                      const char *label, const char *key,
                                                      const char *format, va_list arguments)
{
    char message[ERROR_BYTES];

    if (!loader->findings)
        loader->findings = arena_alloc(&loader->scratch, MAX_FINDINGS, sizeof(struct finding));
    if (report_is_full(loader))
        return;
    vsnprintf(message, sizeof(message), format, arguments);
    const char *text = arena_printf(&loader->scratch, "%s%.200s%s%s", label, key ? key : "",
                                    key ? ": " : "", message);

    loader->findings[loader->finding_count] =
        (struct finding){place, file_rank(loader, place.file), loader->finding_count, text};
    loader->finding_count++;
}

void report_mistake(struct loader *loader, struct place place, const char *key, const char *format,
                    ...)
{
    va_list arguments;

    loader->mistakes++;
    va_start(arguments, format);
    add(loader, place, "", key, format, arguments);
    va_end(arguments);
}

void report_warning(struct loader *loader, struct place place, const char *key, const char *format,
                    ...)
{
    va_list arguments;

    va_start(arguments, format);
    add(loader, place, "warning: ", key, format, arguments);
    va_end(arguments);
}

const char *report_key(struct loader *loader, const struct section *section, const char *key)
{
    if (!*section->path)
        return key;
    return arena_printf(&loader->scratch, "%s.%s", section->path, key);
}

static int compare_findings(const void *left, const void *right)
{
    const struct finding *a = left, *b = right;

    if (a->file_rank != b->file_rank)
        return a->file_rank < b->file_rank ? -1 : 1;
    if (a->place.line != b->place.line)
        return a->place.line < b->place.line ? -1 : 1;
    return a->sequence < b->sequence ? -1 : 1;
}

void report_write(struct loader *loader, struct buffer *out)
{
    if (loader->finding_count == 0)
        return;
    qsort(loader->findings, loader->finding_count, sizeof(struct finding), compare_findings);
    for (size_t i = 0; i < loader->finding_count; i++) {
        const struct finding *finding = &loader->findings[i];

        text_append_printable(out, finding->place.file, strlen(finding->place.file));
        if (finding->place.line)
            buffer_printf(out, ":%u", finding->place.line);
        buffer_append_string(out, ": ");
        text_append_printable(out, finding->text, strlen(finding->text));
        buffer_append_byte(out, '\n');
    }
    if (loader->mistakes > MAX_FINDINGS)
        buffer_printf(out, "and more: %zu mistakes in all\n", loader->mistakes);
}
