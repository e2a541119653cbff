// A scripted host that does a whole task through one of the official MCP clients.
// Usage: node host.mjs CLIENT PROGRAM [ARG...]. It prints the protocol revision that was agreed.
import assert from "node:assert/strict";

const [kind, command, ...args] = process.argv.slice(2);
const server = { command, args, env: process.env };
const identity = { name: "scripted-host", version: "1.0.0" };
const capabilities = { elicitation: { form: {} } };

// Stands in for the person, who agrees to reading and to nothing else.
async function person({ params }) {
  return /change/.test(params.message) ? { action: "decline" } : { action: "accept", content: {} };
}

// The two packages differ in how they connect, and in where callTool() takes its options.
async function connectSdk() {
  const { Client } = await import("@modelcontextprotocol/sdk/client/index.js");
  const { StdioClientTransport } = await import("@modelcontextprotocol/sdk/client/stdio.js");
  const client = new Client(identity, { capabilities });
  const { ElicitRequestSchema } = await import("@modelcontextprotocol/sdk/types.js");
  client.setRequestHandler(ElicitRequestSchema, person);
  const transport = new StdioClientTransport(server);
  let revision;
  transport.setProtocolVersion = (agreed) => (revision = agreed);
  await client.connect(transport);
  await client.ping();
  return { client, revision, call: (call, options) => client.callTool(call, undefined, options) };
}

async function connectClient(mode) {
  const { Client } = await import("@modelcontextprotocol/client");
  const { StdioClientTransport } = await import("@modelcontextprotocol/client/stdio");
  const client = new Client(identity, { capabilities, versionNegotiation: { mode } });
  client.setRequestHandler("elicitation/create", person);
  await client.connect(new StdioClientTransport(server));
  const revision = client.getNegotiatedProtocolVersion();
  return { client, revision, call: (call, options) => client.callTool(call, options) };
}

const { client, revision, call } = await (kind === "sdk" ? connectSdk() : connectClient(kind));
const faults = [];
client.onerror = (fault) => faults.push(fault);
assert.equal(client.getServerVersion().name, "sandglass");

// Once it has listed the tools, a client checks every result against their output schemas.
const { tools } = await client.listTools();
assert.deepEqual(tools.map((tool) => tool.name),
  ["run", "wait", "read", "write", "kill", "list", "view_image", "request_access"]);

async function use(name, parameters, options) {
  const result = await call({ name, arguments: parameters }, options);
  assert.ok(result.structuredContent, result.content[0].text);
  return result.structuredContent;
}

async function succeed(parameters) {
  const report = await use("run", parameters);
  assert.equal(report.exit_code, 0, JSON.stringify(report));
  return report.output;
}

// Write a project and build it. Its server holds a lock for as long as it runs.
const source = `#include <arpa/inet.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>
int main(void)
{
    struct sockaddr_in address = {AF_INET, htons(8080), {htonl(INADDR_LOOPBACK)}};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    char request[4096];

    if (flock(open("data.lock", O_CREAT | O_RDWR, 0644), LOCK_EX) ||
        bind(listener, (struct sockaddr *)&address, sizeof(address)) || listen(listener, 8))
        return 1;
    dprintf(1, "listening\\n");
    for (int visit = 1;; visit++) {
        int peer = accept(listener, NULL, NULL);

        if (read(peer, request, sizeof(request)) > 0)
            dprintf(peer, "HTTP/1.0 200 OK\\r\\n\\r\\nvisit %d\\n", visit);
        close(peer);
    }
}
`;
const makefile = "counter: counter.c\nmigrate:\n\tflock data.lock echo migrated\n";
await succeed({ command: "cat >counter.c", stdin: source });
await succeed({ command: "cat >Makefile", stdin: makefile });
await succeed({ argv: ["make"] });

// Start the server in one call, and query it from the next.
let counter = await use("run", { command: "./counter", background: true });
if (!counter.output) counter = await use("wait", { id: counter.id, until_output: true });
assert.equal(counter.output, "listening\n");
assert.equal(await succeed({ command: "curl -sS 127.0.0.1:8080" }), "visit 1\n");

// Meet a hang, and read its cause.
const progress = [];
const onprogress = (update) => progress.push(update);
const hang = await use("run", { command: "make migrate" }, { onprogress });
assert.equal(hang.reason, "stalled");
assert.equal(hang.diagnosis.kind, "lock");
assert.match(hang.message, /data\.lock/);
assert.match(progress[0].message, new RegExp(hang.id));

// Give up on a second try, which stops its job.
const abort = new AbortController();
const options = { signal: abort.signal, onprogress: () => abort.abort() };
await assert.rejects(use("run", { command: "make migrate", stall: 600 }, options));
const abandoned = (await use("list", {})).jobs.at(-1);
assert.equal((await use("wait", { id: abandoned.id })).reason, "cancelled");

// The server was idle for longer than the window, and still serves. Stop it, and the hang is cured.
assert.equal(await succeed({ command: "curl -sS 127.0.0.1:8080" }), "visit 2\n");
assert.match((await use("read", { id: counter.id, pattern: "^listen" })).output, /:listening$/m);
assert.equal((await use("kill", { id: counter.id })).reason, "cancelled");
assert.match(await succeed({ command: "make migrate" }), /^migrated$/m);

// Look at a picture.
await succeed({ command: "printf GIF89a-pixels >/tmp/dot.gif" });
const picture = await call({ name: "view_image", arguments: { path: "/tmp/dot.gif" } });
assert.deepEqual(picture.content[1],
  { type: "image", mimeType: "image/gif", data: btoa("GIF89a-pixels") });

// Ask for a file beside the workspace.
const peek = { command: "cat ../host.mjs" };
assert.equal((await use("run", peek)).exit_code, 1);
assert.equal((await use("request_access", { write: ["../host.mjs"] })).granted, false);
assert.equal((await use("run", peek)).exit_code, 1);
assert.equal((await use("request_access", { read: ["../host.mjs"] })).granted, true);
assert.match(await succeed(peek), /scripted host/);

// Clean up, answering a question on the way.
const removal = await use("run", { command: "rm -I *", stdin_open: true, wait: 0 });
await use("write", { id: removal.id, data: "y\n" });
assert.equal((await use("wait", { id: removal.id })).exit_code, 0);
assert.ok((await use("list", {})).jobs.every((job) => job.state === "done"));

assert.equal((await call({ name: "run", arguments: { profile: "unconfined" } })).isError, true);
await assert.rejects(call({ name: "approve", arguments: {} }), /unknown tool/);
// A client that reads a call's last progress together with its answer has dropped the token by then.
assert.deepEqual(faults.filter((fault) => !/unknown token/.test(fault.message)), []);
await client.close();
console.log(revision);
