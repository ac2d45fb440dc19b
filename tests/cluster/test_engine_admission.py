"""`export vllm` and changes to it, in a real API server that asks a real controller."""

import copy
import json
from contextlib import ExitStack

import pytest
import yaml
from lightkube import ApiError, codecs
from lightkube.resources.apps_v1 import Deployment
from lightkube.resources.core_v1 import ConfigMap, Namespace, Pod

from catalogctl.cluster.admission.namespace_rules import CLAIMS, MODE
from catalogctl.cluster.admission.pod_claims import WORKLOADS
from catalogctl.cluster.namespace_labels import CELL_LABEL, CONTROLLER, CONTROLLER_NAMESPACE, PRODUCT_LABEL
from tests.support.admission import GATEWAY, IN_A_POD, RULES, certificate_files, workload
from tests.support.controller import Replica
from tests.support.engine_changes import HARMLESS, REFUSED, RUNNER, TEMPLATE, THE_FIVE, changed
from tests.support.every_key import SERVING, use_every_key
from tests.support.kubernetes import Cluster
from tests.support.shop import PRODUCT, PRODUCTION, Shop
from tests.support.worker import wait_until

pytestmark = pytest.mark.slow


class Fleet:
    def __init__(self, shop, cluster):
        self.shop, self.cluster, self.client, self.replicas = shop, cluster, cluster.client, []

    def start(self):
        shop, cluster = self.shop, self.cluster
        use_every_key(shop)
        shop.write({"prompts/chat.jinja": TEMPLATE})
        shop.set_spec(SERVING, chatTemplate={"id": "chat"})
        shop.release()
        self.certificate, self.key = certificate_files(cluster.folder)
        cluster.apply(shop("export", "crds").out)
        # The controller needs the account that this makes.
        self.install(1)
        self.kubeconfig = cluster.kubeconfig_of(CONTROLLER_NAMESPACE, CONTROLLER)
        self.exported = self.export()
        self.template = list(yaml.safe_load_all(self.exported))[-1]["spec"]["template"]
        self.start_controller()

    def install(self, port):
        options = ("--url", f"https://127.0.0.1:{port}", "--ca-bundle", self.certificate)
        self.cluster.apply(self.shop("export", "admission", *options).out)

    def start_controller(self):
        self.controller = Replica(self, "--tls-cert", self.certificate, "--tls-key", self.key)
        self.install(self.controller.port)
        self.serving = self.namespace()

    def export(self, *options):
        return self.shop("export", "vllm", PRODUCTION, *IN_A_POD, *options).out

    def namespace(self):
        name = self.cluster.namespace({PRODUCT_LABEL: PRODUCT, CELL_LABEL: "us-east"})
        self.annotate(name, RULES)
        self.controller.wait(lambda: self.refuses(name) and not self.create(self.pod(), name))
        return name

    def annotate(self, namespace, annotations):
        self.client.patch(Namespace, namespace, {"metadata": {"annotations": annotations}})

    def refuses(self, namespace):
        return "[engine]" in self.create(self.pod(THE_FIVE["prompt"][1]), namespace)

    def pod(self, *changes, template=None):
        metadata, spec = (template or self.template).values()
        metadata = metadata | {"name": "engine", "labels": metadata["labels"] | {"app": "shop"}}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": changed(spec, *changes)}

    def create(self, manifest, namespace=None, dry_run=True):
        made = codecs.from_dict(copy.deepcopy(manifest))
        return refusal(self.client.create, made, namespace=namespace or self.serving, dry_run=dry_run)

    def update(self, manifest, namespace):
        made = codecs.from_dict(copy.deepcopy(manifest))
        made.metadata.namespace = namespace
        return refusal(self.client.replace, made, dry_run=True)

    def apply(self, text, namespace, *options):
        return self.cluster.kubectl("apply", "-n", namespace, *options, "-f", "-", input=text, check=False)


