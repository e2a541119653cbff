// Each function gets a client, and runs in an empty workspace. See test_node_client.py.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { getEventListeners } from "node:events";
import fs from "node:fs";
import { setTimeout as delay } from "node:timers/promises";
import { Client, Disconnected, exitStatus, toBytes } from "sandglass";

const HERE = process.cwd();
const NOISE = createHash("shake128", { outputLength: 9 << 20 }).digest();

async function untilJobs(client, count) {
  while ((await client.call("job.list")).jobs.length !== count) await delay(20);
}

async function collect(iterable) {
  const all = [];
  for await (const item of iterable) all.push(item);
  return all;
}

export async function aJobRunsHereWithTheVariablesThatAreAllowed(client) {
  Object.assign(process.env, { TZ: "UTC0", SECRET: "no" });
  fs.mkdirSync("sub");
  const result = await client.run("echo $TZ $SECRET $A; pwd; exit 3",
                                  { env: { A: "é" }, cwd: `${HERE}/sub` });
  assert.deepEqual([result.text, result.exit_code, result.workspace],
                   [`UTC0 é\n${HERE}/sub\n`, 3, HERE]);
}

export async function bytesAndLongLinesArriveUnchanged(client) {
  const words = await client.run(["printf", "%s|", Uint8Array.of(255), "\u2028\r😀", "\ud83d"]);
  assert.deepEqual(toBytes(words.raw.stdout),
                   Buffer.concat([Uint8Array.of(255), Buffer.from("|\u2028\r😀|\ufffd|")]));
  const text = "€😀".repeat(400_000);
  assert.ok((await client.run(["cat"], { stdin: text })).raw.stdout.data === text);

  const job = await client.start(["cat"], { stdin_open: true, max_output: "16M" });
  await job.write(NOISE, { eof: true });
  assert.ok(Buffer.concat((await collect(job.output())).map(toBytes)).equals(NOISE));
  assert.ok(toBytes((await job.result()).raw.stdout).equals(NOISE));
}

export async function exitStatusIsTheClis(client) {
  const results = await Promise.all([
    ["exit 3"], ["kill -KILL $$"], ["kill -40 $$"], ["sleep 99", { timeout: 1 }],
    ["sleep 99", { stall: 1 }], ["true", { network: "host" }], [["/nonesuch"]],
  ].map((call) => client.run(...call)));
  assert.deepEqual(results.map(exitStatus), [3, 137, 168, 124, 123, 125, 127]);
}

export async function outputComesWhileTheJobRuns(client) {
  const job = await client.start("echo out; exec >&-; read a; echo $a >&2", { stdin_open: true });
  const chunks = job.output();
  assert.equal((await chunks.next()).value.text, "out\n");

  const rest = collect(chunks);
  assert.equal((await job.wait({ timeout: 0.2 })).woke, "timeout");
  await job.write("late\n");
  assert.deepEqual((await rest).map(({ stream, text }) => [stream, text]), [["stderr", "late\n"]]);
}

export async function aBackgroundJobOutlivesALastingClient(client) {
  await assert.rejects(client.start("sleep 99", { detach: true }), /lasting/);
  const first = new Client({ lasting: true });
  const { id } = await first.start("sleep 99", { detach: true, stall: 2, timeout: 100 });
  await first.close();
  await assert.rejects(first.run("true"), /the client is closed/);

  const job = client.job(id);
  assert.ok((await job.wait({ until: ["quiet"] })).diagnosis.kind);
  assert.equal((await job.extend("10s")).limits.timeout_ms, 110_000);
  await job.signal("SIGINT");
  assert.equal(exitStatus(await job.result()), 130);
  await client.start("sleep 99");
}

export async function aRefusedCallSparesTheConnection(client) {
  await assert.rejects(client.run("true", { tiemout: 1 }), { code: -32602, message: /tiemout/ });
  await assert.rejects(client.run("true", { stdin: NOISE }), /8 MiB/);
  await assert.rejects(client.run("true", { timeout: NaN }), /cannot be NaN/);
  await assert.rejects(client.run("true", { workspace: "" }), /workspace is empty/);
  assert.equal((await client.run("echo on", { timeout: undefined })).text, "on\n");
}

export async function aSignalCancelsAJobAtAnyStage(client) {
  await assert.rejects(client.run("touch ran", { signal: AbortSignal.abort("early") }), /early/);
  assert.deepEqual((await client.call("job.list", { all: true })).jobs, []);

  for (const isRunning of [false, true]) {
    const stop = new AbortController();
    const call = client.run("sleep 999", { signal: stop.signal });
    if (isRunning) await untilJobs(client, 1);
    stop.abort();
    await assert.rejects(call, { name: "AbortError" });
    await client.run("true");
    await untilJobs(client, 0);
  }
  const { signal } = new AbortController();
  await client.run("true", { signal });
  await delay(0);
  assert.deepEqual(getEventListeners(signal, "abort"), []);
}

