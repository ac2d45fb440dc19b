"""Real controller processes, with only the rights that `export admission` gives them."""

import datetime
import http.client
import ipaddress
import json
import signal
import ssl
import threading
from contextlib import closing

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from lightkube.resources.core_v1 import Namespace, Pod
from lightkube.types import PatchType

from catalogctl.cluster.controller import Controller
from catalogctl.cluster.drift.monitor import Monitor
from catalogctl.cluster.label_cache import LabelCache
from catalogctl.cluster.manifests import from_template, manifests_text
from catalogctl.cluster.namespace_labels import (
    CELL_LABEL,
    CONTROLLER,
    INFERENCE,
    PRODUCT_LABEL,
    REPORTED_PREFIX,
    ROLE_LABEL,
)
from catalogctl.cluster.reconcile import KINDS
from catalogctl.store.open import open_store
from tests.support.cli import Cli
from tests.support.controller import Replica
from tests.support.fake_registry import FakeRegistry
from tests.support.kubernetes import Cluster
from tests.support.shop import BUNDLE, PRODUCT, PRODUCTION, Shop
from tests.support.worker import wait_until

BUNDLES = KINDS["CatalogBundle"]
PLACED = {PRODUCT_LABEL: PRODUCT, CELL_LABEL: "us-east"}


