"""libsandglass as a host meets it, and the examples."""

import ctypes
import errno
import os
import re
import subprocess

import pytest

from harness import BUILD, PATIENCE, ROOT, environment

pytestmark = pytest.mark.host
HEADER = (ROOT / "include/sandglass.h").read_text()
DECLARED = set(re.findall(r"SANDGLASS_API [^;(]*?(sandglass_\w+)\(", HEADER))
RUNNERS = {
    "c": [BUILD / "examples/run", "bash", "-c"],
    "python": ["env", f"PYTHONPATH={ROOT}/tools/python", "/usr/bin/python3", "-B",
               ROOT / "examples/run.py"],
    "node": ["node", BUILD / "node/sandglass/examples/run.mjs"],
}


def output_of(*command, **options):
    return subprocess.run(command, check=True, text=True, capture_output=True, **options).stdout


def run_example(command, socket, workspace):
    variables = environment(SANDGLASS_SOCKET=str(socket), PATH=f"{BUILD}:{os.environ['PATH']}")
    return subprocess.run(command, cwd=workspace, env=variables, text=True, capture_output=True,
                          stdin=subprocess.DEVNULL, timeout=PATIENCE)


@pytest.mark.parametrize("library, flag", [("libsandglass.so", "-D"), ("libsandglass.a", "-g")])
def test_library_exports_what_the_header_declares_and_nothing_else(library, flag):
    names = set(output_of("nm", flag, "--defined-only", "-j", BUILD / library).split())
    assert "sandglass_run" in DECLARED
    assert {name for name in names if not name.startswith("__")} == DECLARED


def test_library_has_a_soname():
    assert re.search(r"SONAME +libsandglass\.so\.0\n",
                     output_of("objdump", "-p", BUILD / "libsandglass.so"))


@pytest.mark.parametrize("compiler", [["cc", "-xc", "-std=c99"], ["c++", "-xc++"]])
def test_header_stands_alone(compiler):
    flags = output_of("pkg-config", "--cflags", BUILD / "sandglass.pc").split()
    output_of(*compiler, *flags, "-Wall", "-Wextra", "-pedantic", "-Werror", "-fsyntax-only", "-",
              input="#include <sandglass.h>\nint main(void) { return !sandglass_new(); }\n")


def test_manual_names_every_function():
    assert DECLARED <= set(re.findall(r"sandglass_\w+", (ROOT / "man/libsandglass.3").read_text()))


@pytest.mark.parametrize("language", RUNNERS)
def test_example_runs_a_job_in_the_current_folder(daemon, workspace, language):
    done = run_example([*RUNNERS[language], 'echo "é" | tee made; exit 3'], daemon.socket,
                       workspace)
    assert (done.returncode, done.stdout, done.stderr) == (3, "é\n", "")
    assert (workspace / "made").exists()


@pytest.mark.parametrize("language", RUNNERS)
def test_example_says_why_a_job_ended_or_never_began(daemon, workspace, language):
    killed = run_example([*RUNNERS[language], "kill -KILL $$"], daemon.socket, workspace)
    assert killed.returncode != 0 and killed.stderr.startswith("signaled: ")
    alone = run_example([*RUNNERS[language], "touch ran"], workspace / "gone", workspace)
    assert alone.returncode != 0 and alone.stderr and not (workspace / "ran").exists()


def test_event_loop_example_follows_three_jobs_at_once(daemon, workspace):
    done = run_example([BUILD / "examples/event_loop"], daemon.socket, workspace)
    lines = [line.split(" ", 1)[-1] for line in done.stdout.splitlines()]
    assert done.returncode == 0
    assert {"| first", "| failing", "exited, status 0", "exited, status 3"} <= set(lines)
    assert lines.index("| hanging") < lines.index("stalled, status 123")


@pytest.fixture
def library():
    path = BUILD / "libsandglass.so"
    if b"__asan_" in path.read_bytes():
        pytest.skip("Python cannot load a sanitized library; the plain build runs this")
    loaded = ctypes.CDLL(str(path))
    loaded.sandglass_new.restype = ctypes.c_void_p
    loaded.sandglass_get_string.restype = loaded.sandglass_error.restype = ctypes.c_char_p
    return loaded


def test_large_calls_are_ordinary_and_a_refusal_spares_the_connection(library, daemon, workspace):
    client = ctypes.c_void_p(library.sandglass_new())

    def run(what, params=b'{"workspace": "%s"}' % bytes(workspace)):
        result = ctypes.c_void_p()
        if isinstance(what, bytes):
            status = library.sandglass_run_shell(client, what, params, ctypes.byref(result))
        else:
            argv = (ctypes.c_char_p * (len(what) + 1))(*what, None)
            status = library.sandglass_run(client, argv, params, ctypes.byref(result))
        if status < 0:
            return library.sandglass_error(client)
        text = library.sandglass_get_string(result, b"text")
        library.sandglass_message_free(result)
        return text

    count = [b"sh", b"-c", b"echo $#", b"sh"]
    assert library.sandglass_connect(client, bytes(daemon.socket), 0) == 0
    assert b"the limit of 8 MiB" in run(b"#" * (9 << 20))
    assert b"the limit is 65536" in run(count + [b"a"] * 70_000)
    assert b"nest too deeply" in run(b"true", b'{"env": %s%s}' % (b"[" * 100, b"]" * 100))
    assert run(b"#" + b"\xff" * (1 << 20) + b"\necho whole") == b"whole\n"
    assert run(count + [b"a"] * 10_000) == b"10000\n"
    library.sandglass_free(client)


def test_library_speaks_over_a_commands_stdio(library, scratch, workspace):
    client, result = ctypes.c_void_p(library.sandglass_new()), ctypes.c_void_p()
    # Plain pipes stand between, as with ssh.
    words = ["sh", "-c", 'cat | "$0" --stdio --state-dir "$1" | cat', BUILD / "sandglassd", scratch]
    argv = (ctypes.c_char_p * (len(words) + 1))(*map(os.fsencode, words), None)
    params = b'{"workspace": "%s"}' % os.fsencode(workspace)

    assert library.sandglass_connect_command(client, argv) == 0
    assert library.sandglass_run_shell(client, b"echo far", params, ctypes.byref(result)) == 0
    assert library.sandglass_get_string(result, b"text") == b"far\n"
    assert library.sandglass_call(client, b"job.nonesuch", None, None) == -errno.EREMOTE
    assert library.sandglass_error_code(client) == -32601
    library.sandglass_message_free(result)
    library.sandglass_free(client)
