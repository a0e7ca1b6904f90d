"""A real kube-apiserver and etcd on loopback, installed from conda-forge on first use."""

import json
import os
import socket
import subprocess
import time
import uuid
from contextlib import ExitStack, contextmanager

import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from poolwright.plugin import Context, PoolwrightError
from poolwright.plugin.kube import Conflict, KubeClient, api_path
from tests.support import conda
from tests.support.shared import ROOT

PACKAGES = ["kubernetes-server=1.34.3", "kubernetes-client=1.34.3", "etcd=3.4.16"]
PREFIX = ROOT / ".cache" / "kubernetes-1.34.3"
ADMIN_TOKEN = "test-administrator-token"


def install():
    conda.install(PACKAGES, PREFIX)


def wait_for(condition, what, seconds=90):
    deadline, last = time.monotonic() + seconds, None
    while time.monotonic() < deadline:
        try:
            if found := condition():
                return found
        except PoolwrightError as error:
            last = error
        time.sleep(0.1)
    raise TimeoutError(f"still waiting for {what}; last error: {last}")


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


class ApiServer:
    """`kubeconfig` is the administrator's file, and `client` a KubeClient that uses it."""

    def __init__(self, folder, port):
        self.folder, self.url = folder, f"https://127.0.0.1:{port}"
        self.ca_file = folder / "certs" / "apiserver.crt"
        self.kubeconfig = self.kubeconfig_for(ADMIN_TOKEN)
        self.client = None

    def connect(self):
        self.client = KubeClient.from_file(self.kubeconfig, Context())
        return self.client.get(api_path("v1", "namespaces", "default"))

    def kubeconfig_for(self, token, **user):
        cluster = {"server": self.url, "certificate-authority": str(self.ca_file)}
        path = self.folder / f"kubeconfig-{uuid.uuid4().hex}"
        content = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token, **user}}],
        }
        path.write_text(json.dumps(content))
        return path

    def kubectl(self, *arguments, stdin=None):
        command = [PREFIX / "bin" / "kubectl", f"--kubeconfig={self.kubeconfig}", *arguments]
        environment = os.environ | {"KUBECACHEDIR": str(self.folder / "kubectl")}
        done = subprocess.run(
            command, input=stdin, capture_output=True, text=True, env=environment, timeout=120
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def namespace(self, name=None):
        """Make a namespace, fresh unless named. Nothing here finishes deleting one."""
        name = name or f"test-{uuid.uuid4().hex[:8]}"
        if not self.client.get(api_path("v1", "namespaces", name)):
            self.client.create(api_path("v1", "namespaces"), {"metadata": {"name": name}})
        return name

    def install_crd(self, file):
        crd = yaml.load(file.read_bytes(), yaml.CSafeLoader)
        path = api_path("apiextensions.k8s.io/v1", "customresourcedefinitions")
        try:
            self.client.request("POST", path, json.loads(json.dumps(crd, default=str)))
        except Conflict:
            return

        def established():
            conditions = (
                self.client.get(f"{path}/{crd['metadata']['name']}")["status"].get("conditions") or ()
            )
            return any(each["type"] == "Established" and each["status"] == "True" for each in conditions)

        wait_for(established, f"{file.name} to be established")


@contextmanager
def process(log, *command):
    with log.open("wb") as output:
        child = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT, stdin=subprocess.DEVNULL)
    try:
        yield child
    finally:
        child.kill()
        child.wait()


@contextmanager
def running_apiserver(folder):
    client_port, peer_port, port = free_ports(3)
    clients, peers = f"http://127.0.0.1:{client_port}", f"http://127.0.0.1:{peer_port}"
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
    (folder / "accounts.key").write_bytes(key)
    (folder / "tokens.csv").write_text(f"{ADMIN_TOKEN},admin,admin,system:masters\n")
    etcd = [
        f"--data-dir={folder / 'etcd'}",
        "--unsafe-no-fsync",
        f"--listen-client-urls={clients}",
        f"--advertise-client-urls={clients}",
        f"--listen-peer-urls={peers}",
        f"--initial-advertise-peer-urls={peers}",
        f"--initial-cluster=default={peers}",
    ]
    apiserver = [
        f"--etcd-servers={clients}",
        f"--cert-dir={folder / 'certs'}",
        f"--secure-port={port}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.0.0.0/24",
        "--authorization-mode=RBAC",
        "--allow-privileged",
        f"--token-auth-file={folder / 'tokens.csv'}",
        "--service-account-issuer=https://127.0.0.1",
        f"--service-account-key-file={folder / 'accounts.key'}",
        f"--service-account-signing-key-file={folder / 'accounts.key'}",
        "--disable-admission-plugins=ServiceAccount",
    ]
    with (
        process(folder / "etcd.log", PREFIX / "bin" / "etcd", *etcd),
        process(folder / "apiserver.log", PREFIX / "bin" / "kube-apiserver", *apiserver),
    ):
        server = ApiServer(folder, port)
        wait_for(server.connect, f"kube-apiserver (see {folder})")
        roles = api_path("rbac.authorization.k8s.io/v1", "clusterrolebindings", "system:discovery")
        wait_for(lambda: server.client.get(roles), "the built-in roles")
        yield server
