"""Settings files in every layout that their hosts accept, drawn from a seeded generator."""

import json

# The keys that set-up looks at, among others.
SHAPES = {
    "claude": {"model": 0, "env": {"A": 0, "BASH_MAX_TIMEOUT_MS": 0},
               "hooks": {"Stop": [], "PostToolUse": []}, "permissions": {"deny": []}},
    "codex": {"model": 0, "features": {"a": 0, "shell_tool": 0, "more": {"b": 0}},
              "mcp_servers": {"other": {"args": []}, "a b": {"command": 0}}},
    "gemini": {"ui": {"theme": 0}, "tools": {"exclude": [], "a": 0}, "advanced": {},
               "mcpServers": {"other": {"args": []}}},
    "opencode": {"$schema": 0, "shell": 0, "permission": {"bash": {"rm *": 0}}},
}
SCALARS = [1, -2.5, True, "", "a // b /* c */ # d", 'q"\\', "é\n]},", "[features]"]


def random_value(chance, shape):
    if isinstance(shape, dict):
        keys = chance.sample(list(shape), chance.randint(0, len(shape)))
        return {key: random_value(chance, shape[key]) for key in keys}
    if isinstance(shape, list):
        return chance.choices(SCALARS, k=chance.randrange(3))
    return chance.choice(SCALARS)


def spell_json(chance, value, gaps, commas):
    def gap():
        return "".join(chance.choices(gaps, k=chance.randrange(3)))

    if not isinstance(value, (dict, list)):
        return gap() + json.dumps(value, ensure_ascii=chance.random() < 0.5) + gap()
    if isinstance(value, dict):
        brackets, items = "{}", [f'{gap()}"{key}"{gap()}:{spell_json(chance, item, gaps, commas)}'
                                 for key, item in value.items()]
    else:
        brackets, items = "[]", [spell_json(chance, item, gaps, commas) for item in value]
    last = "," if items and commas and chance.random() < 0.5 else ""
    return f"{gap()}{brackets[0]}{','.join(items)}{last}{gap()}{brackets[1]}{gap()}"


def inline_toml(value):
    if isinstance(value, dict):
        return "{ %s }" % ", ".join(f'"{k}" = {inline_toml(v)}' for k, v in value.items())
    return json.dumps(value, ensure_ascii=False)


def toml_lines(chance, table, path=()):
    """Each table is inline, dotted, under a header, or implied by the headers of its own."""
    own, below = [], []
    for key, value in table.items():
        name = chance.choice([f'"{key}"', f"'{key}'", *([] if " " in key else [key] * 3)])
        form = chance.randrange(4) if isinstance(value, dict) else 0
        if form == 1 and value:
            own += [f'{name}."{k}"={inline_toml(v)}' for k, v in value.items()]
        elif form == 2 and value and all(isinstance(v, dict) for v in value.values()):
            for k, v in value.items():
                inner = (*path, name, f'"{k}"')
                below += [f"[{'.'.join(inner)}]", *toml_lines(chance, v, inner)]
        elif form:
            below += [f"[{' . '.join((*path, name))}]", *toml_lines(chance, value, (*path, name))]
        else:
            own.append(f"{name} = {inline_toml(value)}")
    return own + below


def random_settings(chance, host):
    """Returns a value, and the text of a file that holds it."""
    value = random_value(chance, SHAPES[host])
    if host == "codex":
        text = "\n".join(chance.choice(["", "  ", "\n", "# [a]\n"]) + line
                         + chance.choice(["", " ", " # b = 1"])
                         for line in toml_lines(chance, value)) + chance.choice(["", "\n", "\n\n"])
    else:
        comments = [] if host == "claude" else ['/* "{, */', "// },\n"]
        text = spell_json(chance, value, [" ", "\n", "\n  ", "\n\t", *comments], host == "opencode")
    return value, chance.choice(["", "\ufeff"]) + text.replace("\n", chance.choice(["\n", "\r\n"]))
