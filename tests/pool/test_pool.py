"""deploy/kubernetes.yaml under a real API server, and in a guest under a kubelet and containerd."""

import http.client
import json
import subprocess

import pytest

from cluster import Cluster
from harness import ROOT

POD = "sandglass-0"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as made:
        made.start_control_plane()
        applied = made.kubectl("apply", "--validate=strict", "--warnings-as-errors",
                               "-f", ROOT / "deploy/kubernetes.yaml")
        assert applied.stdout.count(" created\n") == 6
        made.kubectl("create", "rolebinding", "agents", "--role=sandglass-client", "--group=agents")
        made.wait(lambda: made.pod(POD), "the StatefulSet's pod")
        yield made


@pytest.fixture(scope="module")
def pod(cluster):
    def if_ready():
        found = cluster.pod(POD)
        states = found["status"].get("containerStatuses")
        assert not any(state["restartCount"] for state in states or ()), cluster.kubectl(
            "logs", "--all-containers", POD, check=False)
        return states and all(state["ready"] for state in states) and found

    cluster.start_node()
    cluster.schedule(POD)
    return cluster.wait(if_ready, "the pod to be ready")


def run(cluster, command, **params):
    """A job's result, by the documented route and with only the client's role."""
    request = {"jsonrpc": "2.0", "id": 1, "method": "job.run",
               "params": {"command": command, "workspace": "/work", **params}}
    route = cluster.command("exec", "-i", POD, "--", "sandglass", "rpc", user="agent")
    with subprocess.Popen(route, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as relay:
        print(json.dumps(request), file=relay.stdin, flush=True)
        return json.loads(relay.stdout.readline())["result"]


def scrape(pod):
    notes = pod["metadata"]["annotations"]
    connection = http.client.HTTPConnection(pod["status"]["podIP"], notes["prometheus.io/port"])
    connection.request("GET", notes["prometheus.io/path"])
    return connection.getresponse()


@pytest.mark.host
def test_the_pods_are_admitted_with_no_token(cluster):
    for name in (POD, "sandglass-1"):
        spec = cluster.wait(lambda: cluster.pod(name), name)["spec"]
        assert "serviceAccountToken" not in json.dumps(spec)
    control = cluster.kubectl("run", "plain", "--image=none", "--dry-run=server", "-ojson")
    assert "serviceAccountToken" in control.stdout


@pytest.mark.host
def test_a_client_may_exec_and_change_nothing(cluster):
    for asked, answer in (("create pods --subresource=exec", "yes"), ("list pods", "yes"),
                          ("delete pods", "no"), ("update configmaps", "no")):
        assert cluster.kubectl("auth", "can-i", *asked.split(), user="agent",
                               check=False).stdout.strip() == answer


@pytest.mark.guest
def test_a_client_runs_confined_jobs_through_kubectl_exec(cluster, pod):
    result = run(cluster, "git init -q . && ls -A && ls /sys/class/net; "
                          "ls /run/secrets /var/lib/sandglass/audit.jsonl 2>/dev/null")
    assert result["text"].split() == [".git", "lo"], result
    result = run(cluster, "exec dd if=/dev/zero of=/dev/null bs=96M count=1", memory="32M")
    assert (result["reason"], result["limits"]["enforced_by"]) == ("oom_killed", "cgroup")
    shown = cluster.kubectl("exec", POD, "--", "sandglass", "policy", "show").stdout
    assert "slots = 32" in shown


@pytest.mark.guest
def test_the_sidecar_serves_metrics_only_while_the_daemon_answers(cluster, pod):
    response = scrape(pod)
    text = response.read()
    assert response.getheader("Content-type") == "text/plain" and b"\nsandglass_" in text
    subprocess.run(["promtool", "check", "metrics"], input=text, check=True)
    cluster.kubectl("exec", POD, "--", "mv", "/run/sandglass", "/run/away")
    cluster.wait(lambda: scrape(pod).status == 404, "the metrics to go")
    cluster.kubectl("exec", POD, "--", "mv", "/run/away", "/run/sandglass")
    cluster.wait(lambda: scrape(pod).status == 200, "the metrics to come back")
