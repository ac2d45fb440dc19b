"""Follows the GitOps guide against a real API server, with stand-ins for the tool that syncs and for the kubelet."""

import itertools
import json
import os
import secrets
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import yaml

from catalogctl.cluster.admission.namespace_rules import GATEWAY_IMAGES
from catalogctl.cluster.engine_pod import TOKEN_SECRET
from catalogctl.cluster.namespace_labels import CELL_LABEL, CONTROLLER, CONTROLLER_NAMESPACE, PRODUCT_LABEL
from tests.docs.scenes import save_files_of
from tests.docs.walk import Desk
from tests.pipelines.runners import git
from tests.support.admission import certificate_files, digest
from tests.support.controller import Replica
from tests.support.kubernetes import Cluster
from tests.support.pod_process import PodProcess
from tests.support.registry import RealRegistry, free_port
from tests.support.shop import BUNDLE, PRODUCT, Shop
from tests.support.tools import tool

pytestmark = pytest.mark.slow

PAGE, NAMESPACE = "docs/guides/gitops.md", "serve-support"
IMAGE = f"registry.example.com/catalogctl@{digest('image')}"
SERVING = "serving/support-serve-default.yaml"


class Platform:
    """Applies each commit of `remote`, runs each pod's gateway, and notes what the Service would answer with."""

    def __init__(self, cluster, remote, token, selector):
        self.cluster, self.remote, self.token, self.selector = cluster, remote, token, selector
        self.stopping, self.answers, self.canaries = threading.Event(), [], set()
        self._synced, self._gateways = None, {}

    def kubectl(self, *arguments, **options):
        return self.cluster.kubectl("-n", NAMESPACE, *arguments, **options)

    def run(self):
        try:
            while not self.stopping.wait(0.2):
                self._sync()
                self._run_pods()
        finally:
            for gateway in self._gateways.values():
                gateway.__exit__()

    def _sync(self):
        commit = git(self.remote, "rev-parse", "main")
        names = git(self.remote, "ls-tree", "--name-only", commit, "live/").split()
        if names and commit != self._synced:
            text = "\n---\n".join(git(self.remote, "show", f"{commit}:{name}") for name in names)
            options = ("--server-side", "--prune", "--applyset=sync", "--validate=strict")
            self.last_sync = self.kubectl("apply", *options, "-f", "-", input=text, check=False)
            self._synced = None if self.last_sync.returncode else commit

    def _run_pods(self):
        pods = {
            pod["metadata"]["name"]: pod for pod in json.loads(self.kubectl("get", "pods", "-o=json").stdout)["items"]
        }
        for name in self._gateways.keys() - pods.keys():
            self._gateways.pop(name).__exit__()
        answers = set()
        for name, pod in pods.items():
            if name not in self._gateways:
                self._gateways[name] = PodProcess(self.cluster, NAMESPACE, pod, "gateway", "--ttl=0.3").__enter__()
            gateway = self._gateways[name]
            if is_ready := gateway.passes():
                headers = {"x-api-key": self.token}
                (cell,) = gateway.request("GET", "gateway", "/v1/status", headers=headers).json()["cells"]
                is_selected = self.selector.items() <= pod["metadata"]["labels"].items()
                (answers if is_selected else self.canaries).add(cell["bundle_digest"])
            containers = [
                {"name": container, "ready": ready, "restartCount": 0, "image": "", "imageID": ""}
                for container, ready in (("vllm", True), ("gateway", is_ready))
            ]
            status = {"containerStatuses": containers, "conditions": [{"type": "Ready", "status": str(is_ready)}]}
            patch = ("--subresource=status", "--type=merge", "-p", json.dumps({"status": status}))
            self.kubectl("patch", "pod", name, *patch, check=False)
        self.answers.append(answers)


