"""The pages on clusters, registries and notifications work as written."""

import json
import os
import secrets
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from lightkube.resources.apps_v1 import Deployment
from lightkube.resources.core_v1 import ConfigMap, Pod
from lightkube.types import PatchType

from catalogctl.cluster.namespace_labels import CONTROLLER, CONTROLLER_NAMESPACE, STATUS_PORT
from tests.docs.scenes import REGISTRY
from tests.support.admission import certificate_files, digest
from tests.support.controller import Replica
from tests.support.http_server import Answer, LoopbackServer
from tests.support.kubernetes import Cluster
from tests.support.shop import PRODUCT, Shop
from tests.support.tools import tool
from tests.support.two_clusters import merged_kubeconfig
from tests.support.worker import Worker, wait_until

pytestmark = pytest.mark.slow

NAMESPACE = "serve-support"


class Receiver(LoopbackServer):
    def answer(self, exchange):
        return Answer(204)


def put_on_path(desk, *programs):
    desk.env["PATH"] = os.pathsep.join([*(str(tool(name).parent) for name in programs), desk.env["PATH"]])


def test_doctor(desk, registry_location):
    desk.values[REGISTRY] = registry_location
    desk.follow("docs/guides/doctor.md")


def test_registries(desk, registry_location):
    desk.values[REGISTRY] = registry_location
    desk.follow("docs/reference/registries.md")


def test_formats(desk):
    put_on_path(desk, "oras", "jq")
    desk.follow("docs/internals/formats.md")


def test_rounds(desk):
    put_on_path(desk, "oras")
    desk.follow("docs/internals/rounds.md")


def test_notifications(desk):
    with Receiver() as receiver:
        desk.values["https://events.example.com"] = receiver.url
        desk.follow("docs/guides/notifications.md")
    (request,) = receiver.log
    assert json.loads(request.body)["data"]["move"]["record"]["action"] == "rollback"
    assert request.headers["webhook-signature"].startswith("v1,")


def released_shop(desk, folder, registry):
    """Puts the example shop on the desk, with a published policy and a bundle in production."""
    shop = Shop.make(folder, registry)
    shop.update("trust.yaml", admins={"signers": ["security-lead"], "threshold": 1})
    shop("policy", "publish", "--key", "keys/security-lead.key")
    shop.release()
    shop.write({"token": secrets.token_hex(16), "openai.key": "unused"})
    shutil.copytree(shop.cwd, desk.folder, dirs_exist_ok=True)
    desk.values[REGISTRY] = registry
    desk.env |= shop.env | {"IMAGE": f"registry.example/catalogctl@{digest('image')}"}
    return shop


def start_controller_once_deployed(cluster, shop, stack):
    """Does the kubelet's job. The controller has only the policy and the rights that the page gave it."""
    certificate, key = certificate_files(cluster.folder)
    wait_until(lambda: list(cluster.client.list(Deployment, namespace=CONTROLLER_NAMESPACE)), 90)
    home = SimpleNamespace(shop=shop, replicas=[], kubeconfig=cluster.kubeconfig_of(CONTROLLER_NAMESPACE, CONTROLLER))
    (policy,) = cluster.client.get(ConfigMap, f"{CONTROLLER}-trust", namespace=CONTROLLER_NAMESPACE).data.values()
    shop.write({"mounted.yaml": policy})
    tls = ("--tls-cert", certificate, "--tls-key", key)
    controller = Replica(home, *tls, "--trust=mounted.yaml", "--worker-token-file=token")
    stack.callback(controller.stop)
    return controller, certificate


def start_worker_pod(cluster, shop, stack):
    worker = stack.enter_context(Worker(shop, f"--preload={PRODUCT}/us-east", token=(shop.cwd / "token").read_text()))
    metadata = {"name": "app-0", "namespace": NAMESPACE, "annotations": {STATUS_PORT: str(worker.port)}}
    spec = {"containers": [{"name": "app", "image": "registry.example/support-app"}]}
    cluster.client.create(Pod.from_dict({"metadata": metadata, "spec": spec}))
    status = {"status": {"podIP": "127.0.0.1", "conditions": [{"type": "Ready", "status": "True"}]}}
    cluster.client.patch(Pod.Status, "app-0", status, namespace=NAMESPACE, patch_type=PatchType.MERGE)


def test_the_pages_that_need_a_cluster(desk, tmp_path, registry_location):
    """They are one test so that they share one API server, and each page starts where the Kubernetes guide ends."""
    put_on_path(desk, "kubectl", "helm", "jq")
    shop = released_shop(desk, tmp_path / "shop", registry_location)
    with Cluster(tmp_path) as cluster:
        contexts = dict.fromkeys(("prod-1", "prod-2"), cluster.kubeconfig)
        desk.env["KUBECONFIG"] = str(merged_kubeconfig(tmp_path / "kubeconfig", contexts))
        with ExitStack() as stack:
            with ThreadPoolExecutor() as pool:
                starting = pool.submit(start_controller_once_deployed, cluster, shop, stack)
                desk.follow("docs/guides/kubernetes.md")
            controller, certificate = starting.result()

            # There is no Service network, so the webhook moves to loopback before the first pod is made.
            cluster.kubectl("delete", "validatingwebhookconfigurations", "--all")
            url = f"https://127.0.0.1:{controller.port}"
            cluster.apply(shop("export", "admission", "--url", url, "--ca-bundle", certificate).out)
            cluster.kubectl("-n", NAMESPACE, "create", "serviceaccount", "default")
            start_worker_pod(cluster, shop, stack)

            desk.follow("docs/reference/controller.md")
            desk.follow("docs/guides/clusters.md")
            desk.follow("docs/reference/exports.md")
            desk.follow("docs/reference/admission.md")

        # The chart is another way to install the same objects.
        desk.run("kubectl delete -f crds.yaml")
        kinds = "deploy,svc,pdb,cm,sa,clusterrole,clusterrolebinding,validatingwebhookconfiguration"
        kinds += ",validatingadmissionpolicy,validatingadmissionpolicybinding"
        cluster.kubectl("-n", CONTROLLER_NAMESPACE, "delete", kinds, "-l", "app.kubernetes.io/managed-by=catalogctl")
        desk.follow("docs/guides/helm.md")
