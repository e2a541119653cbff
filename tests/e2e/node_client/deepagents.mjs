// The adapter under the real deepagents, with a scripted model. See test_node_client.py.

import assert from "node:assert/strict";
import fs from "node:fs";
import { register } from "node:module";

// One of its dependencies has ES modules that Debian 12's Node 18 would take for CommonJS.
register("data:text/javascript," + encodeURIComponent(`export const load = (url, context, next) =>
  next(url, url.includes("/.pnpm/") && url.endsWith(".js") ? { format: "module" } : context)`));
globalThis.crypto ??= (await import("node:crypto")).webcrypto;

const { AIMessage } = await import("@langchain/core/messages");
const { fakeModel } = await import("@langchain/core/testing");
const { createDeepAgent } = await import("deepagents");
const { SandglassBackend } = await import("sandglass/deepagents");

/** What the model is sent for each tool call that it makes. */
async function converse(backend, ...calls) {
  const model = fakeModel();
  calls.forEach(([name, args], n) => model.respondWithTools([{ name, args, id: `call_${n}` }]));
  model.respond(new AIMessage("done"));

  await createDeepAgent({ model, backend }).invoke({ messages: "go" }, { recursionLimit: 200 });
  return model.calls.at(-1).messages.filter(({ type }) => type === "tool").map(({ text }) => text);
}

export async function anAgentWorksOnFilesAndCommandsInOneSandbox(client) {
  const file_path = "/tmp/new/it's.txt";
  fs.writeFileSync("../outside", "secret");
  const outside = fs.realpathSync("../outside");
  const [, , ran, read, found, listed, hidden, guarded, blocked, hung, long, kept] = await converse(
    new SandglassBackend(await client.openSandbox(), { stall: 2 }),
    ["write_file", { file_path, content: "one\n\ttwo é\n" }],
    ["edit_file", { file_path, old_string: "one", new_string: "1" }],
    ["execute", { command: "cat /tmp/new/*; echo no >&2; exit 3" }],
    ["read_file", { file_path }],
    ["grep", { pattern: "two", path: "/tmp/new" }],
    ["ls", { path: "/tmp/new" }],
    ["read_file", { file_path: outside }],
    ["write_file", { file_path: "/usr/sandglass-test", content: "x" }],
    ["execute", { command: `cat ${outside}` }],
    ["execute", { command: "mkfifo /tmp/f; cat /tmp/f" }],
    ["execute", { command: "seq 100000" }],
    ["read_file", { file_path: "/large_tool_results/call_10.txt", offset: 54320, limit: 1 }]);

  assert.equal(ran, "1\n\ttwo é\nno\n\n[Command failed with exit code 3]");
  assert.match(read, /\ttwo é/);
  for (const text of [found, listed]) assert.ok(text.includes(file_path), text);
  assert.match(hidden, /not found/);
  assert.match(guarded, /permission_denied/);
  assert.match(blocked, /\[sandglass: blocked: read .*outside/);
  assert.match(hung, /\[sandglass: stalled: .*\/tmp\/f.*exit code 123/s);
  assert.match(long, /\/large_tool_results\/call_10\.txt/);
  assert.match(kept, /\t54321$/);
}

export async function theBackendReportsEachFileAndEachGap(client) {
  const backend = new SandglassBackend(await client.openSandbox(), { max_output: 1000 });
  const bytes = Uint8Array.of(0, 255, 13, 10);
  const sent = await backend.uploadFiles([["/tmp", bytes], ["a\0", bytes], ["/tmp/a", bytes]]);
  assert.deepEqual(sent.map(({ error }) => error), ["is_directory", "invalid_path", null]);
  assert.deepEqual(await backend.downloadFiles(["/tmp/b", "/tmp/a"]), [
    { path: "/tmp/b", content: null, error: "file_not_found" },
    { path: "/tmp/a", content: Buffer.from(bytes), error: null }]);

  const { output, truncated } = await backend.execute("yes €€€ | head -n 1000");
  const [, head, omitted, tail] = /^((?:€€€\n)+)\[\.{3} (\d+) .*\n((?:€€€\n)+)$/.exec(output);
  assert.deepEqual([truncated, Buffer.byteLength(head + tail) + Number(omitted)], [true, 10_000]);
}

export async function theNewsOfAClosedSandboxWaitsForACommand(client) {
  const box = await client.openSandbox();
  const backend = new SandglassBackend(box);
  await client.call("sandbox.close", { name: box.name });
  await backend.ls("/tmp");
  assert.match((await backend.execute("true")).output, /had closed/);
}
