#include "lib/checkup.h"

#include <string.h>

#include "lib/io.h"
#include "lib/jsonwrite.h"
#include "lib/text.h"

#define PASSED_VARIABLE "SANDGLASS_DOCTOR_FINDING"

static const char *const finding_names[] = {"ok", "warning", "failed", "skipped"};

struct checkup checkup_begin(bool json)
{
    struct checkup checkup = {.json = json};

    if (json) {
        json_put_object(&checkup.out, NULL);
        json_put_array(&checkup.out, "checks");
    }
    return checkup;
}

void checkup_add(struct checkup *checkup, const char *name, enum finding finding,
                 const char *detail)
{
    struct buffer *out = &checkup->out;

    checkup->failed |= finding == FINDING_FAILED;
    if (!checkup->json) {
        buffer_printf(out, "%-8s %-9s ", finding_names[finding], name);
        text_append_printable(out, detail, strlen(detail));
        buffer_append_byte(out, '\n');
        return;
    }
    json_put_object(out, NULL);
    json_put_string(out, "name", name);
    json_put_string(out, "status", finding_names[finding]);
    json_put_string(out, "detail", detail);
    json_end_object(out);
}

void checkup_pass_on(enum finding finding, const char *detail)
{
    CLEANUP_BUFFER struct buffer text = {0};

    buffer_printf(&text, "%d%s", finding, detail);
    setenv(PASSED_VARIABLE, text.data, true);
}

void checkup_add_passed(struct checkup *checkup, const char *name)
{
    const char *text = getenv(PASSED_VARIABLE);

    if (text && *text >= '0' && *text <= '0' + FINDING_SKIPPED)
        checkup_add(checkup, name, (enum finding)(*text - '0'), text + 1);
}

int checkup_finish(struct checkup *checkup, const char *sampler, const char *enforced_by,
                   const char *if_failed)
{
    CLEANUP_BUFFER struct buffer out = {0};
    bool ready = !checkup->failed;

    buffer_move(&out, &checkup->out);
    if (checkup->json) {
        json_end_array(&out);
        json_put_bool(&out, "ok", ready);
        json_put_string(&out, "sampler", ready ? sampler : NULL);
        json_put_string(&out, "enforced_by", ready ? enforced_by : NULL);
        json_end_object(&out);
    } else if (ready) {
        buffer_append_string(&out, "\nJobs can run here. Sampler: ");
        text_append_printable(&out, sampler, strlen(sampler));
        buffer_append_string(&out, ". Limits enforced by: ");
        text_append_printable(&out, enforced_by, strlen(enforced_by));
        buffer_append_byte(&out, '.');
    } else {
        buffer_printf(&out, "\n%s", if_failed);
    }
    buffer_append_byte(&out, '\n');
    if (io_write_all(STDOUT_FILENO, out.data, out.length) < 0)
        return EXIT_FAILURE;
    return ready ? EXIT_SUCCESS : EXIT_FAILURE;
}
