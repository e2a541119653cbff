"""The allow-list: what gets through, what does not, and what is said of it."""

import hashlib
import os
import signal
import socket
import struct
import subprocess
import time

import pytest

from harness import NOBODY, descriptor_count, environment, stdout, wait_until
from internet import (A, AAAA, HOST_V4, OTHER_V4, PRIVATE_V4, SERVER_V4, SERVER_V6, SILENT_V4,
                      blocked_in, echo, python, read_to_end)
from sandboxing import children_named, profile, status_of, succeeds

ALLOW = "sandglass allow --allow-host "


def listing(*hosts, **keys):
    return profile(network="allowlist", allowed_hosts=hosts, **keys)


def proxies_of(daemon):
    return children_named(daemon.pid, "sandglass-proxy")


def destinations_of(daemon, result):
    line = wait_until(lambda: [each for each in daemon.audit() if each["id"] == result["id"]],
                      "the audit line")[0]
    return {(each["host"], each["port"], each["allowed"]): each["count"]
            for each in line["destinations"]}


@pytest.mark.kernel
def test_an_allowed_name_is_reached_and_another_is_named(internet, online, workspace, uid):
    internet.serve(echo, 7)
    internet.serve(echo, 8)
    internet.serve(echo, 7, SERVER_V6)
    os.chown(workspace, uid, uid)
    daemon = online(listing("ok.test:7", "six.test:7"))
    result = daemon.connect(uid).run(python("""
print(talk('ok.test', 7, b'four'), talk('OK.test.', 7, b'again'), talk('six.test', 7, b'six'))
print(fails(talk, 'other.test', 7), fails(talk, 'ok.test', 8), fails(talk, sys.argv[1], 7),
      fails(talk, sys.argv[2], 7))""", SERVER_V4, SERVER_V6))
    assert stdout(result) == "b'four' b'again' b'six'\nNONAME RESET RESET RESET\n", result
    refused = ["other.test", "ok.test:8", f"{SERVER_V4}:7", f"[{SERVER_V6}]:7"]
    assert list(blocked_in(result)) == refused
    assert destinations_of(daemon, result) == {
        ("ok.test", 7, True): 2, ("six.test", 7, True): 1, ("other.test", None, False): 1,
        ("ok.test", 8, False): 1, (SERVER_V4, 7, False): 1, (SERVER_V6, 7, False): 1}


def test_the_remedy_that_is_offered_works(internet, online, cli):
    internet.serve(echo, 7)
    daemon = online()
    job = python("print(talk('ok.test', 7, b'hi'))")
    for target in ("ok.test", "ok.test:7"):
        assert blocked_in(daemon.client.run(job)) == {target: ALLOW + target}
        assert cli("allow", "--allow-host", target, daemon=daemon).returncode == 0
    assert succeeds(daemon.client, job) == "b'hi'\n"


def test_an_empty_list_allows_nothing_and_deny_beats_allow(internet, online):
    internet.serve(echo, 80)
    internet.names |= dict.fromkeys(
        ["a.ok.test", "bad.ok.test", "badok.test", "ok.test.bad.test"], [SERVER_V4])
    internet.names["denied-range.ok.test"] = [OTHER_V4]
    internet.serve(echo, 80, OTHER_V4)
    daemon = online(listing("*.ok.test", denied_hosts=["bad.ok.test", OTHER_V4])
                    + profile("empty", network="allowlist", allowed_hosts=["!*"]))
    names = ["a.ok.test", "bad.ok.test", "BAD.ok.test.", "badok.test", "ok.test.bad.test",
             "ok.test", "denied-range.ok.test"]
    job = python("for name in sys.argv[1:]: print(fails(talk, name, 80, b'x'))", *names)
    result = daemon.client.run(job)
    assert stdout(result).splitlines() == ["no failure: b'x'", *["NONAME"] * 5, "RESET"]
    assert blocked_in(result)["bad.ok.test"] is None
    assert succeeds(daemon.client, job, profile="empty").split() == ["NONAME"] * len(names)


def test_a_call_narrows_the_list_and_a_user_cannot_widen_it(internet, online, workspace):
    internet.serve(echo, 80)
    os.chown(workspace, NOBODY, NOBODY)
    callers = '[callers.all]\nusers = ["*"]\nprofiles = ["default"]\n'
    client = online(listing("ok.test", "other.test") + callers).connect(NOBODY)
    job = python("print(fails(talk, 'ok.test', 80), fails(talk, 'other.test', 80))")
    assert succeeds(client, job, network="allowlist", allow_hosts=["ok.test"]) == (
        "no failure: b'' NONAME\n")
    assert succeeds(client, job, network="none") == "NONAME NONAME\n"
    assert client.run(job, allow_hosts=["six.test"])["reason"] == "denied"


