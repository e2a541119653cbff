"""Containers under a real OCI runtime, confined as Podman's are by default but for what is added.

On the host, crun is told to leave cgroups alone and sees no v1 hierarchy. In a guest the runtimes
manage them as usual.
"""

import contextlib
import json
import os
import platform
import re
import subprocess
from pathlib import Path

from cgroups import joining, new_cgroup
from harness import IN_GUEST, PATIENCE, cgroup_root, environment
from sandboxing import after_mounting

DEFAULT_PROFILE = Path("/usr/share/containers/seccomp.json")
# What docs/containers.md asks for.
CAPABILITIES = frozenset({"CHOWN", "DAC_OVERRIDE", "KILL", "NET_ADMIN", "SETGID", "SETPCAP",
                          "SETUID", "SYS_ADMIN", "SYS_CHROOT", "SYS_PTRACE"})
CALLS = frozenset({"io_uring_setup", "io_uring_enter", "io_uring_register"})
MASKED = ["/proc/acpi", "/proc/kcore", "/proc/keys", "/proc/timer_list", "/proc/scsi",
          "/sys/firmware", "/sys/dev/block"]
READ_ONLY = ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"]
FUSE = {"type": "c", "major": 10, "minor": 229}


def seccomp_filter(capabilities, allowed, refused):
    """The default profile as an engine resolves it for these capabilities, with the changes."""
    profile = json.loads(DEFAULT_PROFILE.read_text())
    facts = {"caps": set(capabilities),
             "arches": {{"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]}}
    rules = [{"names": sorted(set(allowed) - set(refused)), "action": "SCMP_ACT_ALLOW"}]
    for rule in profile["syscalls"]:
        if (all(facts[key] & set(values) for key, values in rule["includes"].items())
                and not any(facts[key] & set(values) for key, values in rule["excludes"].items())):
            rules.append({key: rule[key] for key in ("action", "errnoRet", "args") if rule.get(key)}
                         | {"names": sorted(set(rule["names"]) - set(allowed) - set(refused))})
    return {"defaultAction": profile["defaultAction"],
            "defaultErrnoRet": profile["defaultErrnoRet"],
            "syscalls": [rule for rule in rules if rule["names"]]}


def mount(destination, kind, *options):
    return {"destination": destination, "type": kind, "source": kind, "options": list(options)}


def bind(source, destination, *options):
    return {"destination": str(destination), "type": "bind", "source": str(source),
            "options": ["rbind", *options]}


def configuration(root, args, *, capabilities=CAPABILITIES, allowed=CALLS, refused=(), fuse=True,
                  masked=True, uid=0, mounts=(), env=None, cgroup_namespace=True, resources=None,
                  apparmor=None):
    held = sorted(f"CAP_{name}" for name in capabilities)
    namespaces = ["pid", "network", "ipc", "uts", "mount", *["cgroup"] * cgroup_namespace]
    return {
        "ociVersion": "1.0.2",
        "root": {"path": str(root), "readonly": True},
        "process": {
            "args": args, "cwd": "/work", "user": {"uid": uid, "gid": uid}, "noNewPrivileges": True,
            **({"apparmorProfile": apparmor} if apparmor else {}),
            "env": [f"{name}={value}" for name, value in environment(**(env or {})).items()],
            "capabilities": {"bounding": held, "permitted": [] if uid else held,
                             "effective": [] if uid else held}},
        "mounts": [
            mount("/proc", "proc", "nosuid", "noexec", "nodev"),
            mount("/dev", "tmpfs", "nosuid", "mode=755"),
            mount("/dev/pts", "devpts", "nosuid", "noexec", "newinstance", "ptmxmode=0666"),
            mount("/sys", "sysfs", "nosuid", "noexec", "nodev", "ro"),
            mount("/sys/fs/cgroup", "cgroup", "nosuid", "noexec", "nodev", "ro"),
            *(mount(path, "tmpfs", "nosuid", "mode=1777") for path in ("/tmp", "/dev/shm")),
            *(mount(path, "tmpfs", "nosuid", "mode=755") for path in ("/run", "/var")),
            mount("/var/tmp", "tmpfs", "nosuid", "mode=1777"),
            *mounts],
        "linux": {
            "namespaces": [{"type": name} for name in namespaces],
            "maskedPaths": MASKED * masked, "readonlyPaths": READ_ONLY * masked,
            "devices": [{**FUSE, "path": "/dev/fuse", "fileMode": 0o666}] * fuse,
            "resources": {"devices": [{"allow": False, "access": "rwm"},
                                      *[{**FUSE, "allow": True, "access": "rwm"}] * fuse],
                          **(resources or {})},
            "seccomp": seccomp_filter(held, allowed, refused)}}


class Container:
    def __init__(self, runtime, folder, parent):
        self.folder, self.name = folder, parent.name
        self.cgroup = parent / "container" if IN_GUEST else parent
        self.log = folder / "log"
        self.runtime = [runtime, "--root", folder / "runtime"]
        if not IN_GUEST:
            only_v2 = after_mounting(f"mount --bind {cgroup_root()} /sys/fs/cgroup")
            self.runtime = [*only_v2, *self.runtime, "--cgroup-manager=disabled"]

    def start(self, config):
        if IN_GUEST:
            config["linux"]["cgroupsPath"] = f"/{self.cgroup.relative_to(cgroup_root())}"
        (self.folder / "config.json").write_text(json.dumps(config))
        # Not `run`: the runtime would stay in the cgroup that we put it in.
        steps = {"create": [] if IN_GUEST else joining(self.cgroup), "start": []}
        with self.log.open("w") as log:
            for step, prefix in steps.items():
                done = subprocess.run([*prefix, *self.runtime, step, self.name], cwd=self.folder,
                                      stdin=subprocess.DEVNULL, stdout=log, stderr=log)
                assert done.returncode == 0, self.log.read_text()

    def exec(self, *args, uid=0):
        """As an engine does it: with the first process's settings."""
        process = json.loads((self.folder / "config.json").read_text())["process"]
        process |= {"args": args, "user": {"uid": uid, "gid": uid}}
        if uid:
            process["capabilities"] |= {"permitted": [], "effective": []}
        (self.folder / "exec.json").write_text(json.dumps(process))
        return subprocess.run([*self.runtime, "exec", "--process", "exec.json", self.name],
                              cwd=self.folder, input="", text=True, capture_output=True,
                              timeout=3 * PATIENCE)

    def is_running(self):
        return "populated 1" in (self.cgroup / "cgroup.events").read_text()


@contextlib.contextmanager
def container(runtime, folder, config):
    with new_cgroup() as parent:
        made = Container(runtime, folder, parent)
        try:
            made.start(config)
            yield made
        finally:
            subprocess.run([*made.runtime, "delete", "--force", made.name], capture_output=True)


def host_root(folder, programs):
    """A root folder, and the mounts that give it this machine's programs and ours."""
    root = folder / "root"
    root.mkdir()
    mounts = [bind(path, path, "ro") for path in ("/usr", "/etc")]
    if reports := re.search(r"log_path=([^:]*)/", os.environ.get("ASAN_OPTIONS", "")):
        mounts.append(bind(reports[1], reports[1]))
    for name in ("bin", "sbin", "lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    return root, [*mounts, bind(programs, "/usr/local/bin", "ro")]
