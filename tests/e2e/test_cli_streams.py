"""`sandglass run` passes its three streams on, whatever they are connected to."""

import fcntl
import os
import random
import select
import signal
import socket
import subprocess
import termios

import pytest

from harness import PATIENCE, SLOWDOWN, environment, wait_until
from terminal import Terminal

pytestmark = pytest.mark.host
NOISE = random.Random(1).randbytes(12 << 20)  # more than the daemon keeps of a stream


def is_full(pipe):
    return not select.select([], [pipe], [], 0)[1]


def test_pipes_carry_every_byte_both_ways(cli, daemon):
    done = cli("run", "tee", "/dev/stderr", daemon=daemon, input=NOISE, text=False)
    assert done.returncode == 0
    assert done.stdout == NOISE and done.stderr == NOISE


@pytest.mark.parametrize("mode", ["wb", "ab"])
def test_files_carry_every_byte_both_ways(cli, daemon, scratch, mode):
    (scratch / "in").write_bytes(NOISE)
    with open(scratch / "in", "rb") as source, open(scratch / "out", mode) as sink:
        sink.write(b"before")
        sink.flush()
        assert cli("run", "cat", daemon=daemon, stdin=source, stdout=sink).returncode == 0
    assert (scratch / "out").read_bytes() == b"before" + NOISE


def test_both_streams_into_one_file_keep_their_order(cli, daemon):
    line = "for i in $(seq 500); do echo out $i; echo err $i >&2; done"
    done = cli("run", "-c", line, daemon=daemon, stderr=subprocess.STDOUT)
    assert done.stdout == "".join(f"out {i}\nerr {i}\n" for i in range(1, 501))


@pytest.mark.parametrize("blocking", [True, False])
@pytest.mark.parametrize("kind", ["pipe", "socket"])
def test_shared_descriptor_keeps_its_mode_and_gets_every_byte(cli, daemon, workspace, kind,
                                                              blocking):
    (workspace / "noise").write_bytes(NOISE)
    ours, theirs = os.pipe() if kind == "pipe" else (end.detach() for end in socket.socketpair())
    os.set_blocking(theirs, blocking)
    with cli("run", "cat", "noise", daemon=daemon, stdout=theirs, popen=True) as process, \
            open(ours, "rb") as reader:
        wait_until(lambda: is_full(theirs), "back-pressure")
        assert os.get_blocking(theirs) == blocking
        os.close(theirs)
        assert reader.read() == NOISE
    assert process.returncode == 0


def test_output_arrives_as_it_is_written(cli, daemon):
    with cli("run", "cat", daemon=daemon, stdin=subprocess.PIPE, popen=True, bufsize=1) as process:
        for line in ("one\n", "two\n"):
            process.stdin.write(line)
            assert process.stdout.readline() == line
    assert process.returncode == 0


def test_stdin_is_forwarded_with_json_and_withheld_on_request(cli, daemon):
    assert '"text":"fed"' in cli("run", "--json", "cat", daemon=daemon, input="fed").stdout
    assert cli("run", "--no-stdin", "cat", daemon=daemon, input="fed").stdout == ""


@pytest.mark.parametrize("fed", [b"", b"a line\n"])
def test_stdin_that_never_ends_does_not_keep_it(cli, daemon, fed):
    reader, writer = os.pipe()
    os.write(writer, fed)
    with open(reader), open(writer):
        assert cli("run", "echo", "done", daemon=daemon, stdin=reader).stdout == "done\n"


def test_job_that_reads_only_some_of_its_input_ends_quietly(cli, daemon):
    with open("/dev/zero") as endless:
        done = cli("run", "head", "-c", "3", daemon=daemon, stdin=endless)
    assert (done.returncode, done.stdout, done.stderr) == (0, "\0\0\0", "")


