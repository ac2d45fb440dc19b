"""The exports, applied together as the docs say, with a real controller and a real worker."""

import json
import secrets
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import yaml

from catalogctl.cluster.admission.namespace_rules import GATEWAY_IMAGES
from catalogctl.cluster.images import OTHER_IMAGES
from catalogctl.cluster.namespace_labels import (
    CELL_LABEL,
    CLASS_LABEL,
    CONTROLLER,
    CONTROLLER_NAMESPACE,
    PRODUCT_LABEL,
    STATUS_PORT,
)
from tests.support.admission import IN_A_POD, RULES, certificate_files
from tests.support.controller import Replica
from tests.support.kubernetes import Cluster
from tests.support.shop import BUNDLE, PRODUCT, PRODUCTION, Shop
from tests.support.worker import Worker, wait_until

pytestmark = pytest.mark.slow

NAMESPACE = "serve-support"
READY = {"status": {"podIP": "127.0.0.1", "conditions": [{"type": "Ready", "status": "True"}]}}


def test_the_exports_fit_each_other(tmp_path):
    follow_the_docs(Shop.make(tmp_path / "shop"), tmp_path)


def follow_the_docs(shop, folder):
    digest, token = shop.release(), secrets.token_hex(16)
    shop.env["CATALOG_SERVE_TOKEN"] = token
    (folder / "token").write_text(token)
    certificate, key = certificate_files(folder)
    with ExitStack() as stack:
        cluster = stack.enter_context(Cluster(folder))

        def kubectl(*arguments, **options):
            return cluster.kubectl("-n", NAMESPACE, *arguments, **options)

        def create(name, pod, *options):
            pod = pod | {"apiVersion": "v1", "kind": "Pod", "metadata": pod["metadata"] | {"name": name}}
            return kubectl("create", *options, "-f", "-", input=json.dumps(pod), check=False).stderr

        cluster.apply(shop("export", "crds").out)
        exports = [("admission",), ("rbac",), ("network-policy",), ("resources",), ("vllm", PRODUCTION, *IN_A_POD)]
        admission, *others, engine = (shop("export", *words).out for words in exports)
        names = cluster.apply("---\n".join([admission, *others]), check=True).stdout.split()
        assert len(names) == len(set(names))
        assert [name for name in names if name.startswith("clusterrole.") and "controller" in name] == [
            f"clusterrole.rbac.authorization.k8s.io/{CONTROLLER}"
        ]

        cluster.namespace({PRODUCT_LABEL: PRODUCT, CELL_LABEL: "us-east"}, NAMESPACE)
        rules = RULES | {OTHER_IMAGES: "gateway,runner"}
        kubectl("annotate", "namespace", NAMESPACE, *map("=".join, rules.items()))
        fleet = SimpleNamespace(
            shop=shop, replicas=[], kubeconfig=cluster.kubeconfig_of(CONTROLLER_NAMESPACE, CONTROLLER)
        )
        stack.callback(lambda: [replica.stop() for replica in fleet.replicas])
        controller = Replica(
            fleet, "--tls-cert", certificate, "--tls-key", key, "--worker-token-file", folder / "token"
        )
        worker = stack.enter_context(Worker(shop, "--preload", f"{PRODUCT}/us-east", token=token))
        url = f"https://127.0.0.1:{controller.port}"
        cluster.apply(shop("export", "admission", "--url", url, "--ca-bundle", certificate).out)

        shown = ("get", "catalogbundle", BUNDLE, "-o", "jsonpath={.spec.prompt.digest}")
        prompt = worker.get("/v1/status").json["cells"][0]["prompt_digest"]
        controller.wait(lambda: kubectl(*shown, check=False).stdout == prompt)

        def running(image, **metadata):
            return {"metadata": metadata, "spec": {"containers": [{"name": "main", "image": image}]}}

        controller.wait(lambda: "[unpinned]" in create("other", running("other"), "--dry-run=server"))
        kubectl("apply", "--validate=strict", "-f", "-", input=engine)
        template = list(yaml.safe_load_all(engine))[-1]["spec"]["template"]
        # This worker stands in for the gateway in the engine's pod.
        template["metadata"]["annotations"][STATUS_PORT] = str(worker.port)
        pods = {
            "engine": template,
            "runner": running("runner", labels={CLASS_LABEL: "payments-proxy-only"}),
            "gateway": running("gateway", annotations={STATUS_PORT: str(worker.port)}),
        }
        for name, pod in pods.items():
            assert create(name, pod) == ""
            kubectl("patch", "pod", name, "--subresource=status", "--type=merge", "-p", json.dumps(READY))
        [cell] = shop.json("drift", f"{PRODUCT}/us-east:production", "--kubeconfig", cluster.kubeconfig)["cells"]
        assert [(each["name"], each["state"]) for each in cell["workers"]] == [
            (f"{NAMESPACE}/{name}", "converged") for name in ("engine", "gateway")
        ]
        controller.wait(lambda: digest in kubectl("get", "pod", "gateway", "-o", "json").stdout)
        assert [controller.metric(f"catalog_workers_{name}") for name in ("expected", "silent")] == [2, 0]

        # A pod that was let in earlier is drift once the namespace no longer allows what it has.
        kubectl("annotate", "namespace", NAMESPACE, "--overwrite", f"{GATEWAY_IMAGES}=gateway")
        controller.wait(lambda: controller.metric("catalog_digest_drift") == 1)
        kubectl("annotate", "namespace", NAMESPACE, "--overwrite", f"{GATEWAY_IMAGES}={RULES[GATEWAY_IMAGES]}")
        controller.wait(lambda: controller.metric("catalog_digest_drift") == 0)

        # The gateway follows a move to other weights, and the engine's pod is left behind.
        source = shop.cwd / "bundles" / f"{BUNDLE}.yaml"
        weights = yaml.safe_load(source.read_text())["spec"]["weightDigest"]
        source.write_text(source.read_text().replace(weights, "sha256:" + "7" * 64))
        newer = shop.release()
        controller.wait(lambda: newer in kubectl("get", "pod", "gateway", "-o", "json").stdout)
        [cell] = shop.json("drift", PRODUCTION, "--kubeconfig", cluster.kubeconfig, code=1)["cells"]
        assert [each["why"] for each in cell["workers"]] == ["other-engine", None, "no-engine"]
        controller.wait(lambda: controller.metric("catalog_digest_drift") == 2)
        [product] = shop.json("status", "--kubeconfig", cluster.kubeconfig)["products"]
        assert product["next"]["kind"] == "restart"

        shop.update("trust.yaml", revoked=[digest, newer])
        wait_until(lambda: "[unverified]" in create("again", pods["engine"], "--dry-run=server"))
        shop("drift", "--kubeconfig", cluster.kubeconfig, code=1)
