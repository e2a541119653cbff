// Between JavaScript's values and the RPC's.

import { realpathSync } from "node:fs";
import { constants } from "node:os";
import { resolve } from "node:path";
import type { Encoding, Result, Text } from "./schema.js";

/** A shell line, or a program and its arguments. */
export type Command = Text | readonly Text[];
export type Params = Record<string, unknown>;

export interface Abortable {
  signal?: AbortSignal;
}

export const PIECE_BYTES: number = 1 << 20;
const EXIT_STATUSES: Partial<Record<Result["reason"], number>> = {
  stalled: 123, timed_out: 124, sandbox_cap: 124, cpu_limit: 124,
};

/** The exact bytes of a chunk, or of a result's `raw.stdout` or `raw.stderr`. */
export function toBytes(output: { data: string; encoding: Encoding }): Buffer {
  return Buffer.from(output.data, output.encoding);
}

/** What `sandglass run` would exit with: 0 only if the job ran to its end and succeeded. */
export function exitStatus({ reason, signal, exit_code }: Result): number {
  if (reason !== "signaled" && reason !== "oom_killed" && reason !== "cancelled")
    return EXIT_STATUSES[reason] ?? exit_code ?? 125;

  const name = (signal ?? "SIGTERM") as keyof typeof constants.signals;
  return 128 + (constants.signals[name] ?? Number(name.replace(/\D/g, "")));
}

/** A parameter as JSON can hold it. Half a surrogate pair becomes U+FFFD, as in any Node I/O. */
export function encode(value: unknown): unknown {
  if (typeof value === "string") return value.replace(/\p{Surrogate}/gu, "\ufffd");
  // JSON.stringify() would send null, and so lift the limit that it was meant for.
  if (typeof value === "number" && !Number.isFinite(value))
    throw new RangeError(`a parameter cannot be ${value}`);
  if (value instanceof Uint8Array) return { base64: Buffer.from(value).toString("base64") };
  if (Array.isArray(value)) return value.map(encode);
  if (typeof value !== "object" || value === null) return value;
  return Object.fromEntries(Object.entries(value).map(([name, member]) => [name, encode(member)]));
}

export function* pieces(data: Text): Generator<Uint8Array> {
  const bytes = typeof data === "string" ? Buffer.from(data) : data;

  for (let start = 0; start < bytes.length; start += PIECE_BYTES)
    yield bytes.subarray(start, start + PIECE_BYTES);
}

/** Rejects as soon as the signal is aborted, and leaves `work` to end by itself. */
export function abortable<T>(work: Promise<T>, signal?: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal?.reason);

    if (signal?.aborted) abort();
    signal?.addEventListener("abort", abort);
    work.then(resolve, reject).finally(() => signal?.removeEventListener("abort", abort));
  });
}

/** Not realpath(), which would follow a link that a job has planted. The daemon expands `~`. */
function absolute(path: unknown): unknown {
  return typeof path === "string" && !/^(~?\/|~?$)/.test(path) ? resolve(path) : path;
}

/** If the folder is missing, the daemon says so. */
export function realPath(path: unknown): unknown {
  try {
    return realpathSync.native(Buffer.from(path as string), "buffer");
  } catch {
    return path;
  }
}

/** The options with the CLI's defaults, for a daemon on this machine. */
export function localGrants(options: object): Params {
  const params: Params = { ...options };

  for (const kind of ["read", "write"])
    if (Array.isArray(params[kind])) params[kind] = params[kind].map(absolute);
  if (params.sandbox == null) {
    if (params.workspace === "") throw new TypeError("workspace is empty");
    params.workspace = absolute(params.workspace ?? ".");
    if (process.geteuid?.() === 0 && process.env.SUDO_UID) params.user ??= process.env.SUDO_UID;
  }
  return params;
}

/** The same for a job or a sandbox. */
export function localJob(options: object): Params {
  const params = localGrants(options);

  if (params.sandbox == null) params.grants_of ??= realPath(params.workspace);
  params.caller_env ??= Object.entries(process.env)
    .filter(([name]) => name).map(([name, value]) => `${name}=${value}`);
  return params;
}