def test_the_weights_change_and_change_back_with_no_outage(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECTL_APPLYSET", "true")
    token, remote = secrets.token_hex(16), tmp_path / "remote.git"
    desk = Desk.empty(tmp_path, f"http://127.0.0.1:{free_port()}")
    with ExitStack() as stack:
        registry, cluster = (
            stack.enter_context(RealRegistry(tmp_path / "registry")),
            stack.enter_context(Cluster(tmp_path)),
        )
        shop = Shop.make(tmp_path / "shop", f"{registry.url}/catalog")
        shop.write({"prompts/chat.jinja": "{% for message in messages %}{{ message.content }}{% endfor %}"})
        shop.set_spec(SERVING, chatTemplate="chat")
        old, old_weights = shop.release(), shop.read(f"bundles/{BUNDLE}.yaml")["spec"]["weightDigest"]
        shop.set_spec(f"bundles/{BUNDLE}.yaml", weightDigest=digest("new weights"))
        new = shop.push()

        certificate, key = certificate_files(tmp_path)
        cluster.apply(
            shop("export", "crds").out + "---\n" + shop("export", "admission", "--url=https://127.0.0.1:1").out
        )
        fleet = SimpleNamespace(
            shop=shop, replicas=[], kubeconfig=cluster.kubeconfig_of(CONTROLLER_NAMESPACE, CONTROLLER)
        )
        controller = Replica(fleet, "--tls-cert", certificate, "--tls-key", key)
        stack.callback(controller.stop)
        url = f"https://127.0.0.1:{controller.port}"
        cluster.apply(shop("export", "admission", "--url", url, "--ca-bundle", certificate).out)
        cluster.namespace({PRODUCT_LABEL: PRODUCT, CELL_LABEL: "us-east"}, NAMESPACE)
        cluster.kubectl("annotate", "namespace", NAMESPACE, f"{GATEWAY_IMAGES}={IMAGE}")
        cluster.kubectl("-n", NAMESPACE, "create", "secret", "generic", TOKEN_SECRET, f"--from-literal=token={token}")
        for weights in (old_weights, digest("new weights")):
            spec = {"accessModes": ["ReadOnlyMany"], "resources": {"requests": {"storage": "1Gi"}}}
            metadata = {"name": f"weights-{weights[7:]}", "namespace": NAMESPACE}
            cluster.apply(
                json.dumps({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec})
            )
        # The order matters because the new engine is refused until a label has its bundle.
        early = shop("export", "vllm", BUNDLE, "--image", IMAGE, "--namespace", NAMESPACE).out
        controller.wait(lambda: "[digest]" in cluster.apply(early, dry_run=True, check=False).stderr)

        options = ("--secure-port=0", "--leader-elect=false", "--controllers=deployment,replicaset,garbagecollector")
        command = [tool("kube-controller-manager"), f"--kubeconfig={cluster.kubeconfig}", *options]
        manager = stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
        stack.callback(manager.kill)

        shutil.copytree(shop.cwd, desk.folder, dirs_exist_ok=True)
        save_files_of(PAGE, desk.folder)
        git(tmp_path, "init", "-q", "--bare", remote)
        desk.run("git init -q -b main && git commit -qm Start --allow-empty")
        desk.run(f"git remote add origin {remote} && git push -qu origin main")
        programs = [str(tool(name).parent) for name in ("kubectl", "kustomize")]
        desk.env |= shop.env | {"IMAGE": IMAGE, "KUBECONFIG": str(cluster.kubeconfig), "TMPDIR": str(tmp_path)}
        desk.env["PATH"] = os.pathsep.join([*programs, desk.env["PATH"]])
        desk.values |= {"--timeout 30m": "--timeout 90s", "sha256:4f1c09aa27d3": old}
        selector = yaml.safe_load((desk.folder / "service.yaml").read_text())["spec"]["selector"]
        platform = Platform(cluster, remote, token, selector)
        running = stack.enter_context(ThreadPoolExecutor()).submit(platform.run)
        stack.callback(platform.stopping.set)
        try:
            desk.follow("docs/guides/gitops.md", timeout=400)
            controller.wait(lambda: platform.answers[-1] == {old})
        finally:
            platform.stopping.set()
            running.result()
        assert platform.last_sync.returncode == 0, platform.last_sync.stderr

    stages = [
        answers for answers, _ in itertools.groupby(itertools.dropwhile(lambda found: not found, platform.answers))
    ]
    assert stages == [{old}, {old, new}, {new}, {old, new}, {old}]
    assert platform.canaries == {new}
    assert len(list((desk.folder / "live").glob("*chat-template*"))) == 1