def holding(kind, data, folder):
    """An open file of that kind, from which `data` can be read."""
    if kind == "file":
        (folder / "in").write_bytes(data)
        return open(folder / "in", "rb")
    ours, theirs = os.pipe() if kind == "pipe" else (end.detach() for end in socket.socketpair())
    with open(theirs, "wb") as writer:
        writer.write(data)
    return open(ours, "rb")


@pytest.mark.parametrize("kind", ["pipe", "socket", "file"])
def test_input_that_a_job_does_not_read_stays_for_the_next_reader(cli, daemon, scratch, kind):
    data = b"first\n" + NOISE[:20000]
    with holding(kind, data, scratch) as source:
        def run(line):
            return cli("run", "-c", line, daemon=daemon, stdin=source, text=False).stdout

        assert run("sleep 0.2") == b""
        assert run("read -r line; echo $line") == b"first\n"
        assert run("head -c 9000; exec <&-; sleep 0.2") == NOISE[:9000]
        assert run("cat") == NOISE[9000:20000]
        assert source.read() == b""


def test_job_that_enlarges_its_stdin_gets_every_byte(cli, daemon):
    script = ("import fcntl, os, select; select.select([0], [], []); "
              "fcntl.fcntl(0, fcntl.F_SETPIPE_SZ, 1 << 18); os.system('sleep 0.2; cat')")
    done = cli("run", "/usr/bin/python3", "-Sc", script, daemon=daemon, input=NOISE[:200000],
               text=False)
    assert done.stdout == NOISE[:200000]


def test_ctrl_c_stops_the_script_around_it(cli, daemon, programs, workspace):
    (workspace / "script").write_text(
        f"for i in 1 2; do {programs}/sandglass run -c \"echo up $i; sleep 1000\"; done")

    def shell(**options):
        return subprocess.Popen(["bash", "script"], cwd=workspace, **options,
                                env=environment(SANDGLASS_SOCKET=str(daemon.socket)))

    with Terminal() as terminal:
        terminal.start(lambda popen, **options: shell(**options)).expect("up 1")
        terminal.type("\x03")
        assert terminal.finish() == -signal.SIGINT
    assert [job["reason"] for job in daemon.client.call("job.list", all=True)["jobs"]] \
        == ["cancelled"]


def test_reader_that_leaves_ends_the_job_silently(cli, daemon):
    with cli("run", "-c", "yes", daemon=daemon, popen=True) as process:
        assert process.stdout.readline() == "y\n"
        process.stdout.close()
        assert process.wait(PATIENCE) == 128 + signal.SIGPIPE
        assert process.stderr.read() == ""


def test_blocked_stdout_holds_up_neither_stdin_nor_an_interrupt(cli, daemon, workspace):
    reader, writer = os.pipe()
    with open(reader), open(writer), cli("run", "-c", "yes & head -1 >got; wait", daemon=daemon,
                                         stdin=subprocess.PIPE, stdout=writer, stderr=writer,
                                         popen=True, bufsize=1) as process:
        wait_until(lambda: is_full(writer), "back-pressure")
        process.stdin.write("typed\n")
        wait_until(lambda: (workspace / "got").exists() and (workspace / "got").read_text(),
                   "the input")
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == 128 + signal.SIGTERM


def test_output_that_a_stopping_daemon_takes_with_it_is_an_error(cli, daemon):
    with cli("run", "--timeout", f"{2 * SLOWDOWN}s", "yes", daemon=daemon, popen=True) as process:
        job = wait_until(lambda: daemon.client.call("job.list", all=True)["jobs"], "the job")[0]
        written = daemon.client.result(job["id"])["raw"]["stdout"]["bytes"]
        daemon.stop()
        output, errors = process.communicate(timeout=PATIENCE)
    assert len(output) < written
    assert process.returncode == 125 and "of stdout were read" in errors


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_output_that_cannot_be_written_is_an_error(cli, daemon, options):
    with open("/dev/full", "w") as full:
        done = cli("run", *options, "echo", "lost", daemon=daemon, stdout=full)
    assert done.returncode == 125 and "No space left" in done.stderr


