// A sandbox backend of deepagents: createDeepAgent({ backend: new SandglassBackend(sandbox) }).

import { AsyncLocalStorage } from "node:async_hooks";
import { BaseSandbox } from "deepagents";
import type {
  DeleteResult, ExecuteResponse, FileDownloadResponse, FileOperationError, FileUploadResponse,
  GlobResult, GrepResult, LsResult, ReadResult,
} from "deepagents";
import { Runner, appendLines, omission } from "./adapter.js";
import { RpcError } from "./connection.js";
import type { Sandbox } from "./sandbox.js";
import type { JobOptions } from "./schema.js";
import { type Abortable, exitStatus, toBytes } from "./values.js";

const FILE_ERRORS: Record<string, FileOperationError> = {
  ENOENT: "file_not_found", EISDIR: "is_directory",
  EACCES: "permission_denied", EPERM: "permission_denied", EROFS: "permission_denied",
  EINVAL: "invalid_path", ENOTDIR: "invalid_path", ELOOP: "invalid_path",
  ENAMETOOLONG: "invalid_path",
};
const INVALID_PARAMS = -32602;
const CHARACTER_BYTES = 4;
/** Set while BaseSandbox runs a command of its own, whose output only its parser reads. */
const parsing = new AsyncLocalStorage<true>();

/** What deepagents has no word for, such as a full disk, stays an exception. */
function fileError(error: unknown): FileOperationError {
  const word = error instanceof RpcError
    && (error.code === INVALID_PARAMS ? "invalid_path" : FILE_ERRORS[error.errno ?? ""]);

  if (!word) throw error;
  return word;
}

/** deepagents keeps long results and old messages in two folders of /, which is read-only. */
function place(path: string): string {
  return path.replace(/^(?=\/(large_tool_results|conversation_history)(\/|$))/, "/tmp");
}

/** The gap is within a character of the middle. It is widened to whole lines, if there are any. */
function markGap(bytes: Buffer, dropped: number): string {
  const before = Math.max((bytes.length >> 1) - CHARACTER_BYTES, 0);
  const after = Math.min((bytes.length >> 1) + CHARACTER_BYTES, bytes.length);
  const from = bytes.lastIndexOf("\n", before);
  const to = bytes.subarray(0, -1).indexOf("\n", after) + 1 || after;
  const head = bytes.subarray(0, from < 0 ? before : from);

  return head + omission(dropped + to - (from + 1 || before)) + bytes.subarray(to);
}

/** The agent's file tools go through the sandbox too, and so have its rights and no more. */
export class SandglassBackend extends BaseSandbox {
  readonly id: string;
  readonly #sandbox: Sandbox;
  readonly #runner: Runner;

  /** Each command is a job with these options. */
  constructor(sandbox: Sandbox, options: JobOptions & Abortable = {}) {
    super();
    this.id = sandbox.name;
    this.#sandbox = sandbox;
    this.#runner = new Runner(sandbox, { ...options, merge_output: true });
  }

  /** Not the result's cleaned `text`, since BaseSandbox reads files and listings with this. */
  async execute(command: string): Promise<ExecuteResponse> {
    const { result, notes } = await this.#runner.run(command, {}, !parsing.getStore());
    const { dropped } = result.raw.stdout;
    const bytes = toBytes(result.raw.stdout);
    const text = dropped ? markGap(bytes, dropped) : bytes.toString();

    return { output: appendLines(text, notes), exitCode: exitStatus(result),
             truncated: dropped > 0 };
  }

  async uploadFiles(files: Array<[string, Uint8Array]>): Promise<FileUploadResponse[]> {
    const options = { parents: true, signal: this.#runner.options.signal };
    const responses = [];

    for (const [path, content] of files) {
      const write = () => this.#sandbox.writeFile(place(path), content, options);
      const error = await this.#runner.whileOpen(write).then(() => null, fileError);
      responses.push({ path, error });
    }
    return responses;
  }

  async downloadFiles(paths: string[]): Promise<FileDownloadResponse[]> {
    const options = { signal: this.#runner.options.signal };
    const responses = [];

    for (const path of paths) {
      const read = () => this.#sandbox.readFile(place(path), options);
      responses.push(await this.#runner.whileOpen(read).then(
        (content) => ({ path, content, error: null }),
        (error) => ({ path, content: null, error: fileError(error) })));
    }
    return responses;
  }

  override read(path: string, offset?: number, limit?: number): Promise<ReadResult> {
    return parsing.run(true, () => super.read(place(path), offset, limit));
  }

  override ls(path: string): Promise<LsResult> {
    return parsing.run(true, () => super.ls(place(path)));
  }

  override glob(pattern: string, path?: string): Promise<GlobResult> {
    return parsing.run(true, () => super.glob(pattern, path && place(path)));
  }

  override grep(pattern: string, path?: string, glob?: string | null,
                maxCount?: number | null): Promise<GrepResult> {
    return parsing.run(true, () => super.grep(pattern, path && place(path), glob, maxCount));
  }

  override delete(path: string): Promise<DeleteResult> {
    return parsing.run(true, () => super.delete(place(path)));
  }
}