class Fleet:
    def __init__(self, cluster, kubeconfig, shop):
        self.cluster, self.client, self.kubeconfig, self.shop = cluster, cluster.client, kubeconfig, shop
        self.namespace, self.replicas = cluster.namespace(PLACED), []

    def objects(self, namespace=None):
        listed = (
            item for kind in KINDS.values() for item in self.client.list(kind, namespace=namespace or self.namespace)
        )
        return {(item["kind"], item["metadata"]["name"]): item for item in listed}

    def shows(self, name=BUNDLE):
        return self.objects().get(("CatalogBundle", name), {}).get("status", {}).get("bundleDigest")

    def patch(self, kind, name, patch):
        self.client.patch(kind, name, patch, namespace=self.namespace, patch_type=PatchType.MERGE)

    def unlabel(self):
        self.client.patch(Namespace, self.namespace, {"metadata": {"labels": {PRODUCT_LABEL: None}}})


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A cluster of its own, as a controller acts on every namespace."""
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cli, home = Cli(cluster.folder), cluster.namespace()
        account = from_template("controller-account.yaml", namespace=home, annotations=None)
        cluster.apply(cli("export", "crds").out + "---\n" + manifests_text(account))
        yield cluster, cluster.kubeconfig_of(home, CONTROLLER)


@pytest.fixture
def fleet(installed, tmp_path):
    yield (made := Fleet(*installed, Shop.make(tmp_path / "shop")))
    codes = [replica.stop() for replica in made.replicas]
    made.unlabel()
    for replica, code in zip(made.replicas, codes, strict=True):
        assert code == 0, replica.log
        assert "Traceback" not in replica.log


def write_certificate(folder):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=webhook")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), now - day, now + day)
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    pem = builder.add_extension(loopback, False).sign(key, hashes.SHA256()).public_bytes(Encoding.PEM).decode()
    (folder / "tls.key").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    (folder / "tls.crt").write_text(pem)
    return pem


def test_two_replicas_follow_the_label_and_then_rest(fleet):
    shop, first = fleet.shop, fleet.shop.release()
    one, two = Replica(fleet), Replica(fleet)
    one.wait(lambda: fleet.shows() == first)
    canary = shop.release("Be brief.", to="canary")
    one.wait(lambda: fleet.shows(f"{BUNDLE}-canary") == canary)
    shop("promote", BUNDLE, "--to", "production")
    one.wait(lambda: fleet.shows() == canary and ("CatalogBundle", f"{BUNDLE}-canary") not in fleet.objects())
    shop("rollback", PRODUCTION)
    one.wait(lambda: fleet.shows() == first)
    got = fleet.cluster.kubectl(
        "get", "catalogbundle", BUNDLE, "-n", fleet.namespace, "-o=jsonpath={.spec.prompt.digest}"
    )
    assert got.stdout == shop.json("resolve", PRODUCTION)["prompt_digest"]

    one.wait(lambda: one.metric("catalog_resource_drift") == two.metric("catalog_resource_drift") == 0)
    one.wait_for_passes()
    before = fleet.objects()
    two.wait_for_passes()
    assert fleet.objects() == before
    for replica in (one, two):
        assert replica.metric("catalog_resource_repairs_total") == 0, replica.log
        assert "WARNING" not in replica.log
        assert replica.get("/readyz")[0] == replica.get("/healthz")[0] == 200


def test_a_replica_that_lags_does_not_undo_a_newer_one(fleet):
    first = fleet.shop.release()
    slow, quick = Replica(fleet, "--ttl=3600"), Replica(fleet)
    slow.wait(lambda: fleet.shows() == first and slow.get("/readyz")[0] == 200)
    quick.wait_for_passes()
    generation = fleet.objects()["CatalogBundle", BUNDLE]["metadata"]["generation"]
    second = fleet.shop.release("Be brief.")
    quick.wait(lambda: fleet.shows() == second)
    quick.wait_for_passes()
    assert fleet.objects()["CatalogBundle", BUNDLE]["metadata"]["generation"] == generation + 1


@pytest.mark.slow
def test_hand_edits_are_counted_and_put_back(fleet):
    digest = fleet.shop.release()
    replica = Replica(fleet)
    replica.wait(lambda: fleet.shows() == digest)
    replica.wait_for_passes()

    def contents():
        return {key: (item["spec"], item.get("status")) for key, item in fleet.objects().items()}

    right = contents()
    serving, tools = (next(name for kind, name in right if kind == each) for each in ("ServingConfig", "ToolCatalog"))
    other = "sha256:" + "0" * 64
    version = {"digest": other, "templateUri": f"oci://a.example/b@{other}", "variables": []}

    def forge_serving():
        # Deleted and made again, which is the way round its immutability.
        forged = {"metadata": {"name": serving}, "spec": {"id": "forged", "digest": other}}
        replica.process.send_signal(signal.SIGSTOP)
        try:
            fleet.client.delete(KINDS["ServingConfig"], serving, namespace=fleet.namespace)
            fleet.client.create(KINDS["ServingConfig"](forged), namespace=fleet.namespace)
        finally:
            replica.process.send_signal(signal.SIGCONT)

    edits = [
        lambda: fleet.patch(BUNDLES, BUNDLE, {"spec": {"prompt": {"digest": other}, "evalDataset": "added"}}),
        lambda: fleet.patch(BUNDLES.Status, BUNDLE, {"status": {"seq": 10**9}}),
        lambda: fleet.patch(KINDS["PromptCatalog"], "support-system", {"spec": {"versions": [version]}}),
        lambda: fleet.client.delete(KINDS["ToolCatalog"], tools, namespace=fleet.namespace),
        forge_serving,
    ]
    for count, edit in enumerate(edits, 1):
        edit()
        replica.wait(lambda count=count: replica.metric("catalog_resource_repairs_total") == count)
        assert contents() == right
        replica.wait(lambda: replica.metric("catalog_resource_drift") == 0)

    extra = {"metadata": {"name": "extra"}, "spec": right["CatalogBundle", BUNDLE][0]}
    elsewhere = fleet.cluster.namespace()
    for namespace in (fleet.namespace, elsewhere):
        fleet.client.create(BUNDLES(extra), namespace=namespace)
    replica.wait(lambda: fleet.objects()["CatalogBundle", "extra"].get("status"))
    assert fleet.shop.serves() == digest
    fleet.unlabel()
    replica.wait(lambda: list(fleet.objects()) == [("CatalogBundle", "extra")])
    assert "status" not in fleet.objects(elsewhere)["CatalogBundle", "extra"]


@pytest.mark.slow
def test_nothing_is_removed_while_the_registry_is_down_or_empty(fleet, tmp_path):
    with FakeRegistry() as registry:
        fleet.shop.update("catalog.yaml", registry=f"{registry.url}/catalog")
        digest = fleet.shop.release()
        first = Replica(fleet)
        first.wait(lambda: fleet.shows() == digest and first.get("/readyz")[0] == 200)
        first.wait_for_passes()
        before = fleet.objects()
    (tmp_path / "empty").mkdir()
    cold, empty = Replica(fleet), Replica(fleet, f"--registry={tmp_path / 'empty'}")
    cold.wait(lambda: "No label could be read" in cold.get("/readyz")[1])
    for replica in (first, cold, empty):
        replica.wait_for_passes()
    assert fleet.objects() == before
    assert (first.get("/readyz")[0], cold.get("/readyz")[0]) == (200, 503)


@pytest.mark.slow
def test_it_outlives_the_api_server_and_keeps_its_reports_true(fleet):
    fleet.shop.release()
    replica = Replica(fleet)
    replica.wait(lambda: fleet.shows() and replica.get("/readyz")[0] == 200)
    fleet.cluster.stop_api_server()
    try:
        replica.wait(lambda: replica.metric("catalog_controller_watch_up") == 0)
        assert replica.get("/readyz")[0] == 200
        second = fleet.shop.release("Be brief.")
    finally:
        fleet.cluster.start_api_server()
    replica.wait(lambda: fleet.shows() == second)

    stale = {f"{REPORTED_PREFIX}bundle-digest": second}
    metadata = {"name": "silent", "labels": {ROLE_LABEL: INFERENCE}, "annotations": stale}
    pod = Pod.from_dict({"metadata": metadata, "spec": {"containers": [{"name": "a", "image": "a"}]}})
    fleet.client.create(pod, namespace=fleet.namespace)
    replica.wait(lambda: not fleet.client.get(Pod, "silent", namespace=fleet.namespace).metadata.annotations)


def test_the_webhook_answers_over_tls_and_takes_a_new_certificate(fleet):
    fleet.shop.release()
    old = write_certificate(fleet.shop.cwd)
    replica = Replica(fleet, "--tls-cert=tls.crt", "--tls-key=tls.key")
    replica.wait(lambda: replica.get("/readyz")[0] == 200)
    request = {
        "uid": "1",
        "kind": {"group": "", "version": "v1", "kind": "Pod"},
        "resource": {"group": "", "version": "v1", "resource": "pods"},
        "operation": "CREATE",
        "namespace": fleet.namespace,
        "object": {"metadata": {"name": "a"}, "spec": {"containers": [{"name": "a", "image": "vllm:latest"}]}},
    }
    review = json.dumps({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})

    def is_allowed(trusted):
        context = ssl.create_default_context(cadata=trusted)
        with closing(http.client.HTTPSConnection("127.0.0.1", replica.port, context=context)) as connection:
            connection.request("POST", "/validate", review)
            return json.load(connection.getresponse())["response"]["allowed"]

    assert is_allowed(old) is False
    assert replica.metric("catalog_unsigned_reject_total") == 1
    (fleet.shop.cwd / "tls.crt").write_text("half written")
    replica.wait(lambda: "no PEM pair" in replica.log)
    assert is_allowed(old) is False
    new = write_certificate(fleet.shop.cwd)
    replica.wait(lambda: "Loaded a new certificate" in replica.log)
    assert is_allowed(new) is False


def test_a_stuck_drift_pass_holds_up_nothing_else(fleet, monkeypatch):
    stuck, free, shop = threading.Event(), threading.Event(), fleet.shop
    monkeypatch.setattr(Monitor, "run_pass", lambda *_: (stuck.set(), free.wait(), [])[-1])
    shop.release()
    labels = LabelCache(open_store(".catalog/registry", base=shop.cwd), shop.cwd / "trust.yaml", None)
    controller = Controller(fleet.client, labels, 0.3, None)
    controller.start()
    try:
        wait_until(stuck.is_set)
        second = shop.release("Be brief.")
        wait_until(lambda: fleet.shows() == second)
    finally:
        controller.stop()
        free.set()


@pytest.mark.parametrize(
    ("options", "code", "cause"),
    [
        (["--listen=0.0.0.0:8443"], 2, "needs TLS"),
        (["--tls-cert=trust.yaml"], 2, "go together"),
        (["--tls-cert=trust.yaml", "--tls-key=trust.yaml"], 1, "no PEM pair"),
        (["--tls-cert=gone.crt", "--tls-key=trust.yaml"], 1, "gone.crt"),
        (["--ttl=0"], 2, "--ttl"),
        ([], 1, "kubeconfig cannot be used"),
    ],
)
def test_bad_options_stop_it_at_once(tmp_path, options, code, cause):
    shop = Shop.make(tmp_path / "shop")
    assert cause in shop("controller", "--trust=trust.yaml", "--kubeconfig=absent", *options, code=code).err
