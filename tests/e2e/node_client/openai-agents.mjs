// The adapter under the real @openai/agents, with a scripted model. See test_node_client.py.

import assert from "node:assert/strict";
import fs from "node:fs";
import { setTimeout as delay } from "node:timers/promises";
import { Agent, Runner, shellTool } from "@openai/agents";
import { ScriptedModel, assistantMessage } from "@openai/agents/testing";
import { SandglassShell } from "sandglass/openai-agents";

/** What the model is sent for each action that it asks for. */
async function converse(shell, ...actions) {
  const calls = actions.map((action, n) => [
    { type: "shell_call", callId: `call_${n}`, status: "completed", action }]);
  const model = new ScriptedModel([...calls, [assistantMessage("done")]]);
  const agent = new Agent({ name: "coder", model, tools: [shellTool({ shell })] });

  assert.equal((await new Runner({ tracingDisabled: true }).run(agent, "go")).finalOutput, "done");
  return model.lastCall.request.input
    .filter(({ type }) => type === "shell_call_output").map(({ output }) => output);
}

export async function anAgentRunsCommandsConfinedAndHearsWhyTheyFailed(client) {
  fs.writeFileSync("../outside", "secret");
  const [plain, [blocked], [hung], late, [left], [long], [refused]] = await converse(
    new SandglassShell(await client.openSandbox(), { stall: 2 }),
    { commands: ["printf '\\33[1mé\\33[0m' | tee /tmp/a; echo no >&2; exit 3", "wc -c </tmp/a"] },
    { commands: ["cat ../outside"] },
    { commands: ["mkfifo /tmp/f; cat /tmp/f"] },
    { commands: ["while echo $RANDOM; do sleep 0.1; done", "touch ran"], timeoutMs: 1000 },
    { commands: ["sleep 99 & sleep 0.2"] },
    { commands: ["yes €€€ | head -n 99999; echo end; echo why >&2"], maxOutputLength: 500 },
    { commands: ["echo \0"] });

  assert.deepEqual(plain, [
    { stdout: "é", stderr: "no\n", outcome: { type: "exit", exitCode: 3 } },
    { stdout: "10\n", stderr: "", outcome: { type: "exit", exitCode: 0 } }]);
  assert.equal(blocked.stdout, "");
  assert.match(blocked.stderr, /\n\[sandglass: blocked: read .*outside.*sandglass allow/);
  assert.match(hung.stderr, /^\[sandglass: stalled: .*\/tmp\/f/s);
  assert.equal(hung.outcome.exitCode, 123);
  assert.deepEqual([late.map(({ outcome }) => outcome), fs.existsSync("ran")],
                   [[{ type: "timeout" }], false]);
  assert.match(left.stderr, /killed when the command ended: /);
  assert.match(long.stdout, /^[€\n]+\[\.\.\. 999\d{3} bytes omitted \.\.\.\]\n[€\n]+end\n$/);
  assert.ok(long.stderr === "why\n" && Buffer.byteLength(long.stdout + long.stderr) <= 500);
  assert.deepEqual([refused.outcome.exitCode, /NUL/.test(refused.stderr)], [125, true]);
}

export async function withNoDaemonTheAgentIsToldOfAFailure(client) {
  await client.close();
  const [[entry]] = await converse(new SandglassShell(client), { commands: ["touch ran"] });
  assert.deepEqual([entry.outcome.exitCode, fs.existsSync("ran")], [125, false]);
}

export async function aSandboxThatIdledOutIsOpenedAgainButOneThatTheHostClosedIsNot(client) {
  const box = await client.openSandbox({ idle_timeout: 1, sandbox_mode: "read_only" });
  const shell = new SandglassShell(box);
  const touch = async () => (await shell.run({ commands: ["touch a"] })).output[0];
  while ((await client.call("sandbox.list")).sandboxes.length) await delay(20);

  assert.match((await touch()).stderr, /Read-only.*the sandbox had closed/s);
  await box.close();
  assert.equal((await touch()).outcome.exitCode, 125);
}
