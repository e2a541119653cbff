"""The host's own permission rules and prompts hold as they did before set-up."""

import contextlib
import json

import pytest

from hosts import Claude, Codex, Gemini, HostExited, OpenCode
from machine import HOME

RULES = {
    Claude: (".claude/settings.json", {"permissions": {
        "allow": ["Bash(touch:*)"], "ask": ["Bash(touch asked)"], "deny": ["Bash(touch denied)"]}}),
    OpenCode: (".config/opencode/opencode.json", {"permission": {"bash": {
        "*": "ask", "touch *": "allow", "touch asked": "ask", "touch denied": "deny"}}}),
}
# With nobody to ask, each refuses and prints what it would have asked.
PROMPTS = {Claude: (["--output-format", "json"], '"tool_input":{"command":"%s"}'),
           OpenCode: ([], "permission requested: bash (%s)")}
DENIALS = {
    Codex: (".codex/rules/default.rules",
            'prefix_rule(pattern=["touch", "denied"], decision="forbidden")\n'),
    Gemini: (".gemini/policies/mine.toml", '[[rule]]\ntoolName = "run_shell_command"\n'
             'commandPrefix = "touch denied"\ndecision = "deny"\npriority = 100\n'),
}


def files(machine):
    return machine.sh("ls").split()


@pytest.mark.parametrize("host", RULES)
def test_allow_and_deny_rules_see_the_original_command(host, machine):
    path, rules = RULES[host]
    machine.write(f"{HOME}/{path}", json.dumps(rules))
    machine.set_up(host)
    with host(machine, ask=True) as session:
        assert "sandglass undo" in session.shell("touch allowed")
        session.shell("touch denied")
        session.shell("touch first && touch denied")
    assert files(machine) == ["allowed"]


@pytest.mark.parametrize("host, command", [
    (host, command) for host in RULES for command in ("touch asked", "mkdir unlisted")])
def test_a_prompt_is_about_the_original_command(host, command, machine):
    path, rules = RULES[host]
    machine.write(f"{HOME}/{path}", json.dumps(rules))
    machine.set_up(host)
    args, prompt = PROMPTS[host]
    session = host(machine, *args, ask=True)
    with contextlib.suppress(HostExited), session:
        session.shell(command)
    assert prompt % command in session.log.read_text()
    assert files(machine) == []


@pytest.mark.parametrize("host", DENIALS)
def test_set_up_does_not_turn_off_a_shell_that_has_rules(host, machine):
    path, rules = DENIALS[host]
    machine.write(f"{HOME}/{path}", rules)
    assert path in machine.sh(f"! sandglass setup {host.name}")
    with host(machine) as session:
        session.shell("touch allowed")
        session.shell("touch denied")
    assert files(machine) == ["allowed"]


@pytest.mark.parametrize("host", [Codex, Gemini])
def test_sandglasss_tools_need_the_users_approval(host, machine):
    machine.set_up(host)
    for ask, made in ((True, []), (False, ["made"])):
        with host(machine, ask=ask) as session:
            session.shell("touch made")
        assert files(machine) == made
