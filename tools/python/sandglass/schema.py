"""Generated from rpc.discover by `make client-sources`. Do not edit."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict, Union

Text = Union[str, bytes, "os.PathLike[str]"]
Size = Union[float, str]
Duration = Union[float, str]
Cpus = Union[float, str]
Reason = Literal["exited", "signaled", "oom_killed", "cancelled", "stalled", "timed_out",
                 "sandbox_cap", "cpu_limit", "denied", "failed_to_start"]
Encoding = Literal["utf-8", "base64"]


class Confinement(TypedDict, total=False):
    profile: Text
    workspace: Text
    user: str | int
    sandbox_mode: Literal["read_only", "sandboxed", "none"]
    network: Literal["none", "allowlist", "host"]
    hidden_paths: Sequence[Text]
    undo: bool
    tmp_size: Size
    undo_size: Size
    grants_of: Text
    caller_env: Mapping[str, Text] | Sequence[Text]
    read: Sequence[Text]
    write: Sequence[Text]
    allow_hosts: Sequence[Text]
    host_ports: Sequence[str | int]
    publish: Sequence[str | int]


class JobOptions(Confinement, total=False):
    tool: Text
    cwd: Text
    timeout: Duration
    stall: Duration
    on_stall: Literal["kill", "notify"]
    liveness: Literal["activity", "strict", "output"]
    memory: Size
    pids: int
    cpus: Cpus
    cpu_time: Duration
    max_iterations: int
    max_output: Size
    max_result_chars: int
    merge_output: bool
    env: Mapping[str, Text] | Sequence[Text]
    stdin_open: bool
    pty: bool
    trace: bool
    background: bool
    keep_leftovers: bool
    sandbox: Text
    stdin: Text
    rows: int
    cols: int
    detach: bool


class SandboxOptions(Confinement, total=False):
    idle_timeout: Duration
    reuse: bool
    ephemeral: bool


class DiffOptions(Confinement, total=False):
    paths: Sequence[Text]
    list: bool
    escape: bool
    merge_output: bool


class UndoOptions(Confinement, total=False):
    force: bool
    merge_output: bool


class GrantOptions(TypedDict, total=False):
    workspace: Text
    user: str | int
    read: Sequence[Text]
    write: Sequence[Text]
    allow_hosts: Sequence[Text]
    host_ports: Sequence[str | int]
    publish: Sequence[str | int]


class RevokeOptions(GrantOptions, total=False):
    all: bool


class Stream(TypedDict):
    data: str
    encoding: Encoding
    bytes: int
    dropped: int


class Raw(TypedDict):
    stdout: Stream
    stderr: Stream


class Error(TypedDict):
    message: str


class WaitingProcess(TypedDict):
    pid: int
    parent: int | None
    command: str
    waits_for: str


class Diagnosis(TypedDict):
    kind: str
    summary: str
    stacks: str | None
    processes: list[WaitingProcess]


class Leftover(TypedDict):
    pid: int
    command: str


class Blocked(TypedDict):
    kind: Literal["read", "write", "network", "syscall"]
    target: str
    count: int
    remedy: str | None
    reason: str | None


class Published(TypedDict):
    port: int
    host_port: int


class Change(TypedDict):
    path: str
    change: Literal["created", "modified", "deleted"]


class Unsaved(TypedDict):
    path: str | None
    reason: str


class Changes(TypedDict):
    created: int
    modified: int
    deleted: int
    paths: list[Change]
    omitted: int
    unsaved: list[Unsaved]
    unsaved_omitted: int


class Usage(TypedDict):
    wall_ms: int
    queued_ms: int
    cpu_ms: int
    memory_peak: int
    oom_kills: int


class Limits(TypedDict):
    timeout_ms: int | None
    stall_ms: int | None
    cap_ms: int | None
    extensions: int
    memory: int | None
    pids: int | None
    cpus: float | None
    cpu_time_ms: int | None
    enforced_by: Literal["cgroup", "sampler"]
    clamped: list[str]


class Isolation(TypedDict):
    sandbox_mode: Literal["sandboxed", "read_only", "none", None]
    network: Literal["none", "allowlist", "host", None]
    sampler: Literal["ebpf", "proc"]
    rootless: bool
    killed_by: Literal["cgroup", "pid_namespace", "reaper", None]
    guards: Literal["fuse", "mounts", None]


class Result(TypedDict):
    id: str
    tool: str
    profile: str
    workspace: str | None
    reason: Reason
    exit_code: int | None
    signal: str | None
    text: str
    json: Any
    raw: Raw
    error: Error | None
    diagnosis: Diagnosis | None
    suspect: str | None
    leftovers: list[Leftover]
    blocked: list[Blocked]
    blocked_omitted: int
    published: list[Published]
    changes: Changes | None
    usage: Usage
    limits: Limits
    isolation: Isolation


class OutputSizes(TypedDict):
    stdout: int
    stderr: int


class Activity(TypedDict):
    io_bytes: int
    net_bytes: int
    memory: int
    tasks: int


class Status(TypedDict):
    id: str
    tool: str
    profile: str
    state: Literal["pending_approval", "queued", "running", "stopping", "done"]
    uid: int
    command: str
    workspace: str | None
    sandbox: str | None
    detached: bool
    pty: bool
    reason: Reason | None
    main_status: int | None
    quiet_ms: int
    stalled: bool
    timeout_near: bool
    diagnosis: Diagnosis | None
    suspect: str | None
    blocked: list[Blocked]
    blocked_omitted: int
    published: list[Published]
    output: OutputSizes
    usage: Usage
    activity: Activity
    limits: Limits
    result: Result | None


class Waited(Status):
    woke: Literal["done", "timeout", "output", "quiet", "suspect"]


class Chunk(TypedDict):
    id: str
    stream: Literal["stdout", "stderr"]
    offset: int
    next_offset: int
    dropped: int
    data: str
    encoding: Encoding
    text: str
    eof: bool


class GrantsEntry(TypedDict):
    workspace: str
    read: list[str]
    write: list[str]
    allow_hosts: list[str]
    host_ports: list[str]
    publish: list[str]


class Grants(TypedDict):
    workspaces: list[GrantsEntry]


class FilePiece(TypedDict):
    id: str
    data: str
    encoding: Encoding
    eof: bool


class FileWritten(TypedDict):
    id: str
    result: Result | None
