"""A job's input and output: exact in `raw`, fit for a model in `text`, and always bounded."""

import base64
import os
import random
import re
import time

import pytest

from harness import SLOWDOWN, RpcError, raw_bytes, stderr, stdout, with_time_to_get_ready


def read_to_end(fd):
    with open(fd, "rb", closefd=False) as stream:
        return stream.read()


def test_stdin_is_empty_and_there_is_no_terminal(client):
    result = client.run("wc -c; read -r a </dev/tty")
    assert (stdout(result), result["exit_code"]) == ("0\n", 1)
    assert "/dev/tty" in stderr(result)


def test_editors_pagers_and_prompts_do_not_wait(client):
    result = client.run("""
        git init -q . && git config user.name T && git config user.email t@example.com
        echo a >a; git add a; git commit -q; echo "commit: $?"
        git commit -qm "$(seq 100)"; git log | tail -n 1
        printf 'protocol=https\\nhost=example.invalid\\n' | git credential fill; echo "prompt: $?"
        git log >/dev/tty; echo $DEBIAN_FRONTEND""", pty=True, stall=20 * SLOWDOWN)
    assert result["reason"] == "exited"
    for line in ("commit: 1", "prompt: 128", "noninteractive"):
        assert line in result["text"]


def test_binary_output_is_exact_in_raw_and_valid_in_text(client):
    result = client.run(r"printf 'a\0b\377\n'")
    assert result["raw"]["stdout"]["encoding"] == "base64"
    assert raw_bytes(result["raw"]["stdout"]) == b"a\0b\xff\n"
    assert result["text"] == "ab\ufffd\n"


def test_text_has_no_escapes_and_only_the_last_redraw(client):
    result = client.run(r"printf '\e[31mred\e[0m\n\e]0;title\a 10%%\r 50%%\r100%%\r\n'")
    assert result["text"] == "red\n100% [overwritten 2 times]\n"


def test_character_split_across_writes_arrives_whole(client):
    job = client.start(r"printf 'a\342\202'; read -r; printf '\254b'", stdin_open=True, stream=True)
    assert client.notification("job.output")["data"] == "a"
    client.call("job.write", id=job, data="\n")
    assert client.notification("job.output")["data"] == "€b"
    assert client.result(job)["text"] == "a€b"


def test_flood_keeps_head_and_tail_with_an_exact_count(client):
    size = 300_000_000 // int(SLOWDOWN) ** 2
    result = client.run(f"echo first; yes | head -c {size}; echo last", max_output="64K")
    raw = result["raw"]["stdout"]
    assert raw["bytes"] == size + 11 and raw["dropped"] == raw["bytes"] - 65536
    assert raw["data"].startswith("first\ny\n") and raw["data"].endswith("y\nlast\n")
    assert f"{raw['dropped']} bytes omitted" in result["text"]


@pytest.mark.parametrize("noise, error", [("", ""), ("", ">&2"), (">&2", "")])
def test_error_after_noise_is_in_the_text(client, noise, error):
    text = client.run(f"yes é | head -c 3000000 {noise}; echo the error {error}")["text"]
    assert "the error\n" in text and 29_000 < len(text) <= 30_000
    missing = int(re.search(r"\n\[\.\.\. (\d+) characters omitted \.\.\.\]\n", text)[1])
    shown = len(re.sub(r"\n\[\.\.\..*\]\n", "", text))
    assert shown + missing == 2_000_000 + len("the error\n")


@pytest.mark.parametrize("printed, parsed", [
    ('{"a": [1, "é", null]}\n', {"a": [1, "é", None]}),
    ("123456789012345678901234567890", 123456789012345678901234567890),
    ('{\n "a b": "\\u0000"\n}', {"a b": "\0"}),
    ('{"a": 1}\n{"a": 2}\n', None),
    ('{"a": 1', None),
    ("[" * 5000 + "]" * 5000, None),
], ids=["object", "long number", "lines", "two values", "cut short", "deep"])
def test_json_is_stdout_when_all_of_it_is_one_value(client, printed, parsed):
    assert client.run(["cat"], stdin=printed)["json"] == parsed


def test_input_larger_than_a_pipe_arrives_whole(client):
    data = random.Random(1).randbytes(1_000_000)
    result = client.run(["cat"], stdin={"base64": base64.b64encode(data).decode()})
    assert raw_bytes(result["raw"]["stdout"]) == data


def test_input_that_the_job_never_reads_holds_nothing_up(client):
    assert client.run(["true"], stdin="x" * 1_000_000)["exit_code"] == 0


def test_write_says_why_it_cannot(client):
    with pytest.raises(RpcError, match="stdin_open"):
        client.call("job.write", id=client.start("sleep 99"), data="x")
    with pytest.raises(RpcError, match="closed"):
        client.call("job.write", id=client.start("exec <&-; sleep 99", stdin_open=True),
                    data="x" * 1_000_000)


def test_merged_output_keeps_its_order(client):
    result = client.run("echo 1; echo 2 >&2; echo 3", merge_output=True)
    assert (stdout(result), stderr(result)) == ("1\n2\n3\n", "")


