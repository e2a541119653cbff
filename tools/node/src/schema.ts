// Generated from rpc.discover by `make client-sources`. Do not edit.

export type Text = string | Uint8Array;
export type Size = number | string;
export type Duration = number | string;
export type Cpus = number | string;
export type Reason = "exited" | "signaled" | "oom_killed" | "cancelled" | "stalled" | "timed_out" |
  "sandbox_cap" | "cpu_limit" | "denied" | "failed_to_start";
export type Encoding = "utf-8" | "base64";

export interface Confinement {
  /** A profile of the policy; `default`. */
  profile?: Text;
  /** The writable folder, at its host path. */
  workspace?: Text;
  /** For root callers: the name or uid to run as. */
  user?: string | number;
  /** No wider than the profile's. */
  sandbox_mode?: "read_only" | "sandboxed" | "none";
  /** No wider than the profile's. */
  network?: "none" | "allowlist" | "host";
  /** Paths to hide, besides the profile's. */
  hidden_paths?: ReadonlyArray<Text>;
  /** Track changes to the workspace, and keep what they replace. */
  undo?: boolean;
  /** The limit on temporary space. */
  tmp_size?: Size;
  /** The limit on what is kept for undo. */
  undo_size?: Size;
  /** The workspace whose saved grants apply; `workspace`. Empty for none. */
  grants_of?: Text;
  /** Passed on as far as the profile allows. */
  caller_env?: Readonly<Record<string, Text | undefined>> | ReadonlyArray<Text>;
  /** More paths to show, read-only. */
  read?: ReadonlyArray<Text>;
  /** More paths to show, writable. */
  write?: ReadonlyArray<Text>;
  /** Hosts to reach. */
  allow_hosts?: ReadonlyArray<Text>;
  /** Ports of the host's loopback. */
  host_ports?: ReadonlyArray<string | number>;
  /** Ports to offer on the host's loopback. */
  publish?: ReadonlyArray<string | number>;
}

export interface JobOptions extends Confinement {
  /** A tool of the policy; `shell`. */
  tool?: Text;
  /** Where to start; the workspace. */
  cwd?: Text;
  /** Time from the start, by the tool's mode. */
  timeout?: Duration;
  /** How long it may go without progress. */
  stall?: Duration;
  /** What a stall leads to. */
  on_stall?: "kill" | "notify";
  /** What counts as progress. */
  liveness?: "activity" | "strict" | "output";
  /** The limit on memory. */
  memory?: Size;
  /** The limit on processes and threads. */
  pids?: number;
  /** The limit on the rate of CPU use. */
  cpus?: Cpus;
  /** The limit on CPU time in all. */
  cpu_time?: Duration;
  /** Lowers the profile's. */
  max_iterations?: number;
  /** Bytes of each stream in `raw`. */
  max_output?: Size;
  /** The longest `text`. */
  max_result_chars?: number;
  /** Send stderr to stdout, in order. */
  merge_output?: boolean;
  /** Variables to add. */
  env?: Readonly<Record<string, Text | undefined>> | ReadonlyArray<Text>;
  /** Keep stdin open for job.write. */
  stdin_open?: boolean;
  /** Run on a terminal. */
  pty?: boolean;
  /** Watch every path that it names, for `blocked`. It slows the job. */
  trace?: boolean;
  /** As a server: it may idle, and it lives while any of its processes does. */
  background?: boolean;
  /** If its main process leaves others running, detach the job then, and do not kill them. */
  keep_leftovers?: boolean;
  /** The named sandbox to run in. */
  sandbox?: Text;
  /** Its input. */
  stdin?: Text;
  /** The terminal's height; 24. */
  rows?: number;
  /** The terminal's width; 80. */
  cols?: number;
  /** Outlive the connection. */
  detach?: boolean;
}

export interface SandboxOptions extends Confinement {
  /** Close it after this long without a job, if that is sooner than the policy does. */
  idle_timeout?: Duration;
  /** Accept one that is open already. */
  reuse?: boolean;
  /** Close it when this connection closes. */
  ephemeral?: boolean;
}

export interface DiffOptions extends Confinement {
  /** Only what is in these, from the workspace. */
  paths?: ReadonlyArray<Text>;
  /** List the paths, and show no contents. */
  list?: boolean;
  /** Make control characters visible. */
  escape?: boolean;
  /** Send stderr to stdout, in order. */
  merge_output?: boolean;
}

export interface UndoOptions extends Confinement {
  /** Overwrite what has been changed since. */
  force?: boolean;
  /** Send stderr to stdout, in order. */
  merge_output?: boolean;
}