def test_an_address_range_is_reached_in_both_families(internet, online):
    for address in (SERVER_V4, OTHER_V4, SERVER_V6):
        internet.serve(echo, 7, address)
    daemon = online(listing(f"{SERVER_V4}:7", "[2001:db8::/64]:7"))
    job = python("for to in sys.argv[1:]: print(fails(talk, to, 7, b'x'))",
                 SERVER_V4, SERVER_V6, f"::ffff:{SERVER_V4}", OTHER_V4)
    assert succeeds(daemon.client, job).splitlines() == ["no failure: b'x'"] * 3 + ["RESET"]


def test_a_name_that_leads_to_no_public_address_needs_an_address_rule(internet, online):
    inner = {"private.test": PRIVATE_V4, "own.test": HOST_V4, "loop.test": "127.0.0.1",
             "mapped.test": "::ffff:127.0.0.1"}
    internet.names |= {name: [address] for name, address in inner.items()}
    internet.names["mixed.test"] = ["127.0.0.1", SERVER_V4]
    internet.serve(lambda sock: sock.sendall(b"public"), 7)
    internet.serve(lambda sock: sock.sendall(b"private"), 7, PRIVATE_V4)
    internet.serve(lambda sock: sock.sendall(b"host"), 7, "0.0.0.0", internet.host)
    client = online(listing("*:7")).client
    job = python("for to in sys.argv[1:]: print(fails(talk, to, 7))", *inner, "mixed.test")
    result = client.run(job)
    assert stdout(result).splitlines() == ["RESET"] * 4 + ["no failure: b'public'"]
    assert blocked_in(result)["private.test:7"] == f"{ALLOW}{PRIVATE_V4}:7"
    addresses = ["10.9.0.0/24:7", f"{HOST_V4}:7"]
    assert succeeds(client, job, allow_hosts=addresses).splitlines()[:3] == [
        "no failure: b'private'", "no failure: b'host'", "RESET"]


def test_a_name_is_judged_again_when_its_address_changes_and_keeps_its_stand_in(internet, online):
    internet.serve(lambda sock: internet.names.update({"ok.test": ["127.0.0.1"]}), 7)
    internet.serve(lambda sock: sock.sendall(b"host"), 7, "127.0.0.1", internet.host)
    assert succeeds(online(listing("*.test:7")).client, python("""
first = socket.gethostbyname('ok.test')
while (seen := fails(talk, first, 7)) == "no failure: b''":
    time.sleep(0.1)
print(seen, socket.gethostbyname('six.test') != first == socket.gethostbyname('ok.test'))
""")) == "RESET True\n"


def test_odd_spellings_of_loopback_stay_in_the_sandbox(internet, online):
    internet.serve(echo, 80, "127.0.0.1", internet.host)
    job = python("for to in sys.argv[1:]: print(fails(talk, to, 80))", "127.1", "2130706433",
                 "0x7f.0.0.1", "0.0.0.0", "localhost", "app.localhost", "::1")
    assert set(succeeds(online(listing("*")).client, job).split()) == {"ECONNREFUSED"}


def test_only_an_allowed_name_and_nothing_else_of_a_query_leaves(internet, online):
    job = python(r"""
import struct
def ask(labels, kind, extra=b''):
    name = b''.join(bytes([len(each)]) + each for each in labels) + b'\0'
    s = socket.socket(type=socket.SOCK_DGRAM)
    s.sendto(struct.pack('!6H', 7, 256, 1, 0, 0, bool(extra)) + name + struct.pack('!HH', kind, 1)
             + extra, ('127.0.0.1', 53))
    answer = s.recv(512)
    print(answer[3] & 15, answer[7])
ask([b'oK', b'tEst'], 1, b'\0' + struct.pack('!HHIHHH', 41, 1232, 0, 10, 65001, 6) + b'secret')
ask([b'ok', b'test'], 16)
for labels in b'secret/test', b'ok.test', b'a\0/ok/test', b'a\r/ok/test':
    ask(labels.split(b'/'), 1)
""")
    assert succeeds(online(listing("ok.test", "*.ok.test")).client, job).splitlines() == [
        "0 1", "0 0", *["3 0"] * 4]
    assert sorted(internet.queries) == [("ok.test", A, b""), ("ok.test", AAAA, b"")]


