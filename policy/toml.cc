#include "policy/toml.h"

#include <cerrno>
#include <cstdio>

/* Compiled in: loading it and libstdc++ as shared libraries slows each private daemon's start. */
#define TOML_HEADER_ONLY 1
#define TOML_ENABLE_FORMATTERS 0
/* Some of its assertions fail on malformed text that it then goes on to refuse properly. */
#undef NDEBUG
#define TOML_ASSERT(condition) static_cast<void>(0)
#include <toml++/toml.h>

namespace
{

class converter
{
    toml_allocator *allocate;
    void *pool;

    template <typename Item> Item *make(size_t count) const
    {
        void *memory = allocate(pool, count + 1, sizeof(Item));

        if (!memory)
            throw std::bad_alloc();
        return static_cast<Item *>(memory);
    }

    const char *copy(std::string_view text, const toml::node &node) const
    {
        if (text.find('\0') != std::string_view::npos)
            throw toml::parse_error("text cannot hold \\u0000", node.source());
        char *result = make<char>(text.size());

        text.copy(result, text.size());
        return result;
    }

    void convert_scalar(const toml::node &node, toml_node &out) const
    {
        char digits[32];

        if (const auto *string = node.as_string()) {
            out.kind = TOML_STRING;
            out.text = copy(string->get(), node);
        } else if (const auto *integer = node.as_integer()) {
            out.kind = TOML_NUMBER;
            out.text = copy(std::to_string(integer->get()), node);
        } else if (const auto *real = node.as_floating_point()) {
            std::snprintf(digits, sizeof digits, "%.15g", real->get());
            out.kind = TOML_NUMBER;
            out.text = copy(digits, node);
        } else if (const auto *boolean = node.as_boolean()) {
            out.kind = TOML_BOOLEAN;
            out.text = boolean->get() ? "true" : "false";
        } else {
            out.kind = TOML_DATE;
        }
    }

  public:
    converter(toml_allocator *allocator, void *memory) : allocate(allocator), pool(memory)
    {
    }

    void convert(const toml::node &node, toml_node &out) const
    {
        out.line = node.source().begin.line;
        out.text = "";
        if (const auto *table = node.as_table()) {
            out.kind = TOML_TABLE;
            out.children = make<toml_node>(table->size());
            for (const auto &[key, value] : *table) {
                out.children[out.count].key = copy(key.str(), value);
                convert(value, out.children[out.count++]);
            }
        } else if (const auto *array = node.as_array()) {
            out.kind = TOML_ARRAY;
            out.children = make<toml_node>(array->size());
            for (const auto &value : *array)
                convert(value, out.children[out.count++]);
        } else {
            convert_scalar(node, out);
        }
    }
};

} // namespace

int toml_parse(const char *text, size_t length, toml_allocator *allocate, void *pool,
               toml_node *root, toml_failure *failure)
{
    *root = {};
    try {
        converter{allocate, pool}.convert(toml::parse(std::string_view(text, length)), *root);
        return 0;
    } catch (const toml::parse_error &error) {
        failure->line = error.source().begin.line;
        std::snprintf(failure->message, sizeof failure->message, "%s", error.what());
        return -EINVAL;
    } catch (const std::exception &) {
        return -ENOMEM;
    }
}