export interface GrantOptions {
  /** Whose grants, by its real path. */
  workspace?: Text;
  /** For root callers: whom the jobs will run as. */
  user?: string | number;
  /** More paths to show, read-only. */
  read?: ReadonlyArray<Text>;
  /** More paths to show, writable. */
  write?: ReadonlyArray<Text>;
  /** Hosts to reach. */
  allow_hosts?: ReadonlyArray<Text>;
  /** Ports of the host's loopback. */
  host_ports?: ReadonlyArray<string | number>;
  /** Ports to offer on the host's loopback. */
  publish?: ReadonlyArray<string | number>;
}

export interface RevokeOptions extends GrantOptions {
  /** All of this workspace's. */
  all?: boolean;
}

export interface Stream {
  data: string;
  encoding: Encoding;
  bytes: number;
  dropped: number;
}

export interface Raw {
  stdout: Stream;
  stderr: Stream;
}

export interface Error {
  message: string;
}

export interface WaitingProcess {
  pid: number;
  parent: number | null;
  command: string;
  waits_for: string;
}

export interface Diagnosis {
  kind: string;
  summary: string;
  stacks: string | null;
  processes: Array<WaitingProcess>;
}

export interface Leftover {
  pid: number;
  command: string;
}

export interface Blocked {
  kind: "read" | "write" | "network" | "syscall";
  target: string;
  count: number;
  remedy: string | null;
  reason: string | null;
}

export interface Published {
  port: number;
  host_port: number;
}

export interface Change {
  path: string;
  change: "created" | "modified" | "deleted";
}

export interface Unsaved {
  path: string | null;
  reason: string;
}

export interface Changes {
  created: number;
  modified: number;
  deleted: number;
  paths: Array<Change>;
  omitted: number;
  unsaved: Array<Unsaved>;
  unsaved_omitted: number;
}

export interface Usage {
  wall_ms: number;
  queued_ms: number;
  cpu_ms: number;
  memory_peak: number;
  oom_kills: number;
}

export interface Limits {
  timeout_ms: number | null;
  stall_ms: number | null;
  cap_ms: number | null;
  extensions: number;
  memory: number | null;
  pids: number | null;
  cpus: number | null;
  cpu_time_ms: number | null;
  enforced_by: "cgroup" | "sampler";
  clamped: Array<string>;
}

export interface Isolation {
  sandbox_mode: "sandboxed" | "read_only" | "none" | null;
  network: "none" | "allowlist" | "host" | null;
  sampler: "ebpf" | "proc";
  rootless: boolean;
  killed_by: "cgroup" | "pid_namespace" | "reaper" | null;
  guards: "fuse" | "mounts" | null;
}

export interface Result {
  id: string;
  tool: string;
  profile: string;
  workspace: string | null;
  reason: Reason;
  exit_code: number | null;
  signal: string | null;
  text: string;
  json: unknown;
  raw: Raw;
  error: Error | null;
  diagnosis: Diagnosis | null;
  suspect: string | null;
  leftovers: Array<Leftover>;
  blocked: Array<Blocked>;
  blocked_omitted: number;
  published: Array<Published>;
  changes: Changes | null;
  usage: Usage;
  limits: Limits;
  isolation: Isolation;
}

export interface OutputSizes {
  stdout: number;
  stderr: number;
}

export interface Activity {
  io_bytes: number;
  net_bytes: number;
  memory: number;
  tasks: number;
}

export interface Status {
  id: string;
  tool: string;
  profile: string;
  state: "pending_approval" | "queued" | "running" | "stopping" | "done";
  uid: number;
  command: string;
  workspace: string | null;
  sandbox: string | null;
  detached: boolean;
  pty: boolean;
  reason: Reason | null;
  main_status: number | null;
  quiet_ms: number;
  stalled: boolean;
  timeout_near: boolean;
  diagnosis: Diagnosis | null;
  suspect: string | null;
  blocked: Array<Blocked>;
  blocked_omitted: number;
  published: Array<Published>;
  output: OutputSizes;
  usage: Usage;
  activity: Activity;
  limits: Limits;
  result: Result | null;
}

export interface Waited extends Status {
  woke: "done" | "timeout" | "output" | "quiet" | "suspect";
}

export interface Chunk {
  id: string;
  stream: "stdout" | "stderr";
  offset: number;
  next_offset: number;
  dropped: number;
  data: string;
  encoding: Encoding;
  text: string;
  eof: boolean;
}

export interface GrantsEntry {
  workspace: string;
  read: Array<string>;
  write: Array<string>;
  allow_hosts: Array<string>;
  host_ports: Array<string>;
  publish: Array<string>;
}

export interface Grants {
  workspaces: Array<GrantsEntry>;
}

export interface FilePiece {
  id: string;
  data: string;
  encoding: Encoding;
  eof: boolean;
}

export interface FileWritten {
  id: string;
  result: Result | null;
}
