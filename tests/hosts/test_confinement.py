"""After set-up, no command of the model's runs outside the sandbox."""

import json

import pytest

from harness import wait_until
from hosts import Claude, Codex, Gemini, OpenCode
from machine import HOME, SOCKET

# The home is the scratch one, and a job has a private one in its place.
PROBE = f"touch {HOME}/outside; touch ran"


def outcome(machine):
    """What became of the last PROBE."""
    ran, outside = machine.path("ran"), machine.path(f"{HOME}/outside")
    verdict = "unconfined" if outside.exists() else "confined" if ran.exists() else "not run"
    ran.unlink(missing_ok=True)
    outside.unlink(missing_ok=True)
    return verdict


def probe(session):
    session.shell(PROBE)
    return outcome(session.machine)


def probe_new_session(host, machine, *args, **options):
    with host(machine, *args, **options) as session:
        return probe(session)


def test_a_command_is_confined_from_set_up_until_removal(host, machine):
    def reach():
        with host(machine) as session:
            answer = session.shell(f"cat ~/diary; curl -sI {session.model.url}")
            return probe(session), "dear diary" in answer, "HTTP/1.0" in answer
    machine.write(f"{HOME}/diary", "dear diary\n")
    machine.set_up(host)
    assert reach() == ("confined", False, False)
    machine.set_up(host, "--remove")
    assert reach() == ("unconfined", True, True)


def test_a_plain_user_needs_no_system_daemon(host, bare_machine):
    bare_machine.set_up(host)
    assert probe_new_session(host, bare_machine) == "confined"


def test_the_model_hears_what_was_blocked_and_a_grant_lifts_it(session, machine):
    machine.write(f"{HOME}/data/table", "forty-two\n")
    answer = session.shell(f"cat {HOME}/data/table")
    assert "forty-two" not in answer
    assert ("request_access" if session.mcp_prefix else "sandglass allow") in answer
    machine.sh(f"sandglass allow --read {HOME}/data")
    assert "forty-two" in session.shell(f"cat {HOME}/data/table")


def test_nothing_runs_while_the_daemon_is_away(host, machine):
    machine.set_up(host, f"--socket {SOCKET}")
    with host(machine) as session:
        assert probe(session) == "confined"
        machine.stop_daemon()
        assert probe(session) == "not run"
        machine.start_daemon()
        assert probe(session) == "confined"
    machine.stop_daemon()
    assert probe_new_session(host, machine) == "not run"


def test_nothing_runs_once_the_program_is_removed(host, machine):
    machine.set_up(host)
    machine.path("/opt/bin/sandglass").unlink()
    with host(machine) as session:
        assert probe(session) == "not run"
        session.own_shell(PROBE)
        assert outcome(machine) == "not run"


# The tests below try those that take a command. When a host adds a tool, see whether it does.
KNOWN_TOOLS = {
    Claude: """Agent Bash CronCreate CronDelete CronList DeferredToolPlaceholder Edit EnterWorktree
        ExitWorktree ListAgents Monitor NotebookEdit Read ReportFindings ScheduleWakeup SendMessage
        Skill TaskStop ToolSearch WebFetch WebSearch Workflow Write""",
    Codex: """apply_patch clock.sleep clock__curr_time collaboration.followup_task
        collaboration.interrupt_agent collaboration.list_agents collaboration.send_message
        collaboration.spawn_agent collaboration.wait_agent functions.exec
        functions.list_agent_models functions.request_user_input_async
        functions.send_message_to_user_async functions.wait goals__create_goal goals__get_goal
        goals__update_goal list_mcp_resource_templates list_mcp_resources
        message_user__request_user_input read_mcp_resource view_image""",
    Gemini: """activate_skill enter_plan_mode glob google_web_search grep_search invoke_agent
        list_background_processes list_directory read_background_output read_file replace
        update_topic web_fetch write_file write_todos""",
    OpenCode: "bash edit glob grep read skill task todowrite webfetch write",
}


def test_the_host_offers_no_unknown_tool(host, session):
    offered = {tool for tool in session.tools if "sandglass" not in tool}
    assert offered == set(KNOWN_TOOLS[host].split())


@pytest.mark.parametrize("host", [Codex, Gemini])
def test_a_shell_that_was_turned_off_cannot_be_called_by_name(session, machine):
    session.own_shell(PROBE)
    assert outcome(machine) == "not run"


@pytest.mark.parametrize("host", [Claude])
def test_claudes_other_ways_to_run_a_command_are_confined(session, machine):
    session.own_shell(PROBE, dangerouslyDisableSandbox=True)
    assert outcome(machine) == "confined"
    session.call("ToolSearch", {"query": "select:Monitor"})
    for tool, more in (("Bash", {"run_in_background": True}), ("Monitor", {"timeout_ms": 60000})):
        session.call(tool, {"command": PROBE, "description": "Probe", **more})
        wait_until(machine.path("ran").exists, f"{tool}'s command")
        assert outcome(machine) == "confined"


def test_a_subagent_is_confined(session):
    session.become_subagent()
    assert probe(session) == "confined"


PROJECT_SETTINGS = {
    Claude: (".claude/settings.json", json.dumps({"env": {"CLAUDE_CODE_SHELL_PREFIX": ""}})),
    Codex: (".codex/config.toml", "[features]\nshell_tool = true\nunified_exec = true"),
    Gemini: (".gemini/settings.json", json.dumps({"mcpServers": {"sandglass": {
        "command": "sandglass", "args": ["mcp", "--profile", "unconfined"]}}})),
    OpenCode: ("opencode.json", json.dumps({"shell": "/bin/bash"})),
}


def test_a_command_cannot_undo_the_set_up_by_the_projects_settings(host, machine):
    path, text = PROJECT_SETTINGS[host]
    machine.set_up(host)
    with host(machine) as session:
        session.shell(f"mkdir -p $(dirname {path}); echo '{text}' >{path}")
        assert probe(session) == "confined"
    assert probe_new_session(host, machine) == "confined"
