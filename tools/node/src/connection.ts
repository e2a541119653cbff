// JSON-RPC over a command's stdin and stdout.

import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import type { Socket } from "node:net";
import { setTimeout as delay } from "node:timers/promises";
import { encode } from "./values.js";

// How long the command may take to exit once its pipes are closed, and then after SIGTERM.
const EXIT_WAIT_MS = 1000;
const TERMINATE_WAIT_MS = 10_000;
const STDERR_TAIL_CHARS = 2000;
const NOT_FOUND = -32001;

/** The daemon cannot be reached, or the client is closed. */
export class Disconnected extends Error {
  override name = "Disconnected";
}

/** The daemon refused a call. For a file, `errno` names the cause, such as "ENOENT". */
export class RpcError extends Error {
  override name = "RpcError";
  readonly errno: string | undefined;

  constructor(readonly code: number, message: string, readonly data?: { errno?: string }) {
    super(message);
    this.errno = data?.errno;
  }
}

/** Whether the daemon knows no such job or sandbox. */
export function isNotFound(error: unknown): boolean {
  return error instanceof RpcError && error.code === NOT_FOUND;
}

interface Reply {
  result?: unknown;
  error?: Pick<RpcError, "code" | "message" | "data">;
}

export class Connection {
  readonly #name: string;
  readonly #child: ChildProcessWithoutNullStreams;
  readonly #exited: Promise<string>;
  readonly #waiting = new Map<number, (reply: Reply | null) => void>();
  #lastId = 0;
  #partial = "";
  #stderr = "";
  /** Set once the connection begins to end. Gives the reason, when the command has exited. */
  #ended?: Promise<string>;

  constructor([name = "", ...words]: readonly string[], ownSession: boolean) {
    const child = spawn(name, words, { detached: ownSession });

    this.#name = name;
    this.#child = child;
    this.#exited = new Promise((resolve) => {
      child.on("error", (error) => child.pid ?? resolve(`cannot start ${name}: ${error.message}`));
      child.on("exit", (status, signal) => {
        const how = signal ? `got ${signal}` : `exited with status ${status}`;
        resolve(status === 0 ? "it has ended" : `${name} ${how}`);
      });
    });
    child.stdin.on("error", () => this.#end());
    child.stdout.on("error", () => this.#end()).on("close", () => this.#end());
    child.stdout.setEncoding("utf8").on("data", (text: string) => this.#receive(text));
    child.stderr.setEncoding("utf8").on("error", () => {}).on("data", (text: string) => {
      this.#stderr = (this.#stderr + text).slice(-STDERR_TAIL_CHARS);
    });
    this.#holdProcess(false);
  }

  async send<Answer>(method: string, params: object): Promise<Answer> {
    if (this.#ended) throw new Disconnected(await this.#ended);

    const id = ++this.#lastId;
    const line = JSON.stringify({ jsonrpc: "2.0", id, method, params: encode(params) });
    this.#holdProcess(true);
    this.#child.stdin.write(line + "\n");

    // Errors are made here, so that their stacks lead to the caller.
    const reply = await new Promise<Reply | null>((resolve) => this.#waiting.set(id, resolve));
    if (!reply) throw new Disconnected(await this.#ended);
    if (reply.error) throw new RpcError(reply.error.code, reply.error.message, reply.error.data);
    return reply.result as Answer;
  }

  async close(): Promise<void> {
    await (this.#ended ??= this.#finish(() => "the client is closed"));
  }

  /** An idle client does not keep Node running. */
  #holdProcess(held: boolean): void {
    const child = this.#child;

    for (const handle of [child, child.stdout as Socket, child.stderr as Socket])
      held ? handle.ref() : handle.unref();
  }

  /** Only new text is searched, since one line can have hundreds of megabytes. */
  #receive(text: string): void {
    const pieces = text.split("\n");

    try {
      pieces[0] = this.#partial + pieces[0];
      this.#partial = pieces.pop() ?? "";
      for (const line of pieces) this.#take(line);
    } catch (error) {
      this.#end((error as Error).message);
    }
  }

  #take(line: string): void {
    let message;

    try {
      message = JSON.parse(line);
    } catch {}
    if (message?.jsonrpc !== "2.0") {
      const shown = JSON.stringify(line.slice(0, 200));
      throw new Error(`${this.#name} printed what is not JSON-RPC: ${shown}`);
    }
    if (message.method) return;
    if (message.id === null) throw new Error(message.error.message);
    this.#waiting.get(message.id)?.(message);
    this.#waiting.delete(message.id);
    if (this.#waiting.size === 0 && !this.#ended) this.#holdProcess(false);
  }

  #end(cause?: string): void {
    this.#ended ??= this.#finish((exit) => `no connection to the daemon: ${cause ?? exit}`);
  }

  /** ssh passes on the end of our input but not that we have gone, so it may need a signal. */
  async #finish(explain: (exit: string) => string): Promise<string> {
    const child = this.#child;
    const stderrRead = new Promise((resolve) =>
      child.stderr.closed ? resolve(null) : child.stderr.on("close", resolve));
    const timers = [setTimeout(() => child.kill("SIGTERM"), EXIT_WAIT_MS),
                    setTimeout(() => child.kill("SIGKILL"), EXIT_WAIT_MS + TERMINATE_WAIT_MS)];

    this.#holdProcess(true);
    child.stdin.destroy();
    child.stdout.destroy();
    const exit = await this.#exited;
    timers.forEach(clearTimeout);
    // What the command left running, such as ssh's master, may hold its stderr open.
    await Promise.race([stderrRead, delay(EXIT_WAIT_MS, null, { ref: false })]);
    child.stderr.destroy();

    const said = this.#stderr.trim();
    for (const resolve of this.#waiting.values()) resolve(null);
    this.#waiting.clear();
    return explain(said ? `${exit}: ${said}` : exit);
  }
}
