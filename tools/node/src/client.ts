import { randomBytes } from "node:crypto";
import { Connection } from "./connection.js";
import { Job } from "./job.js";
import { Sandbox } from "./sandbox.js";
import type * as schema from "./schema.js";
import type { Result, Status } from "./schema.js";
import { abortable, localGrants, localJob, realPath } from "./values.js";
import type { Abortable, Command, Params } from "./values.js";

export interface ClientOptions {
  /** The path of `sandglass`, if it is not on the PATH. */
  program?: string;
  /** These three are flags of `sandglass rpc`. */
  socket?: string;
  policy?: string;
  lasting?: boolean;
  /**
   * What to run instead, such as ["ssh", "host", "sandglass", "rpc"]. The client then sends no
   * local path or variable of its own accord.
   */
  command?: readonly string[];
}

/** One connection, whose calls may overlap. Closing it cancels its jobs, unless detached. */
export class Client {
  readonly #connection: Connection;
  readonly #local: boolean;
  readonly #mayDetach: boolean;

  /** Runs `sandglass rpc`, which finds or starts a daemon. A failure shows in the first call. */
  constructor({ program = "sandglass", socket, policy, lasting, command }: ClientOptions = {}) {
    const flags = [socket !== undefined && `--socket=${socket}`,
                   policy !== undefined && `--policy=${policy}`,
                   lasting && "--lasting"].filter((flag) => typeof flag === "string");

    if (command !== undefined && (!Array.isArray(command) || !command.length || flags.length))
      throw new TypeError("command must be a list of words, with no socket, policy or lasting");
    this.#local = !command;
    this.#mayDetach = lasting || !this.#local;
    // Its own session spares it the terminal's Ctrl-C, but ssh may need to ask for a password.
    this.#connection = new Connection(command ?? [program, "rpc", ...flags], this.#local);
  }

  close(): Promise<void> {
    return this.#connection.close();
  }

  /** Any RPC method, with no defaults added. */
  call<Answer = unknown>(method: string, params: object = {}): Promise<Answer> {
    return this.#connection.send(method, params);
  }

  /** Runs a job to its end. `signal` cancels the job and rejects the call. */
  async run(command: Command, options: schema.JobOptions & Abortable = {}): Promise<Result> {
    return abortable((await this.start(command, options)).result(), options.signal);
  }

  /** The same without waiting. `signal` cancels the job at any time until it ends. */
  start(command: Command, options: schema.JobOptions & Abortable = {}): Promise<Job> {
    const key = Array.isArray(command) ? "argv" : "command";

    return this.#start("job.start", { ...options, [key]: command });
  }

  /** A job that was started elsewhere. */
  job(id: string): Job {
    return new Job(this, id);
  }

  /** Without a name, it gets a random one and closes with this client. */
  async openSandbox(options: schema.SandboxOptions & { name?: string } = {}): Promise<Sandbox> {
    const name = options.name || `client-${randomBytes(6).toString("hex")}`;
    const ephemeral = options.ephemeral ?? !options.name;
    const params = this.#complete({ ...options, name, ephemeral });
    const sandbox = new Sandbox(this, name);

    await this.call("sandbox.open", params);
    sandbox.reopen = () => this.call("sandbox.open", { ...params, reuse: true });
    return sandbox;
  }

  /** A named sandbox that is open already. */
  sandbox(name: string): Sandbox {
    return new Sandbox(this, name);
  }

  /** What a job that ran with `undo` changed. The patch is the result's stdout. */
  async diff(job: Result | string, options: schema.DiffOptions = {}): Promise<Result> {
    return this.call("job.diff", this.#complete(about(job, options)));
  }

  /** Puts that back. The exit code is 0 if all is back, 1 if nothing is, and 2 if part is. */
  async undo(job: Result | string, options: schema.UndoOptions = {}): Promise<Result> {
    return (await this.#start("job.start_undo", about(job, options))).result();
  }

  /** Saves grants for a workspace's later jobs. */
  allow(grants: schema.GrantOptions): Promise<schema.Grants> {
    return this.#grant("grants.add", grants);
  }

  revoke(grants: schema.RevokeOptions): Promise<schema.Grants> {
    return this.#grant("grants.remove", grants);
  }

  grants(): Promise<schema.Grants> {
    return this.call("grants.list");
  }

  /** @internal Calls a method that starts a job, which is cancelled if nobody stays for its id. */
  async begin<Answer extends { id: string }>(
    method: string, { signal, ...options }: Params & Abortable): Promise<Answer> {
    signal?.throwIfAborted();

    const started = this.call<Answer>(method, this.#complete(options));
    return abortable(started, signal).catch((error) => {
      started.then(({ id }) => this.job(id).abandon(), () => {});
      throw error;
    });
  }

  async #start(method: string, options: Params & Abortable): Promise<Job> {
    const { id, result } = await this.begin<Status>(method, options);

    return new Job(this, id, result, options.signal);
  }

  async #grant(method: string, grants: object): Promise<schema.Grants> {
    if (!this.#local) return this.call(method, grants);

    const params = localGrants(grants);
    return this.call(method, { ...params, workspace: realPath(params.workspace) });
  }

  #complete(options: Params): Params {
    if (options.detach && !this.#mayDetach)
      throw new TypeError("detach needs a client with `lasting`, or the daemon may end first");
    return this.#local ? localJob(options) : options;
  }
}

function about(job: Result | string, options: schema.Confinement): Params {
  if (typeof job === "string") return { ...options, id: job };
  return { ...options, id: job.id, workspace: options.workspace ?? job.workspace,
           profile: options.profile ?? job.profile };
}
