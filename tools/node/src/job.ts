import type { Client } from "./client.js";
import type { Chunk, Duration, Result, Status, Text, Waited } from "./schema.js";
import { PIECE_BYTES, pieces } from "./values.js";

// A daemon behind ssh or kubectl learns that we have died only once no call is open.
const LONGEST_WAIT_S = 5;

export class Job {
  readonly client: Client;
  readonly id: string;
  readonly #signal: AbortSignal | undefined;
  #result: Result | null;

  /** @internal */
  constructor(client: Client, id: string, result: Result | null = null, signal?: AbortSignal) {
    this.client = client;
    this.id = id;
    this.#result = result;
    this.#signal = signal;
    if (signal?.aborted) this.abandon();
    else if (!result) signal?.addEventListener("abort", this.abandon);
  }

  /** @internal Cancels it, for a caller who will not hear how that goes. */
  readonly abandon = (): void => {
    this.#signal?.removeEventListener("abort", this.abandon);
    if (!this.#result) this.cancel().catch(() => {});
  };

  /** Waits for the end. */
  async result(): Promise<Result> {
    while (!this.#result) await this.wait();
    return this.#result;
  }

  /** Waits for the end, for `timeout` seconds, or for one of `until`. `woke` says which. */
  async wait({ timeout = Infinity, until = [] }:
             { timeout?: number; until?: readonly ("quiet" | "suspect")[] } = {}): Promise<Waited> {
    const deadline = performance.now() / 1000 + timeout;

    for (;;) {
      const left = Math.max(deadline - performance.now() / 1000, 0);
      const status = await this.#call<Waited>("job.wait",
                                              { until, timeout: Math.min(left, LONGEST_WAIT_S) });
      if (status.woke !== "timeout" || left <= LONGEST_WAIT_S) return status;
    }
  }

  /** Both streams as they are written, to their end. The daemon keeps what is not yet read. */
  async *output(from: { stdout_offset?: number; stderr_offset?: number } = {}):
      AsyncGenerator<Chunk> {
    const offsets = { stdout_offset: from.stdout_offset ?? 0,
                      stderr_offset: from.stderr_offset ?? 0 };

    for (;;) {
      const chunk = await this.#call<Chunk>("job.read", { ...offsets, max_bytes: PIECE_BYTES });

      if (chunk.data || chunk.dropped) {
        offsets[`${chunk.stream}_offset`] = chunk.next_offset;
        yield chunk;
      } else if (chunk.eof) {
        return;
      } else {
        await this.#call("job.wait", { ...offsets, until: ["output"], timeout: LONGEST_WAIT_S });
      }
    }
  }

  /** Feeds a job that has `stdin_open` or `pty`, and resolves once it has taken all. */
  async write(data: Text, { eof = false }: { eof?: boolean } = {}): Promise<void> {
    const all = [...pieces(data)];
    const last = all.pop();

    for (const piece of all) await this.#call("job.write", { data: piece });
    await this.#call("job.write", { data: last, eof });
  }

  status(): Promise<Status> {
    return this.#call("job.status");
  }

  signal(signal: string | number): Promise<Status> {
    return this.#call("job.signal", { signal });
  }

  extend(by: Duration): Promise<Status> {
    return this.#call("job.extend", { by });
  }

  /** Starts to stop it. result() waits until it has gone. */
  cancel(): Promise<Status> {
    return this.#call("job.cancel");
  }

  async #call<Answer>(method: string, params: object = {}): Promise<Answer> {
    const answer = await this.client.call<Answer & { result?: Result | null }>(
      method, { id: this.id, ...params });

    this.#result ??= answer.result ?? null;
    if (this.#result) this.#signal?.removeEventListener("abort", this.abandon);
    return answer;
  }
}
