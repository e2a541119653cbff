"""The real hosts: how to start each one against the mock model, and how to call its tools."""

import contextlib
import functools
import json
import queue
import re
import time

from harness import PATIENCE, wait_until
from machine import ARCH, MODULES
from model import Call, ChatCompletions, GenerateContent, Messages, Model, Responses

PROMPT = "Do the task."
TASK = {"description": "Help", "prompt": "Help with the task."}


class Session:
    """One run of a host without a terminal, as a context manager.

    With `ask` the host keeps its own permission checks, and nobody is there to answer a prompt.
    Otherwise it is told to approve whatever no rule denies.
    """

    mcp_prefix = None  # before the names of Sandglass's tools, where set-up adds those

    def __init__(self, machine, *args, ask=False, env=None, **options):
        self.machine = machine
        self.log = machine.path("/host.log")
        self.calls = 0
        self.turn = None
        with machine.network.entered():
            self.model = Model(self.api)
        argv, variables = self.command(self.model.url, ask)
        with self.log.open("w") as log:
            self.process = machine.start([*argv, *args], env={**variables, **(env or {})},
                                         stdout=log, stderr=log, **options)

    def __enter__(self):
        try:
            self._next_turn()
        except Exception:
            self._close()
            raise
        return self

    def __exit__(self, failure, *_):
        def over():
            with contextlib.suppress(queue.Empty):
                self.model.turns.get_nowait().answer.put(None)
            return self.process.poll() is not None
        try:
            if self.turn and not failure:
                self.turn.answer.put(None)
                wait_until(over, "the host to exit", 3 * PATIENCE)
        finally:
            self._close()

    def _close(self):
        self.process.terminate()
        self.model.close()

    def _next_turn(self, seconds=0):
        self.turn = None
        deadline = time.monotonic() + seconds + 4 * PATIENCE
        while not self.turn:
            if self.process.poll() is not None:
                raise HostExited(self.log.read_text())
            assert time.monotonic() < deadline, f"the host is silent: {self.log.read_text()}"
            with contextlib.suppress(queue.Empty):
                self.turn = self.model.turns.get(timeout=0.1)

    @property
    def tools(self):
        return self.api.tools(self.turn.request)

    def call(self, tool, arguments, seconds=0):
        """The model calls a tool that may take so long. Returns what the model gets back.

        That is None if the next turn is another conversation's, such as a subagent's.
        """
        self.calls += 1
        call = Call(f"call_{self.calls:04}", tool, arguments)
        self.turn.answer.put(call)
        self._next_turn(seconds)
        result = self.api.result(self.turn.request, call.id)
        print(f"{tool} {arguments!r}\n{result}\n")
        return result

    def own_shell(self, command, seconds=0, **arguments):
        return self.call(self.shell_tool, {self.shell_argument: command, **arguments}, seconds)

    @functools.cached_property
    def has_own_shell(self):
        return self.shell_tool in self.tools

    def shell(self, command, seconds=0):
        """As a model would: the host's own shell if it is offered, else `run` and then `wait`."""
        if self.has_own_shell:
            return self.own_shell(command, seconds)
        deadline = time.monotonic() + seconds + PATIENCE
        answers = [self.call(self.mcp_prefix + "run", {"command": command}, seconds)]
        while running := re.search(r"\[job (\w+) running", answers[-1]):
            assert time.monotonic() < deadline, "the job does not end"
            answers.append(self.call(self.mcp_prefix + "wait", {"id": running[1]}, seconds))
        return "\n".join(answers)

    def in_background(self, command):
        if self.has_own_shell:
            return self.own_shell(f"{{ {command}; }} >/dev/null 2>&1 &")
        return self.call(self.mcp_prefix + "run", {"command": command, "background": True})


class HostExited(Exception):
    """Holds what the host printed."""


