"""A Kubernetes cluster of one node, on a loopback that nobody else has."""

import contextlib
import json
import os
import socket
import subprocess
from pathlib import Path

from harness import BUILD, IN_GUEST, PATIENCE, wait_until

SERVER = "https://127.0.0.1:6443"
USERS = {"admin": "system:masters", "agent": "agents"}

CONTAINERD = """version = 2
root = "{folder}/containerd"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{folder}/cni" }}
"""
NETWORK = {"cniVersion": "0.4.0", "name": "pods", "plugins": [
    {"type": "ptp", "ipam": {"type": "host-local", "subnet": "192.0.2.0/24"}}]}
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"}, "failSwapOn": False, "evictionHard": {},
    "makeIPTablesUtilChains": False, "runtimeRequestTimeout": "10m", "resolvConf": "",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock"}


class Cluster(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.servers = {}

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    def serve(self, program, *args):
        with (self.folder / f"{program}.log").open("w") as log:
            process = subprocess.Popen([program, *args], stdin=subprocess.DEVNULL, stdout=log,
                                       stderr=log, cwd=self.folder)
        self.servers[program] = self.enter_context(process)
        self.callback(process.kill)

    def wait(self, probe, what):
        def while_all_run():
            assert all(each.poll() is None for each in self.servers.values()), "a server has ended"
            return probe()
        try:
            return wait_until(while_all_run, what, 4 * PATIENCE)
        except AssertionError:
            for name in self.servers:
                print(name, (self.folder / f"{name}.log").read_text()[-4000:])
            raise

    def command(self, *args, user="admin"):
        return ["kubectl", f"--kubeconfig={self.folder / user}", "--namespace=sandglass",
                f"--cache-dir={self.folder}/cache", *args]

    def kubectl(self, *args, user="admin", check=True, input=""):
        done = subprocess.run(self.command(*args, user=user), text=True, capture_output=True,
                              input=input)
        assert not (check and done.returncode), done.stderr
        return done

    def pod(self, name):
        found = self.kubectl("get", f"--raw=/api/v1/namespaces/sandglass/pods/{name}", check=False)
        return json.loads(found.stdout or "null")

    def start_control_plane(self):
        assert [name for _, name in socket.if_nameindex()] == ["lo"], "use `make test-pool`"
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        for user in USERS:
            self.write(user, {
                "current-context": "c",
                "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
                "clusters": [{"name": "c",
                              "cluster": {"server": SERVER, "insecure-skip-tls-verify": True}}],
                "users": [{"name": "u", "user": {"token": user}}]})
        self.write("tokens", "".join(f"{u},{u},{u},{group}\n" for u, group in USERS.items()))
        subprocess.run(["openssl", "ecparam", "-genkey", "-noout", "-name", "prime256v1",
                        "-out", self.folder / "key"], check=True)
        self.serve("etcd", "--data-dir=etcd")
        self.serve("kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--cert-dir=certs",
                   "--advertise-address=192.0.2.1", "--endpoint-reconciler-type=none",
                   "--service-cluster-ip-range=198.51.100.0/24", "--token-auth-file=tokens",
                   "--authorization-mode=RBAC", "--service-account-issuer=test",
                   "--service-account-key-file=key", "--service-account-signing-key-file=key",
                   "--kubelet-preferred-address-types=Hostname", "--watch-cache=false",
                   "--enable-priority-and-fairness=false")
        self.wait(lambda: not self.kubectl("get", "--raw=/readyz", check=False).returncode,
                  "the API server")
        self.serve("kube-controller-manager", "--kubeconfig=admin", "--leader-elect=false",
                   "--secure-port=0", "--controllers=statefulset,serviceaccount")

    def start_node(self):
        assert IN_GUEST, "a kubelet takes over the machine's cgroups and sysctls"
        subprocess.run(["mount", "--make-rshared", "/"], check=True)
        Path("/etc/machine-id").write_text(os.urandom(16).hex())
        self.write("cni/pods.conflist", NETWORK)
        self.serve("containerd", "--config",
                   self.write("containerd.toml", CONTAINERD.format(folder=self.folder)))
        self.wait(Path("/run/containerd/containerd.sock").exists, "containerd")
        for image in ("pause", "image"):
            subprocess.run(["ctr", "--namespace=k8s.io", "images", "import",
                            BUILD / f"pool/{image}.tar"], check=True)
        self.serve("kubelet", "--kubeconfig=admin", f"--root-dir={self.folder}/kubelet",
                   "--cert-dir=certs", "--hostname-override=localhost", "--node-ip=192.0.2.1",
                   "--config", self.write("kubelet.json", KUBELET))

    def schedule(self, pod):
        self.kubectl("create", f"--raw=/api/v1/namespaces/sandglass/pods/{pod}/binding", "-f-",
                     input=json.dumps({"apiVersion": "v1", "kind": "Binding",
                                       "metadata": {"name": pod}, "target": {"name": "localhost"}}))