@pytest.mark.kernel
def test_other_udp_fails_at_once_and_the_sandboxs_own_ports_work(internet, online):
    job = python("""
def send(to):
    return socket.socket(socket.AF_INET6 if ':' in to else socket.AF_INET,
                         socket.SOCK_DGRAM).sendto(b'x', (to, 53))
print(*(fails(send, to) for to in ['ok.test', *sys.argv[1:]]))
server = socket.create_server(('', 80))
probe = socket.socket(type=socket.SOCK_DGRAM)
probe.connect((sys.argv[1], 9))
for own in '127.0.0.1', probe.getsockname()[0]:
    socket.create_connection((own, 80)).send(b'own')
    print(server.accept()[0].recv(9), end=' ')
print(talk('ok.test', 80, b'far'))""", SERVER_V4, SERVER_V6)
    internet.serve(echo, 80)
    assert succeeds(online(listing("ok.test:*")).client, job) == (
        "EPERM EPERM EPERM\nb'own' b'own' b'far'\n")


def test_with_no_network_a_lookup_fails_for_good_and_is_named(internet, online):
    daemon = online()
    assert succeeds(daemon.client, "true") == "" and not proxies_of(daemon)
    result = daemon.client.run(python("print(fails(socket.getaddrinfo, 'ok.test', 443))"))
    assert stdout(result) == "NONAME\n"
    assert [(each["target"], each["count"]) for each in result["blocked"]] == [("ok.test", 1)]
    assert not internet.queries


def test_the_hosts_files_name_the_servers_and_may_change(internet, online):
    internet.serve(echo, 7)
    internet.hosts.write_text(f"127.0.0.1 localhost\r\n{SERVER_V4}\tfirst listed.test # note\r\n")
    internet.names["short.corp.test"] = [SERVER_V4]
    client = online(listing("*:7")).client
    job = python("for to in sys.argv[1:]: print(fails(talk, to, 7))",
                 "listed.test", "short", "no.test")
    assert succeeds(client, job).splitlines() == ["no failure: b''"] * 2 + ["NONAME"]
    internet.serve_names(OTHER_V4, {"new.test": [SERVER_V4]})
    internet.resolv_conf.write_text(f"# moved\nnameserver {OTHER_V4}\n")
    wait_until(lambda: client.run(python("talk('new.test', 7)"))["exit_code"] == 0,
               "the new server")


def test_tls_and_http_must_name_the_host_that_was_allowed(internet, online):
    internet.serve_web()
    client = online(listing("ok.test")).client
    curl = ["curl", "-sS", "--cacert", internet.certificate()]
    options = {"read": [internet.certificate()]}
    assert succeeds(client, [*curl, "https://ok.test/", "http://ok.test/a", "http://ok.test/b"],
                    **options) == f"hello from {SERVER_V4}\n" * 3
    for scheme, port in ("https", 443), ("http", 80):
        result = client.run([*curl, "--connect-to", "::ok.test:", f"{scheme}://other.test/"],
                            **options)
        assert result["exit_code"] != 0 and blocked_in(result) == {f"other.test:{port}": None}
    assert succeeds(client, python(r"""
s = socket.create_connection(('ok.test', 80))
for host in b'ok.test', b'other.test':
    s.sendall(b'GET /kept HTTP/1.1\r\nHost: %s\r\n\r\n' % host)
    print(fails(s.recv, 999)[:26])""")) == "no failure: b'HTTP/1.1 200\nRESET\n"
    assert {host for host, _ in internet.requests} == {"ok.test"}


def test_streams_arrive_whole_through_half_closes_and_slow_readers(internet, online):
    data = os.urandom(1 << 20) * 24

    def slow_digest(sock):
        time.sleep(0.3)
        sock.sendall(hashlib.md5(read_to_end(sock)).hexdigest().encode() + data)
    internet.serve(slow_digest, 7)
    internet.serve(lambda sock: sock.sendall(b"speaks first"), 8)
    output = succeeds(online(listing("ok.test:7-8")).client, python("""
import hashlib, os
sent = b'\\0' + os.urandom(1 << 20) * 24
s = socket.create_connection(('ok.test', 7))
s.sendall(sent)
s.shutdown(socket.SHUT_WR)
time.sleep(0.3)
got = s.makefile('rb').read()
print(got[:32].decode() == hashlib.md5(sent).hexdigest(), hashlib.md5(got[32:]).hexdigest())
print(socket.create_connection(('ok.test', 8)).recv(99))"""))
    assert output == f"True {hashlib.md5(data).hexdigest()}\nb'speaks first'\n"


