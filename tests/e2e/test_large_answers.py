"""Large answers are made in pieces. Where the pieces join must not show."""

import json
import random

import pytest

from harness import raw_bytes, stdout, wait_until

pytestmark = pytest.mark.host

PIECE = 65535
RANDOM = random.Random(7)
WORDS = ["a", "é", "日本", "🙂", '"', "\\", " ", "\n", "\t", "\x01"]
TEXT = "".join(RANDOM.choices(WORDS, k=200_000))


def echo(client, workspace, out, err=b"", **params):
    (workspace / "out").write_bytes(out)
    (workspace / "err").write_bytes(err)
    return client.run("cat out; cat err >&2", **params)


@pytest.mark.parametrize("size", [0, PIECE - 1, PIECE, PIECE + 1, PIECE + 2, 2 * PIECE, 500_001])
def test_bytes_of_any_length_come_back_exact(client, workspace, size):
    out, err = b"\0" + random.Random(size).randbytes(size), b"x" * size
    raw = echo(client, workspace, out, err)["raw"]
    assert (raw_bytes(raw["stdout"]), raw["stdout"]["encoding"]) == (out, "base64")
    assert (raw_bytes(raw["stderr"]), raw["stderr"]["encoding"]) == (err, "utf-8")


def test_no_character_is_split_in_raw_or_text(start_daemon, workspace):
    client = start_daemon("profiles.default.max_result_chars = 1000000").client
    result = echo(client, workspace, TEXT.encode())
    assert result["raw"]["stdout"]["data"] == TEXT
    assert result["text"] == TEXT.replace("\x01", "")


@pytest.mark.parametrize("data", [TEXT.encode(), RANDOM.randbytes(400_000)], ids=["text", "binary"])
def test_head_and_tail_join_around_what_was_dropped(client, workspace, data):
    raw = echo(client, workspace, data, max_output=200_001)["raw"]["stdout"]
    kept = raw_bytes(raw)
    assert (raw["bytes"], len(kept) + raw["dropped"]) == (len(data), len(data))
    assert any(kept == data[:head] + data[head + raw["dropped"]:]
               for head in range(100_000 - 3, 100_001))


def test_json_keeps_the_spaces_inside_its_strings(client, workspace):
    value = {"long": TEXT, "list": [TEXT[n:n + 50] for n in range(5000)]}
    text = json.dumps(value, indent=2, ensure_ascii=False)
    assert echo(client, workspace, text.encode())["json"] == value


def test_answers_behind_a_large_one_keep_their_order(client):
    job = client.run("head -c 3M /dev/urandom")
    asked = [client.send(method, **params) for _ in range(3) for method, params in
             (("job.status", {"id": job["id"]}), ("daemon.status", {}))]
    answers = [client.receive() for _ in asked]
    assert [answer["id"] for answer in answers] == asked
    assert all(answer["result"]["result"] == job for answer in answers[::2])


def test_a_batch_of_large_and_small_results_is_whole(client):
    sizes = [10, 100_000, 40_000, 0, 40_000, 300_000, 10]
    results = client.call("job.run_each", workspace=client.workspace, items=[
        {"command": f"yes | head -c {size}"} for size in sizes])["results"]
    assert [stdout(result) for result in results] == ["y\n" * (size // 2) for size in sizes]


def test_a_long_list_has_every_job_once_and_in_order(start_daemon):
    client = start_daemon("slots = 1").client
    jobs = [client.start(["sleep", "1000"]) for _ in range(300)]
    for job in jobs[1::3]:
        client.call("job.cancel", id=job)
    assert [each["id"] for each in client.call("job.list", all=True)["jobs"]] == jobs
    del jobs[1::3]
    assert [each["id"] for each in client.call("job.list")["jobs"]] == jobs


def test_a_request_behind_a_large_one_starts_after_it(client):
    large = client.send("job.start", **client.job("sleep 1000", stdin="x" * 999_999))
    listed = client.call("job.list")["jobs"]
    assert [each["id"] for each in listed] == [client.answer(large)["id"]]


def test_a_large_request_starts_though_its_client_has_gone(daemon, client):
    hasty = daemon.connect()
    hasty.send("job.start", **client.job("wc -c", stdin="x" * 999_999, detach=True))
    hasty.close()
    assert stdout(client.result(wait_until(
        lambda: client.call("job.list", all=True)["jobs"], "the job")[0]["id"])) == "999999\n"
