// The `Shell` of @openai/agents: shellTool({ shell: new SandglassShell(sandbox) }).

import type { Shell, ShellAction, ShellOutputResult, ShellResult } from "@openai/agents";
import { Runner, appendLines, note, omission } from "./adapter.js";
import { Client } from "./client.js";
import type { Sandbox } from "./sandbox.js";
import type { Chunk, JobOptions, Result } from "./schema.js";
import { type Abortable, PIECE_BYTES, exitStatus } from "./values.js";

const DEFAULT_LIMIT = 30_000;
const EXIT_ERROR = 125;

export class SandglassShell implements Shell {
  readonly #client: Client;
  readonly #runner: Runner;

  /** Each command is a job with these options. With a client, each gets a fresh sandbox. */
  constructor(target: Client | Sandbox, options: JobOptions & Abortable = {}) {
    this.#client = target instanceof Client ? target : target.client;
    this.#runner = new Runner(target, options);
  }

  /** The commands run in turn, until one times out or the daemon refuses a call. */
  async run({ commands, timeoutMs, maxOutputLength }: ShellAction): Promise<ShellResult> {
    const timeout = timeoutMs ? timeoutMs / 1000 : undefined;
    const limit = Math.min(maxOutputLength || DEFAULT_LIMIT, PIECE_BYTES);
    const output: ShellOutputResult[] = [];

    try {
      for (const command of commands) {
        const { result, notes } = await this.#runner.run(command, { timeout });

        output.push(await this.#report(result, notes, limit));
        if (output.at(-1)?.outcome.type === "timeout") break;
      }
    } catch (error) {
      // The SDK would report an exception to the model as exit code 0.
      output.push({ stdout: "", stderr: note(String(error)),
                    outcome: { type: "exit", exitCode: EXIT_ERROR } });
    }
    return { output, maxOutputLength };
  }

  /** The two streams share what the notes leave of `limit`. */
  async #report(result: Result, notes: string, limit: number): Promise<ShellOutputResult> {
    const room = Math.max(limit - notes.length - 1, 0);
    const { stdout, stderr } = result.raw;
    const stderrRoom = Math.min(stderr.bytes, Math.max(room >> 1, room - stdout.bytes));
    const exitCode = exitStatus(result);

    return {
      stdout: await this.#excerpt(result, "stdout", room - stderrRoom),
      stderr: appendLines(await this.#excerpt(result, "stderr", stderrRoom), notes),
      outcome: result.reason === "timed_out" ? { type: "timeout" } : { type: "exit", exitCode },
    };
  }

  /** A stream's cleaned text, or its head and tail. The result's `text` mixes the two streams. */
  async #excerpt({ id, raw }: Result, stream: Chunk["stream"], room: number): Promise<string> {
    const size = raw[stream].bytes;
    const read = (offset: number, max_bytes: number) =>
      this.#client.call<Chunk>("job.read", { id, stream, offset, max_bytes });
    const half = (room - omission(size).length) >> 1;

    if (size === 0) return "";
    if (size > room && half <= 0) return omission(size);

    const head = await read(0, size > room ? half : size);
    if (head.eof) return head.text;

    const tail = await read(Math.max(size - half, head.next_offset), half);
    return head.text + omission(tail.offset - head.next_offset) + tail.text;
  }
}