@pytest.mark.parametrize("closed", [[0], [1], [2], [0, 1, 2]], ids=str)
def test_closed_standard_descriptors_are_like_dev_null(cli, daemon, closed):
    done = cli("run", "-c", "cat; echo out; echo err >&2; exit 3", daemon=daemon,
               preexec_fn=lambda: [os.close(fd) for fd in closed])
    assert done.returncode == 3
    assert (done.stdout, done.stderr) == ("" if 1 in closed else "out\n",
                                          "" if 2 in closed else "err\n")


def test_terminal_is_not_forwarded_without_pty(cli, daemon):
    with Terminal() as terminal:
        terminal.type("for the shell\n")
        terminal.start(cli, "run", "-c", "echo got $(wc -c); tty", daemon=daemon).finish()
        assert b"got 0" in terminal.screen and b"not a tty" in terminal.screen
        assert fcntl.ioctl(terminal.slave, termios.FIONREAD, b"\0" * 4) != b"\0" * 4


def test_quiet_job_is_news_on_a_terminal_and_ctrl_c_cancels_it(cli, daemon):
    with Terminal() as terminal:
        terminal.start(cli, "run", "--stall", "2", "--on-stall", "notify", "sleep", "1000",
                       daemon=daemon)
        terminal.expect("sandglass: quiet for")
        terminal.expect("sleep")
        terminal.type("\x03")
        assert terminal.finish() == 128 + signal.SIGTERM


def test_python_repl_is_driven_through_the_pty(cli, daemon):
    with Terminal(rows=30, columns=100) as terminal:
        before = terminal.mode()
        terminal.start(cli, "run", "--pty", "/usr/bin/python3", "-q", daemon=daemon)
        terminal.expect(">>> ")
        terminal.type("import os, signal, time; print(6 * 7, os.get_terminal_size())\r")
        terminal.expect("42 os.terminal_size(columns=100, lines=30)")

        # No handler and no long sleep: Python can lose or trip on a signal that comes early.
        terminal.type("_ = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH]); "
                      "print('a' + 'sleep'); _ = signal.sigwait([signal.SIGWINCH]); "
                      "print(os.get_terminal_size()); any(time.sleep(0.05) for _ in range(9999))\r")
        terminal.expect("asleep")
        terminal.resize(40, 120)
        terminal.expect("columns=120, lines=40")

        terminal.type("\x03")
        terminal.expect("KeyboardInterrupt")
        terminal.expect(">>> ")
        terminal.type("exit(5)\r")
        assert terminal.finish() == 5
        assert terminal.mode() == before


@pytest.mark.parametrize("ending", ["SIGTERM", "SIGUSR1", "daemon stops"])
def test_terminal_is_restored_however_it_ends(cli, daemon, ending):
    with Terminal() as terminal:
        before = terminal.mode()
        terminal.start(cli, "run", "--pty", "sleep", "1000", daemon=daemon)
        wait_until(lambda: terminal.mode() != before, "raw mode")
        if ending == "daemon stops":
            daemon.stop()
        else:
            terminal.process.send_signal(signal.Signals[ending])
        assert terminal.finish() != 0
        assert terminal.mode() == before


def test_pty_takes_piped_input_to_its_end(cli, daemon):
    done = cli("run", "--pty", "-c", "test -t 0 && echo lines $(wc -l)", daemon=daemon,
               input="a\nb\n")
    assert done.returncode == 0 and "lines 2" in done.stdout


def test_repl_on_a_pty_ends_with_its_piped_input(cli, daemon):
    done = cli("run", "--pty", "--stall", "4", "bash", "--norc", daemon=daemon,
               input="echo $((6 * 7))\n")
    assert done.returncode == 0 and "42" in done.stdout, done.stderr
