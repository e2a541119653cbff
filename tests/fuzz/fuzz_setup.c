/*
 * Each input is the settings file of each host. What jansson or toml++ reads, our parser reads too,
 * and they still read it after a set-up. A second set-up changes nothing, and removal gives back
 * the same bytes.
 */
#include "lib/path.h"
#include "policy/toml.h"
#include "tests/fuzz/fuzz.h"
#include "tools/setup/hosts.h"

/* Nothing can exist there, so no file is read. */
#define FOLDER "/proc/self/none"
/* toml++ recurses for each part of a key. */
#define MAX_INPUT_BYTES 4096

static bool library_reads(const struct document *document)
{
    const char *text = buffer_string(&document->text);
    CLEANUP_ARENA struct arena arena = {0};
    struct toml_failure failure;
    struct toml_node root;

    if (memchr(text, '\0', document->text.length))
        return false;
    if (document->dialect == DIALECT_TOML)
        return toml_parse(text, document->text.length, &arena, &root, &failure) == 0;
    json_auto_t *value = json_loads(text, 0, NULL);

    return json_is_object(value);
}

static void check_host(const struct agent_host *host, const char *name, const char *text,
                       size_t length)
{
    CLEANUP_PATCH struct patch patch = {
        .folder = FOLDER, .json_dialect = host->json_dialect, .force = true, .made = json_array()};
    json_auto_t *options = json_array(), *wanted = json_array();
    struct host_plan plan = {&patch, host->name, "/a \"b\"\\{$c}\x7f", options, wanted, NULL, NULL};
    struct error error;
    struct draft *file;

    REQUIRE(drafts_get(&patch.drafts, path_join(&patch.drafts.arena, FOLDER, name), &file,
                       &error) == 0);
    struct document *document = &file->document;

    file->exists = true;
    buffer_append(&document->text, text, length);
    document->dialect = strstr(name, ".toml") ? DIALECT_TOML : host->json_dialect;
    bool is_valid = library_reads(document);

    if (document_parse(document, &error) < 0) {
        REQUIRE(!is_valid || strstr(error.message, "nests too deeply"));
        return;
    }
    host->fill_plan(&plan);
    if (patch_make(&patch, wanted, &error) < 0) {
        REQUIRE(strstr(error.message, "expected this to hold keys") ||
                strstr(error.message, "expected an array") ||
                strstr(error.message, "expected no table") || strstr(error.message, "not UTF-8"));
        return;
    }
    REQUIRE(!is_valid || library_reads(document));
    buffer_truncate(&patch.report, 0);
    REQUIRE(patch_make(&patch, wanted, &error) == 0 && patch.report.length == 0);
    REQUIRE(patch_make(&patch, NULL, &error) == 0 && file->exists);
    REQUIRE(document->text.length == length);
    REQUIRE(memcmp(buffer_string(&document->text), text, length) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    for (const struct agent_host *host = agent_hosts; host->name && size <= MAX_INPUT_BYTES; host++)
        check_host(host,
                   strcmp(host->name, "codex") == 0      ? "config.toml"
                   : strcmp(host->name, "opencode") == 0 ? "opencode.json"
                                                         : "settings.json",
                   (const char *)data, size);
    return 0;
}