export async function namedSandboxesKeepStateAndCloseAsAsked(client) {
  const first = new Client();
  await (await first.openSandbox({ name: "kept" })).run("echo here >/tmp/a; mkfifo /tmp/f");
  assert.equal((await (await first.openSandbox()).run("cat /tmp/a")).exit_code, 1);
  await first.close();
  while ((await client.call("sandbox.list")).sandboxes.length > 1) await delay(20);

  const box = client.sandbox("kept");
  const [read] = await Promise.all([box.run("cat /tmp/f"), box.run("cat /tmp/a >/tmp/f")]);
  assert.equal(read.text, "here\n");
  await box.close();
  await box.close();
  assert.deepEqual((await client.call("sandbox.list")).sandboxes, []);
}

export async function filesGoInAndOutOfASandbox(client) {
  const box = await client.openSandbox();
  fs.writeFileSync("noise", NOISE);
  await box.writeFile("/tmp/new/noise", fs.createReadStream("noise"), { parents: true });
  await box.writeFile("/tmp/script", "#!/bin/sh\necho é", { mode: 0o755 });
  await box.writeFile("empty", "");
  assert.equal((await box.run(["/tmp/script"])).text, "é\n");
  assert.ok((await box.readFile("/tmp/new/noise")).equals(NOISE));
  assert.equal((await box.readFile("empty")).length, 0);
  await assert.rejects(box.readFile("missing"), { errno: "ENOENT" });
  await assert.rejects(box.readFile("noise", { limit: 1000 }), /limit of 1000 bytes/);
  await untilJobs(client, 0);
}

export async function aFailedOrAbortedWriteLeavesTheOldFile(client) {
  const box = await client.openSandbox();
  const stop = new AbortController();
  async function* source(then) {
    yield "new";
    then();
  }
  fs.writeFileSync("file", "old");
  await assert.rejects(box.writeFile("file", fs.createReadStream("missing")), /ENOENT/);
  await assert.rejects(box.writeFile("file", source(() => assert.fail("broke"))), /broke/);
  await assert.rejects(box.writeFile("file", source(() => stop.abort()), { signal: stop.signal }));
  await untilJobs(client, 0);
  assert.deepEqual([fs.readdirSync("."), fs.readFileSync("file", "utf8")], [["file"], "old"]);
}

export async function grantsApplyForOneJobOrUntilRevoked(client) {
  fs.mkdirSync("../lib");
  fs.writeFileSync("../lib/a", "granted");
  fs.symlinkSync(HERE, "../link");
  const canRead = async (options) => (await client.run("cat ../lib/a", options)).text === "granted";

  assert.ok(!await canRead() && await canRead({ read: ["../lib"] }));
  await client.allow({ read: ["../lib"], workspace: "../link" });
  assert.equal((await client.grants()).workspaces[0].workspace, HERE);
  assert.ok(await canRead() && await canRead({ workspace: "../link" }));
  await client.revoke({ all: true });
  assert.ok(!await canRead());
}

export async function changesAreShownAndUndoneFromAnyFolder(client) {
  fs.writeFileSync("a", "old\n");
  const result = await client.run("echo new >a", { undo: true });
  process.chdir("/");
  assert.match((await client.diff(result)).text, /-old\n\+new\n/);
  assert.equal((await client.undo(result)).exit_code, 0);
  assert.equal(fs.readFileSync(`${HERE}/a`, "utf8"), "old\n");
}

export async function aRemoteDaemonGetsNothingLocalUnasked() {
  const client = new Client({ command: ["sh", "-c", "tee ../sent | sandglass rpc | cat"] });
  assert.equal((await client.run("pwd", { workspace: HERE })).text, `${HERE}\n`);
  await client.close();
  assert.deepEqual(JSON.parse(fs.readFileSync("../sent", "utf8").split("\n")[0]).params,
                   { command: "pwd", workspace: HERE });
}

export async function aPrivateDaemonThatDiesFailsEveryCall() {
  process.env.SANDGLASS_STATE_DIR = `${HERE}/../state`;
  fs.writeFileSync("../policy.toml", "");
  const client = new Client({ policy: "../policy.toml" });
  const job = await client.start("sleep 99");
  const calls = [job.result(), collect(job.output())];
  process.kill((await client.call("daemon.status")).pid, "SIGKILL");
  await Promise.all(calls.map((call) => assert.rejects(call, Disconnected)));
  await assert.rejects(client.run("true"), /no connection to the daemon/);
}

export async function aFailureToConnectNamesItsCause() {
  for (const [options, message] of [
    [{ program: "/nonesuch" }, /cannot start \/nonesuch: .*ENOENT/],
    [{ socket: "/nonesuch" }, /status 125: .*no daemon at \/nonesuch/],
    [{ command: ["sh", "-c", "echo Welcome; cat"] }, /not JSON-RPC: "Welcome"/],
    [{ command: ["sh", "-c", "read a; printf '{'; echo lost >&2; exit 9"] }, /status 9: lost/],
  ]) await assert.rejects(new Client(options).run("true"), { name: "Disconnected", message });
}

export async function closingEndsACommandThatIgnoresItsInput() {
  const client = new Client({ command: ["sh", "-c", "echo $$ >pid; exec sleep 999"] });
  while (!fs.existsSync("pid") || !fs.statSync("pid").size) await delay(20);
  await client.close();
  assert.ok(!fs.existsSync(`/proc/${Number(fs.readFileSync("pid"))}`));
}