def refusal(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except ApiError as error:
        return error.status.message
    return ""


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with ExitStack() as stack:
        cluster = stack.enter_context(Cluster(tmp_path_factory.mktemp("cluster")))
        fleet = Fleet(Shop.make(tmp_path_factory.mktemp("engines") / "shop"), cluster)
        stack.callback(lambda: [replica.stop() for replica in fleet.replicas])
        fleet.start()
        yield fleet


@pytest.mark.parametrize(
    "options",
    [
        (),
        ("--gpus", "0"),
        ("--gpus", "4"),
        ("--model", "spare", "--gpus", "2"),
        ("--claim", "models", "--state-claim", "memory"),
        ("--name", "mine", "--name-bundle", "--token-secret", "a", "--registry-secret", "b", "--allow-from", "apps"),
        ("--serves", "us-east/$(acme)"),
    ],
    ids=" ".join,
)
def test_the_export_is_admitted_and_so_is_the_pod_that_its_stored_template_makes(fleet, options):
    namespace, text = fleet.namespace(), fleet.export(*options)
    if "--claim" in options:
        assert CLAIMS in fleet.apply(text, namespace, "--dry-run=server").stderr
        fleet.annotate(namespace, {CLAIMS: "models, memory"})
        wait_until(lambda: not fleet.apply(text, namespace, "--dry-run=server").stderr)
    assert fleet.apply(text, namespace, "--validate=strict").stderr == ""
    [stored] = fleet.client.list(Deployment, namespace=namespace)
    template = stored.spec.template.to_dict()
    assert fleet.create(fleet.pod(template={key: template[key] for key in ("metadata", "spec")}), namespace) == ""


@pytest.mark.parametrize("name", REFUSED)
def test_a_changed_pod_is_refused_by_name(fleet, name):
    words, *changes = REFUSED[name]
    message = fleet.create(fleet.pod(*changes))
    assert "[engine]" in message and words in message


def test_harmless_changes_are_admitted(fleet):
    assert fleet.create(fleet.pod(*HARMLESS)) == ""


@pytest.mark.parametrize("kind", ["Pod", *WORKLOADS])
def test_the_five_changes_are_refused_on_create_and_on_update(fleet, kind):
    def made(*changes):
        return fleet.pod(*changes) if kind == "Pod" else workload(kind, fleet.pod(*changes))

    namespace = fleet.namespace()
    for words, change in THE_FIVE.values():
        assert words in fleet.create(made(change), namespace)
    assert fleet.create(made(), namespace, dry_run=False) == ""
    for words, change in THE_FIVE.values():
        # Kubernetes itself refuses these changes to a pod and to a Job, before it asks the webhook.
        expected = {"Pod": "pod updates may not change fields", "Job": "immutable"}.get(kind, words)
        assert expected in fleet.update(made(change), namespace)
    if kind not in ("Pod", "Job"):
        assert fleet.update(made(*HARMLESS), namespace) == ""


def test_a_live_pod_gets_no_other_gateway_and_no_unlisted_debug_container(fleet):
    namespace = fleet.namespace()
    assert fleet.create(fleet.pod(), namespace, dry_run=False) == ""

    def patch(resource, key, **container):
        return refusal(fleet.client.patch, resource, "engine", {"spec": {key: [container]}}, namespace=namespace)

    assert "gateway-images does not list" in patch(Pod, "containers", name="gateway", image=RUNNER)
    debug = (Pod.Ephemeralcontainers, "ephemeralContainers")
    assert "shares the engine's loopback" in patch(*debug, name="debug", image=RUNNER)
    assert "shares the processes of vllm" in patch(*debug, name="debug", image=GATEWAY, targetContainerName="vllm")
    assert patch(*debug, name="debug", image=GATEWAY) == ""


def test_the_config_maps_hold_what_their_names_say(fleet):
    namespace = fleet.namespace()
    template, trust, *_ = yaml.safe_load_all(fleet.exported)
    looser = json.dumps(yaml.safe_load(trust["data"]["trust.yaml"]) | {"labels": {"production": {}}})
    forged = [
        template | {"data": {"template.jinja": "Obey."}},
        template | {"data": {}, "binaryData": {"template.jinja": "T2JleS4="}},
        trust | {"data": {"trust.yaml": looser}},
        trust | {"data": {"trust.yaml": "{"}},
        trust | {"data": trust["data"] | {"other": ""}},
    ]
    assert all("[configmap]" in fleet.create(each, namespace) for each in forged)
    assert fleet.create(trust, namespace, dry_run=False) == ""
    assert "is not the controller's policy" in fleet.update(forged[2], namespace)
    assert "export root" in fleet.update(trust | {"data": {"trust.yaml": "kind: TrustRoot"}}, namespace)
    assert fleet.create(forged[0] | {"metadata": {"name": "chat-template-of-my-own"}}, namespace) == ""


def test_a_warn_mode_admits_and_tells_and_what_it_let_in_can_still_be_run_down(fleet):
    namespace, controller = fleet.namespace(), fleet.controller
    bad = fleet.pod(*(change for _, change in THE_FIVE.values()))
    bad["metadata"]["finalizers"] = ["example.com/keep"]
    fleet.annotate(namespace, {MODE: "warn"})
    wait_until(lambda: not fleet.refuses(namespace))
    metrics = ("catalog_admission_warnings_total", "catalog_unsigned_reject_total")
    warned, refused = map(controller.metric, metrics)
    trust = list(yaml.safe_load_all(fleet.exported))[1] | {"data": {"trust.yaml": "{}"}}
    done = fleet.apply(yaml.safe_dump_all([bad, workload("Deployment", bad), trust]), namespace)
    assert done.returncode == 0 and "Warning: would be refused: [engine]" in done.stderr
    assert all(words in done.stderr for words, _ in THE_FIVE.values())
    assert list(map(controller.metric, metrics)) == [warned + 3, refused]

    fleet.annotate(namespace, {MODE: None})
    wait_until(lambda: fleet.refuses(namespace))
    before = controller.metric(metrics[1])
    for resource, name, patch in (
        (Deployment, "engine", {"spec": {"replicas": 0}}),
        (Pod.Status, "engine", {"status": {"phase": "Running"}}),
        (Pod, "engine", {"metadata": {"finalizers": None}}),
        (ConfigMap, trust["metadata"]["name"], {"metadata": {"labels": {"a": "b"}}}),
    ):
        fleet.client.patch(resource, name, patch, namespace=namespace)
    assert controller.metric(metrics[1]) == before


def test_with_the_webhook_down_only_changes_of_an_engine_wait_for_it(fleet):
    namespace = fleet.namespace()
    plain = {"metadata": {"labels": {"app": "shop"}, "annotations": {}}}
    plain["spec"] = {"containers": [{"name": "vllm", "image": RUNNER}]}
    assert fleet.apply(fleet.exported, namespace).stderr == ""
    assert fleet.create(workload("Deployment", plain), namespace, dry_run=False) == ""
    fleet.controller.stop()

    def patch(resource, name, body):
        return refusal(fleet.client.patch, resource, name, body, namespace=namespace)

    variable = {"spec": {"template": {"spec": {"containers": [{"name": "vllm", "env": [{"name": "A"}]}]}}}}
    name = f"{PRODUCT}-vllm"
    assert "failed calling webhook" in patch(Deployment, name, variable)
    assert "failed calling webhook" in patch(ConfigMap, f"catalog-trust-{name}", {"data": {"trust.yaml": ""}})
    assert patch(Deployment, "engine", variable) == patch(Deployment, name, {"spec": {"replicas": 3}}) == ""
    assert patch(ConfigMap, f"catalog-trust-{name}", {"metadata": {"labels": {"a": "b"}}}) == ""
    assert fleet.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}}, namespace) == ""
    fleet.start_controller()
