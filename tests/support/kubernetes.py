"""A real etcd and kube-apiserver on loopback. There is no kubelet and no controller manager."""

import json
import os
import secrets
import socket
import ssl
import subprocess
import urllib.request
from contextlib import ExitStack
from functools import cached_property

from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from catalogctl.cluster.kube_client import connect
from tests.support.tools import GO_SETTINGS, tool
from tests.support.worker import wait_until


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


class Cluster:
    """`with Cluster(folder) as cluster`. `kubeconfig`, `client` and `kubectl` are the admin's."""

    def __init__(self, folder):
        self.folder = folder
        self._programs = {name: tool(name) for name in ("etcd", "kube-apiserver", "kubectl")}
        self._processes = {}
        self._token = secrets.token_hex(16)
        self._etcd_port, self._peer_port, self.port = free_ports(3)
        self.url = f"https://127.0.0.1:{self.port}"
        self.certificate = folder / "certs" / "apiserver.crt"

    def __enter__(self):
        key = ec.generate_private_key(ec.SECP256R1())
        private = key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())
        (self.folder / "sa.key").write_bytes(private)
        (self.folder / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        self.kubeconfig = self._kubeconfig("admin", self._token)
        clients = f"http://127.0.0.1:{self._etcd_port}"
        try:
            self._start(
                "etcd",
                f"--data-dir={self.folder}/etcd",
                f"--listen-client-urls={clients}",
                f"--advertise-client-urls={clients}",
                f"--listen-peer-urls=http://127.0.0.1:{self._peer_port}",
            )
            self.start_api_server()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for name in reversed(list(self._processes)):
            self._kill(name)

    @cached_property
    def client(self):
        return connect(self.kubeconfig, None)

    def kubectl(self, *arguments, input=None, check=True, kubeconfig=None):
        """The finished process, with `stdout`, `stderr` and `returncode`. With `check` it must succeed."""
        own = [f"--kubeconfig={kubeconfig or self.kubeconfig}", f"--cache-dir={self.folder}/cache"]
        command = [self._programs["kubectl"], *own, *map(str, arguments)]
        done = subprocess.run(
            command, input=input or "", capture_output=True, text=True, timeout=60, env=os.environ | GO_SETTINGS
        )
        assert not (check and done.returncode), done.stderr
        return done

    def apply(self, text, dry_run=False, check=True):
        """Strictly validated by the server. It waits until new CRDs can be used."""
        options = ["--dry-run=server"] if dry_run else []
        done = self.kubectl("apply", "--validate=strict", "-o", "name", *options, "-f", "-", input=text, check=check)
        crds = [name for name in done.stdout.split() if name.startswith("customresourcedefinition.")]
        if crds and not dry_run:
            wait_until(lambda: not self.kubectl("wait", "--for=condition=Established", *crds, check=False).returncode)
        return done

    def namespace(self, labels=None, name=None):
        """Makes a namespace in which pods can be made, and returns its name."""
        from lightkube.models.meta_v1 import ObjectMeta
        from lightkube.resources.core_v1 import Namespace, ServiceAccount

        name = name or f"n{secrets.token_hex(5)}"
        self.client.apply(Namespace(metadata=ObjectMeta(name=name, labels=labels)), field_manager="tests")
        self.client.apply(ServiceAccount(metadata=ObjectMeta(name="default", namespace=name)), field_manager="tests")
        return name

    def kubeconfig_of(self, namespace, account):
        """A kubeconfig with a real token of a service account that exists."""
        token = self.kubectl("create", "token", account, "-n", namespace).stdout.strip()
        return self._kubeconfig(f"{namespace}.{account}", token)

    def restart(self):
        """Kills the API server and starts it again at the same address. etcd keeps its data."""
        self.stop_api_server()
        self.start_api_server()

    def stop_api_server(self):
        self._kill("kube-apiserver")

    def start_api_server(self):
        self._start(
            "kube-apiserver",
            f"--etcd-servers=http://127.0.0.1:{self._etcd_port}",
            f"--cert-dir={self.folder}/certs",
            f"--secure-port={self.port}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/24",
            f"--token-auth-file={self.folder}/tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={self.folder}/sa.key",
            f"--service-account-signing-key-file={self.folder}/sa.key",
        )
        wait_until(self._is_ready, 90, lambda: self._log("kube-apiserver"))

    def _is_ready(self):
        for name, process in self._processes.items():
            assert process.poll() is None, self._log(name)
        request = urllib.request.Request(f"{self.url}/readyz", headers={"Authorization": f"Bearer {self._token}"})
        try:
            https = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=self.certificate))
            with urllib.request.build_opener(urllib.request.ProxyHandler({}), https).open(request, timeout=5):
                return True
        except OSError:
            return False

    def _kubeconfig(self, name, token):
        cluster = {"server": self.url, "certificate-authority": str(self.certificate)}
        document = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        }
        path = self.folder / f"{name}.kubeconfig"
        path.write_text(json.dumps(document))
        return path

    def _start(self, name, *arguments):
        with (self.folder / f"{name}.log").open("ab") as log:
            command = [self._programs[name], *arguments]
            self._processes[name] = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=os.environ | GO_SETTINGS
            )

    def _kill(self, name):
        process = self._processes.pop(name)
        process.kill()
        process.wait()

    def _log(self, name):
        return (self.folder / f"{name}.log").read_text()[-3000:]
