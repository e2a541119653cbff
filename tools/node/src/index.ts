// Runs commands in Sandglass. Options and results have the names that its RPC gives them.

export { Client, type ClientOptions } from "./client.js";
export { Disconnected, RpcError } from "./connection.js";
export { Job } from "./job.js";
export { Sandbox } from "./sandbox.js";
export type * as schema from "./schema.js";
export type { Chunk, JobOptions, Result, Status } from "./schema.js";
export { type Abortable, type Command, exitStatus, toBytes } from "./values.js";