def test_a_servers_reset_arrives_after_its_last_bytes_and_not_as_an_end(internet, online):
    def cut_short(sock):
        sock.sendall(sock.recv(9))
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    internet.serve(cut_short, 7)
    assert succeeds(online(listing("ok.test:7")).client, python("""
s = socket.create_connection(('ok.test', 7))
s.send(b'last')
print(s.recv(9), fails(s.recv, 9))""")) == "b'last' RESET\n"


def test_what_a_job_sends_as_it_exits_arrives_and_is_audited(internet, online):
    received = []
    internet.serve(lambda sock: received.append(read_to_end(sock)), 7)
    line = f"echo last >/dev/tcp/{SERVER_V4}/7"
    daemon = online(listing(f"{SERVER_V4}:7"))
    assert destinations_of(daemon, daemon.client.run(line)) == {(SERVER_V4, 7, True): 1}
    daemon.stop()
    wait_until(lambda: received == [b"last\n"], "the job's last bytes")


def test_a_private_daemon_waits_for_a_server_that_is_slow_to_read(internet, programs, workspace,
                                                                  scratch):
    received = []

    def read_late(sock):
        time.sleep(3)
        received.append(len(read_to_end(sock)))
    internet.serve(read_late, 7)
    job = python("socket.create_connection(('ok.test', 7)).sendall(bytes(1500000))")
    run = subprocess.run(
        [*internet.prefix(), programs / "sandglass", "run", "--allow-host", "ok.test:7", "--",
         *job], cwd=workspace, env=environment(SANDGLASS_STATE_DIR=str(scratch / "state")),
        stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")
    wait_until(lambda: received == [1500000], "all of the job's bytes")


def test_a_job_that_succeeds_is_told_of_bytes_that_went_nowhere(internet, online):
    client = online(listing(f"{SILENT_V4}:7")).client
    result = client.run(f"echo last >/dev/tcp/{SILENT_V4}/7")
    assert result["exit_code"] == 0
    assert f"{SILENT_V4}:7 never accepted" in result["error"]["message"]
    assert not client.run(f": >/dev/tcp/{SILENT_V4}/7").get("error")


def test_a_search_domain_does_not_lead_round_a_denial(internet, online):
    internet.names["secret.corp.test"] = internet.names["open.corp.test"] = [SERVER_V4]
    internet.serve(echo, 7)
    client = online(listing("*:7", denied_hosts=["secret.corp.test"])).client
    result = client.run(python("print(fails(talk, 'secret', 7), talk('open', 7, b'x'))"))
    assert stdout(result) == "RESET b'x'\n"
    assert "denied_hosts" in result["blocked"][0]["reason"]


def test_the_machines_own_name_is_not_reported_as_blocked(internet, online):
    result = online().client.run("getent hosts $(uname -n)")
    assert stdout(result).startswith("127.") and not blocked_in(result)


def test_a_failed_job_is_told_which_server_was_down_and_a_silent_address_is_passed_over(
        internet, online):
    internet.names["two.test"] = [SILENT_V4, SERVER_V4]
    internet.serve(echo, 7)
    client = online(listing("*.test:7-8")).client
    assert succeeds(client, python("print(talk('two.test', 7, b'x'))")) == "b'x'\n"
    result = client.run(python("talk('ok.test', 8)"))
    assert "ok.test:8 failed: Connection refused" in result["error"]["message"]
    assert not blocked_in(result)


def test_a_host_port_is_reached_with_or_without_a_list_and_its_neighbour_is_not(internet, online):
    for port in 5432, 5433:
        internet.serve(echo, port, "127.0.0.1", internet.host)
    internet.serve(echo, 5434, "::1", internet.host)
    client = online().client
    job = python("""print(talk('127.0.0.1', 5432, b'a'), talk('::1', 5432, b'b'),
      talk('localhost', 5434, b'c'), fails(talk, '127.0.0.1', 5433))""")
    for more in {}, {"allow_hosts": ["ok.test"]}:
        assert succeeds(client, job, host_ports=[5432, 5434], **more) == (
            "b'a' b'b' b'c' ECONNREFUSED\n")


@pytest.mark.kernel
@pytest.mark.root
def test_each_job_of_a_named_sandbox_has_its_own_list_and_report(internet, online, workspace):
    internet.serve(echo, 7)
    internet.serve(echo, 9, "127.0.0.1", internet.host)
    client = online().client
    client.call("sandbox.open", name="box", workspace=workspace)
    script = python("""
s = socket.create_connection(('ok.test', 7))
print('ready', flush=True)
input()
s.send(b'kept')
print(s.recv(9), talk('ok.test', 7, b'new'), talk('localhost', 9, b'host'),
      fails(talk, 'six.test', 7))""")
    first = client.start(script, sandbox="box", allow_hosts=["ok.test:7"], host_ports=[9],
                         stdin_open=True)
    client.read_until(first, "ready")
    second = client.start(python("print(fails(talk, 'ok.test', 7), fails(talk, 'localhost', 9), "
                                 "flush=True); input()"), sandbox="box", stdin_open=True)
    client.read_until(second, "NONAME RESET")
    for job, refused in (first, ["six.test"]), (second, ["ok.test", "localhost:9"]):
        client.call("job.write", id=job, data="\n")
        assert list(blocked_in(client.result(job))) == refused
    assert stdout(client.result(first)) == "ready\nb'kept' b'new' b'host' NONAME\n"
    later = python("print(fails(talk, sys.argv[1], 7), fails(talk, '127.0.0.1', 9))", SERVER_V4)
    assert succeeds(client, later, sandbox="box") == "ENETUNREACH ECONNREFUSED\n"


def test_the_proxy_has_no_privilege_or_files_and_keeps_nothing(internet, online, workspace, uid):
    internet.serve(echo, 7)
    os.chown(workspace, uid, uid)
    daemon = online(listing("ok.test:7"))
    client, job = daemon.connect(uid), python("talk('ok.test', 7); fails(talk, 'ok.test', 8)")
    succeeds(client, job)
    [proxy] = proxies_of(daemon)
    status = status_of(proxy)
    assert set(status["Uid"].split()) == {str(uid or 65535)} and not status["Groups"]
    assert int(status["CapPrm"], 16) == 0
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    assert not os.path.exists(f"/proc/{proxy}/root/etc")
    before = descriptor_count(proxy)
    for _ in range(3):
        succeeds(client, job)
    wait_until(lambda: descriptor_count(proxy) <= before, "the proxy to let go of the sandboxes")


def test_when_the_proxy_dies_connections_end_and_no_stand_in_changes_owner(internet, online):
    internet.serve(echo, 7)
    daemon = online(listing("*.test:7"))
    job = daemon.client.start(python("""
old = socket.gethostbyname('ok.test')
s = socket.create_connection((old, 7))
s.send(b'x')
print(s.recv(1), flush=True)
print(fails(s.recv, 1), socket.gethostbyname('other.test') != old, fails(talk, old, 7),
      talk('ok.test', 7, b'back'))"""))
    daemon.client.read_until(job, "x")
    os.kill(proxies_of(daemon)[0], signal.SIGKILL)
    assert stdout(daemon.client.result(job)) == "b'x'\nRESET True RESET b'back'\n"


def test_connections_past_the_limit_are_reset_and_named(internet, online):
    listener = internet.far.listen(SERVER_V4, 7)
    with listener:
        result = online(listing("ok.test:7")).client.run(python("""
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (4200, 4200))
to = socket.gethostbyname('ok.test'), 7
held = [socket.create_connection(to) for _ in range(4096)]
print(fails(talk, *to), fails(held[-1].recv, 1, socket.MSG_DONTWAIT))"""))
    assert stdout(result) == "RESET EAGAIN\n", result
    assert "4096 connections" in result["blocked"][0]["reason"]


@pytest.mark.slow
def test_names_past_the_limit_are_refused_and_the_earlier_ones_stay(internet, online):
    internet.serve(echo, 7)
    result = online(listing("*.test:7")).client.run(python("""
first = socket.gethostbyname('ok.test')
for number in range(15999):
    fails(socket.gethostbyname, f'n{number}.test')
print(fails(talk, 'other.test', 7), talk(first, 7, b'x'))"""))
    assert stdout(result) == "NONAME b'x'\n" and "limit on names" in result["blocked"][0]["reason"]
