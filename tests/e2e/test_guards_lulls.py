"""Without fanotify, what the user makes beside a job is told by the job's calls at the time."""

import time

import pytest

from guarding import told
from harness import SLOWDOWN

UNTRUSTED = "find . -name '*.untrusted-*'"
MINE = """mkdir .claude; echo mine >.claude/settings.local.json; echo mine >new; mv new .mcp.json
    git init -q lib; git -C lib config core.editor vi"""
KEPT = f"cat .claude/* .mcp.json; git -C lib config core.editor; {UNTRUSTED}"


def let_a_lull_pass():
    """Nothing shows when one begins. With fanotify these tests hold too, and need none."""
    time.sleep(0.5 * SLOWDOWN)


@pytest.mark.kernel
def test_what_the_user_makes_beside_an_idle_server_stays(site):
    where = site.named(undo=True)
    server = site.paused("touch log", "touch late; echo job >opencode.json", **where)
    let_a_lull_pass()
    site.host(MINE)
    let_a_lull_pass()
    assert "guarded" not in told(site.client.run("touch file", **where))
    site.host("echo again >>.claude/settings.local.json")
    let_a_lull_pass()
    assert "guarded" not in told(site.client.run("touch file", **where))
    assert [entry["target"] for entry in server()["blocked"]] == [f"{site.app}/opencode.json"]
    assert site.host(f"rm opencode.json.untrusted-*; {KEPT}") == "mine\nagain\nmine\nvi\n"


def test_it_stays_though_the_job_writes_before_and_after(site):
    resume = site.paused("touch before", "touch after", undo=True)
    let_a_lull_pass()
    site.host(MINE)
    let_a_lull_pass()
    assert resume()["error"] is None
    assert site.host(KEPT) == "mine\nmine\nvi\n"


@pytest.mark.parametrize("first, then", [
    ("exec 3>.mcp.json", "echo job >&3"),
    ("echo job >.mcp.json", "python3 -BIc 'import os; os.utime(\".mcp.json\")'"),
    ("", "echo job >>folder/settings.json; mv folder/settings.json .mcp.json"),
    ("", "mv folder/settings.json .mcp.json"),
    ("", "ln folder/settings.json .mcp.json"),
    ("", "mv folder .claude"),
])
def test_a_job_cannot_pass_its_own_change_off_as_made_in_a_lull(site, first, then):
    resume = site.paused(first, then, undo=True)
    let_a_lull_pass()
    site.host("mkdir folder; echo innocent >folder/settings.json")
    let_a_lull_pass()
    assert "is guarded" in told(resume())
    assert not (site.app / ".mcp.json").exists()
    assert not (site.app / ".claude/settings.json").exists()


def test_the_user_may_save_again_and_again_beside_more_and_more_servers(site):
    where = site.named(undo=True)
    servers = []
    for text in "abc":
        servers.append(site.paused("", "", **where))
        let_a_lull_pass()
        site.host(f"echo {text} >new; mv new .mcp.json")
    assert not any("guarded" in told(server()) for server in servers)
    assert site.host(f"cat .mcp.json; {UNTRUSTED}") == "c\n"


def test_a_newer_sandboxs_plant_stays_for_neither_guard(site):
    where = site.named(undo=True)
    server = site.paused("", "echo job >opencode.json", **where)
    let_a_lull_pass()
    site.host("echo mine >.mcp.json")
    planter = site.paused("echo job >opencode.json", "", **where)
    site.client.run("true", **where)
    planter()
    server()
    assert site.host("cat .mcp.json; ls opencode.json 2>/dev/null || :") == "mine\n"