@pytest.mark.kernel
def test_pipes_carry_every_byte_past_the_cap(client):
    request = client.send("job.run", **client.job("read -r n; seq $n; echo end >&2", max_output=100,
                                                  pipes=["stdin", "stdout", "stderr"]))
    client.notification("job.pipes")
    source, out, err = client.fds
    os.write(source, b"300000\n")
    assert read_to_end(out) == "".join(f"{n}\n" for n in range(1, 300_001)).encode()
    assert read_to_end(err) == b"end\n"
    result = client.answer(request)
    assert result["raw"]["stderr"] == {"data": "", "encoding": "utf-8", "bytes": 4, "dropped": 4}
    assert stderr(client.result(result["id"])) == "end\n"


@pytest.mark.kernel
@pytest.mark.parametrize("writer", [
    "dd if=sample bs=4099 status=none", "dd if=sample bs=4M status=none",
    "python3 -c 'import os; f = os.open(\"sample\", 0)\nwhile os.sendfile(1, f, None, 99999): 0'"])
@pytest.mark.parametrize("lag", [0, 0.002])
def test_a_flood_reaches_its_pipe_and_the_result_byte_for_byte(client, workspace, writer, lag):
    sample = random.randbytes((12 << 20) + 1)
    (workspace / "sample").write_bytes(sample)
    request = client.send("job.run", **client.job(writer, max_output="13M", pipes=["stdout"]))
    client.notification("job.pipes")
    received = bytearray()
    while part := os.read(client.fds[-1], 100_003):
        received += part
        time.sleep(lag)
    assert received == sample
    assert raw_bytes(client.result(client.answer(request)["id"])["raw"]["stdout"]) == sample


LENDER = """
import ctypes, fcntl, mmap, termios
block = mmap.mmap(-1, 65536)
vector = (ctypes.c_size_t * 2)(ctypes.addressof(ctypes.c_char.from_buffer(block)), len(block))
for n in range(100):
    block[:] = bytes([n]) * len(block)
    assert ctypes.CDLL(None).vmsplice(1, vector, 1, 0) == len(block)
    while fcntl.ioctl(1, termios.FIONREAD, bytes(4)) != bytes(4):
        pass
"""


@pytest.mark.kernel
def test_a_buffer_that_was_lent_to_the_pipe_can_be_reused_once_that_is_empty(client):
    request = client.send("job.run", **client.job(["python3", "-c", LENDER], max_output="13M",
                                                  pipes=["stdout"]))
    client.notification("job.pipes")
    sample = b"".join(bytes([n]) * 65536 for n in range(100))
    assert read_to_end(client.fds[-1]) == sample
    assert raw_bytes(client.result(client.answer(request)["id"])["raw"]["stdout"]) == sample


def test_deadline_fires_while_the_client_is_not_reading_and_nothing_is_lost(client):
    result = with_time_to_get_ready(
        lambda timeout: client.run(["yes"], pipes=["stdout"], timeout=1.5 * timeout, stall=1),
        lambda result: result["raw"]["stdout"]["bytes"])
    assert result["reason"] == "timed_out"
    assert 0 < result["raw"]["stdout"]["bytes"] < 8 << 20
    assert len(read_to_end(client.fds[-1])) == result["raw"]["stdout"]["bytes"]


def test_closing_an_output_pipe_gives_the_job_sigpipe(client):
    job = client.start(["yes"], pipes=["stdout"])
    client.notification("job.pipes")
    os.close(client.fds.pop())
    assert client.result(job)["signal"] == "SIGPIPE"


@pytest.mark.kernel
def test_terminal_has_a_size_that_can_change_and_ends_input_with_eof(client):
    job = client.start("stty -echo; stty size; read -r; stty size; wc -c",
                       pty=True, rows=30, cols=99)
    client.read_until(job, "30 99")
    client.call("job.resize", id=job, rows=50, cols=120)
    client.call("job.write", id=job, data="\nabc", eof=True)
    assert client.result(job)["text"] == "30 99\n50 120\n3\n"


def test_script_of_a_mebibyte_and_ten_thousand_arguments_are_ordinary(client):
    assert stdout(client.run("# " + "x" * (1 << 20) + "\necho ran")) == "ran\n"
    many = [f"argument-{n}" for n in range(10_000)]
    assert stdout(client.run(["sh", "-c", "echo $# $1", "sh", *many])) == "10000 argument-0\n"


def test_a_huge_number_on_stdout_does_not_make_the_result_unreadable(client):
    for huge in ("9" * 5000, "[1e999]", '{"a": -12.5E+400}'):
        result = client.run(["echo", huge])
        assert result["json"] is None and stdout(result) == huge + "\n"
    for text, value in (("9" * 30, 10**30 - 1), ("[1e300, 1e-999]", [1e300, 0]),
                        ("0." + "5" * 5000, 5 / 9)):
        assert client.run(["echo", text])["json"] == value