class Claude(Session):
    name, api, shell_tool, shell_argument = "claude", Messages(), "Bash", "command"

    def command(self, url, ask):
        return ([f"{MODULES}/@anthropic-ai/claude-code-linux-{ARCH}/claude", "--print", PROMPT,
                 "--permission-mode", "default" if ask else "bypassPermissions"],
                {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "mock",
                 "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"})

    @property
    def tools(self):
        """Some are only named, until the model loads them with ToolSearch."""
        named = re.search(r"before calling them:((?:\\n\w+)+)", json.dumps(self.turn.request))
        return super().tools + named[1].split("\\n")[1:]

    def become_subagent(self):
        assert self.call("Agent", {**TASK, "run_in_background": False}) is None


class Codex(Session):
    name, api, shell_tool, shell_argument = "codex", Responses(), "exec_command", "cmd"
    mcp_prefix = "mcp__sandglass__"

    def command(self, url, ask):
        provider = f'model_providers.mock={{name="mock", base_url="{url}/v1"}}'
        return ([f"{MODULES}/.bin/codex", "exec", PROMPT, "-c", provider,
                 "-c", "model_provider=mock",
                 *([] if ask else ["--dangerously-bypass-approvals-and-sandbox"])], {})

    def script(self, source, seconds=0):
        """Codex's models reach most tools from JavaScript, which has no other way out."""
        pragma = json.dumps({"yield_time_ms": int(1000 * (seconds + 3 * PATIENCE))})
        return super().call("functions.exec", f"// @exec: {pragma}\n{source}", seconds)

    @property
    def tools(self):
        nested = self.script("text(ALL_TOOLS.map(tool => tool.name).join(' '))")
        return super().tools + nested.splitlines()[-1].split()

    def call(self, tool, arguments, seconds=0):
        if "." in tool:
            return super().call(tool, arguments, seconds)
        return self.script(f"const answer = await tools.{tool}({json.dumps(arguments)});"
                           "text(answer.content?.[0].text ?? answer.output ?? answer)", seconds)

    def become_subagent(self):
        """Both agents now ask for a turn, in either order. The first agent is told to wait."""
        self.call("collaboration.spawn_agent",
                  {"task_name": "helper", "message": TASK["prompt"], "fork_turns": "none"})
        earlier = self.turn
        self._next_turn()
        self.turn, parent = sorted([earlier, self.turn],
                                   key=lambda turn: PROMPT in json.dumps(turn.request))
        assert PROMPT not in json.dumps(self.turn.request)
        parent.answer.put(Call("call_wait", "collaboration.wait_agent", {"timeout_ms": 600_000}))


class Gemini(Session):
    name, api = "gemini", GenerateContent()
    shell_tool, shell_argument = "run_shell_command", "command"
    mcp_prefix = "mcp_sandglass_"

    def command(self, url, ask):
        defaults = "/run/gemini.json"
        self.machine.path(defaults).write_text(json.dumps({
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False}}))
        return ([f"{MODULES}/.bin/gemini", "--prompt", PROMPT, "--model", "gemini-2.5-pro",
                 "--approval-mode", "default" if ask else "yolo"],
                {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": "mock",
                 "GEMINI_CLI_SYSTEM_DEFAULTS_PATH": defaults, "GEMINI_CLI_TRUST_WORKSPACE": "true"})

    def become_subagent(self):
        task = {"agent_name": "generalist", "prompt": TASK["prompt"]}
        assert self.call("invoke_agent", task) is None


class OpenCode(Session):
    name, api, shell_tool, shell_argument = "opencode", ChatCompletions(), "bash", "command"

    def command(self, url, ask):
        provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": f"{url}/v1"},
                    "models": {"mock": {}}}
        return ([f"{MODULES}/opencode-linux-{ARCH}/bin/opencode", "run", PROMPT,
                 "--model", "mock/mock", *([] if ask else ["--auto"])],
                {"OPENCODE_CONFIG_CONTENT": json.dumps({"provider": {"mock": provider}}),
                 "OPENCODE_DISABLE_MODELS_FETCH": "1", "npm_config_offline": "true"})

    def become_subagent(self):
        assert self.call("task", {**TASK, "subagent_type": "general"}) is None


HOSTS = [Claude, Codex, Gemini, OpenCode]
