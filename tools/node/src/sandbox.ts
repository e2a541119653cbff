import type { Client } from "./client.js";
import { isNotFound } from "./connection.js";
import type { Job } from "./job.js";
import type { FilePiece, FileWritten, JobOptions, Result, Text } from "./schema.js";
import { type Abortable, type Command, abortable, pieces, toBytes } from "./values.js";

const READ_LIMIT_BYTES = 256 << 20;

/** A named sandbox, whose jobs share /tmp, HOME and a loopback. */
export class Sandbox {
  /** @internal How to open it again, if this client opened it and has not closed it. */
  reopen?: () => Promise<unknown>;

  constructor(readonly client: Client, readonly name: string) {}

  /** Resolves once its jobs are cancelled and gone. */
  async close(): Promise<void> {
    this.reopen = undefined;
    await this.client.call("sandbox.close", { name: this.name }).catch((error) => {
      if (!isNotFound(error)) throw error;
    });
  }

  run(command: Command, options: JobOptions & Abortable = {}): Promise<Result> {
    return this.client.run(command, { ...options, sandbox: this.name });
  }

  start(command: Command, options: JobOptions & Abortable = {}): Promise<Job> {
    return this.client.start(command, { ...options, sandbox: this.name });
  }

  /** A file of any size. `path` is absolute, under `~/`, or relative to the workspace. */
  async *readPieces(path: Text, { signal }: Abortable = {}): AsyncGenerator<Buffer> {
    const client = this.client;
    let piece = await client.begin<FilePiece>("file.read", { sandbox: this.name, path, signal });

    try {
      yield toBytes(piece);
      while (!piece.eof) {
        piece = await abortable(client.call<FilePiece>("file.read", { id: piece.id }), signal);
        yield toBytes(piece);
      }
    } finally {
      if (!piece.eof) client.job(piece.id).abandon();
    }
  }

  /** A whole file. A job chooses its size, so one of more than `limit` bytes is refused. */
  async readFile(path: Text, { limit = READ_LIMIT_BYTES, signal }:
                 { limit?: number } & Abortable = {}): Promise<Buffer> {
    const all = [];
    let size = 0;

    for await (const piece of this.readPieces(path, { signal })) {
      if ((size += piece.length) > limit)
        throw new RangeError(`${Buffer.from(path)} is larger than the limit of ${limit} bytes`);
      all.push(piece);
    }
    return Buffer.concat(all);
  }

  /** Replaces the file all at once, or not at all. `parents` makes missing folders. */
  async writeFile(path: Text, content: Text | AsyncIterable<Text>,
                  options: { mode?: number; parents?: boolean } & Abortable = {}): Promise<Result> {
    const isWhole = typeof content === "string" || content instanceof Uint8Array;
    let id: string | undefined;
    // The source is read before the first call, so that a stream's early error has a listener.
    const send = async (params: object) => {
      id ??= (await this.client.begin<FileWritten>(
        "file.write", { ...options, sandbox: this.name, path, more: true })).id;
      options.signal?.throwIfAborted();
      return this.client.call<FileWritten>("file.write", { id, ...params });
    };
    const copy = async () => {
      for await (const part of isWhole ? [content] : content)
        for (const data of pieces(part)) await send({ data, more: true });
      return (await send({})).result as Result;
    };

    return abortable(copy(), options.signal).catch((error) => {
      if (id) this.client.job(id).abandon();
      throw error;
    });
  }
}
