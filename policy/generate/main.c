/*
 * Parses a TOML file at build time, and prints its tree as C. Parsing the built-in policy would
 * otherwise add half a millisecond to every private daemon.
 */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "lib/io.h"
#include "policy/loader.h"
#include "policy/toml.h"

static void print_text(const char *text)
{
    if (!text) {
        printf("NULL, ");
        return;
    }
    putchar('"');
    for (; *text; text++)
        printf("\\%03o", (unsigned char)*text);
    printf("\", ");
}

static void print_node(const struct toml_node *node)
{
    printf("{%d, %u, ", (int)node->kind, node->line);
    print_text(node->key);
    print_text(node->text);
    if (node->count == 0) {
        printf("NULL, 0}");
        return;
    }
    printf("(struct toml_node[]){\n");
    for (size_t i = 0; i < node->count; i++) {
        print_node(&node->children[i]);
        printf(",\n");
    }
    printf("}, %zu}", node->count);
}

int main(int argc, char **argv)
{
    CLEANUP_BUFFER struct buffer text = {0};
    CLEANUP_ARENA struct arena arena = {0};
    struct toml_failure failure;
    struct toml_node root;
    int result =
        argc == 2 ? io_read_file(AT_FDCWD, argv[1], POLICY_MAX_FILE_BYTES, &text) : -EINVAL;

    if (result < 0) {
        fprintf(stderr, "cannot read the policy: %s\n", strerror(-result));
        return EXIT_FAILURE;
    }
    if (toml_parse(text.data, text.length, &arena, &root, &failure) < 0) {
        fprintf(stderr, "%s:%u: %s\n", argv[1], failure.line, failure.message);
        return EXIT_FAILURE;
    }
    printf("static const struct toml_node built_in_policy = ");
    print_node(&root);
    printf(";\n");
    return fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
