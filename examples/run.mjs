#!/usr/bin/env node
// Runs a shell line through a running daemon, and prints its output as it comes.
//
//     ./run.mjs 'npm test'

import { connect } from "node:net";
import { createInterface } from "node:readline";

const socket = connect(process.env.SANDGLASS_SOCKET ?? "/run/sandglass/sandglass.sock");
const waiting = new Map();
let lastId = 0;

// Calls may overlap: answers are matched by id.
function call(method, params) {
  const id = ++lastId;
  socket.write(JSON.stringify({ jsonrpc: "2.0", id, method, params }) + "\n");
  return new Promise((resolve, reject) => waiting.set(id, { resolve, reject }));
}

function failAll(error) {
  for (const { reject } of waiting.values()) reject(error);
  waiting.clear();
}

function take({ id, method, params, result, error }) {
  if (method === "job.output") process[params.stream].write(params.text);
  if (method) return;
  if (id === null) return failAll(new Error(error.message));
  if (error) waiting.get(id).reject(new Error(error.message));
  else waiting.get(id).resolve(result);
  waiting.delete(id);
}

socket.on("error", failAll).on("close", () => failAll(new Error("the daemon is gone")));
createInterface({ input: socket })
  .on("error", failAll)
  .on("line", (line) => take(JSON.parse(line)));

try {
  const result = await call("job.run", {
    command: process.argv[2],
    workspace: process.cwd(),
    caller_env: process.env, // The profile picks PATH and the like out of these.
    stall: "30s",
    stream: true,
  });
  if (result.error) console.error(`${result.reason}: ${result.error.message}`);
  process.exitCode = result.reason === "exited" ? result.exit_code : 1;
} catch (error) {
  console.error(error.message);
  process.exitCode = 1;
}
socket.destroy();
