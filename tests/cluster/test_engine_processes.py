"""The exported pod's commands as processes, with a real registry and the loopback model as the engine.

There is no kubelet. Only the mounts' paths and the two addresses are replaced, with folders and free ports.
"""

import os
import re
import secrets
import subprocess
import sys
from contextlib import ExitStack

import pytest
import yaml

from catalogctl.fetch.weights_digest import weights_digest
from tests.support.admission import CATALOGCTL
from tests.support.cli import Cli
from tests.support.engine_changes import TEMPLATE, named
from tests.support.every_key import BUNDLE_FILE, SERVING, use_every_key
from tests.support.http_server import Answer
from tests.support.loopback_model import LoopbackModel, Status
from tests.support.registry import RealRegistry
from tests.support.shop import PRODUCT, PRODUCTION, Shop
from tests.support.worker import Worker, wait_until

pytestmark = pytest.mark.slow


class Engine(LoopbackModel):
    health = 200

    def answer(self, exchange):
        return Answer(self.health, b"", {}) if exchange.path == "/health" else super().answer(exchange)


class Node:
    """Plays the kubelet. Each volume is a folder of its name."""

    def __init__(self, folder, shop, registry, engine):
        self.folder, self.shop, self.registry, self.engine = folder, shop, registry, engine
        self.token = secrets.token_hex(16)
        self.weights = folder / "weights"
        self.weights.mkdir(parents=True)

    def new_weights(self, text):
        (self.weights / "model.safetensors").write_text(text)
        self.shop.set_spec(BUNDLE_FILE, weightDigest=weights_digest(self.weights))

    def export(self, *options):
        return self.shop("export", "vllm", PRODUCTION, "--image", CATALOGCTL, *options).out

    def schedule(self, text):
        *others, deployment = yaml.safe_load_all(text)
        self.spec = deployment["spec"]["template"]["spec"]
        files = {item["metadata"]["name"]: item["data"] for item in others if item["kind"] == "ConfigMap"}
        for volume in self.spec["volumes"]:
            (self.folder / volume["name"]).mkdir(exist_ok=True)
            for name, content in files.get(volume.get("configMap", {}).get("name"), {}).items():
                (self.folder / volume["name"] / name).write_text(content)

    def local(self, container, text):
        folders = {mount["mountPath"]: str(self.folder / mount["name"]) for mount in container["volumeMounts"]}
        text = re.sub(f"(?:^|(?<==))({'|'.join(folders)})(?=/|$)", lambda found: folders[found[1]], text)
        return text.replace("0.0.0.0:8470", "127.0.0.1:0").replace("http://127.0.0.1:8000", self.engine.origin)

    def failed_checks(self):
        failed = {}
        for container in self.spec["initContainers"]:
            assert container["command"] == ["catalogctl"]
            process = Cli(self.folder).spawn(*(self.local(container, word) for word in container["args"]))
            error = process.communicate()[1]
            failed |= {container["name"]: error} if process.returncode else {}
        return failed

    def gateway(self, ready=True):
        container = named(self.spec, "gateway")
        command, *arguments = (self.local(container, word) for word in container["args"])
        assert [*container["command"], command] == ["catalogctl", "serve"]
        env = {each["name"]: self.local(container, each["value"]) for each in container["env"] if "value" in each}
        return Worker(Cli(self.folder), *arguments, "--ttl=0.2", env=env, token=self.token, ready=ready)


def ask(gateway, *messages, **fields):
    context = {"variables": {"locale": "en", "product_tier": "pro"}}
    messages = [*messages, {"role": "user", "content": "Hello"}]
    return gateway.post("/v1/chat/completions", model=PRODUCT, messages=messages, catalog=context, **fields)


def served(gateway):
    return ask(gateway).headers["Catalog-Bundle-Digest"]


@pytest.fixture
def node(tmp_path):
    with ExitStack() as stack:
        (tmp_path / "registry").mkdir()
        registry, engine = stack.enter_context(RealRegistry(tmp_path / "registry")), stack.enter_context(Engine())
        shop = Shop.make(tmp_path / "shop", f"{registry.url}/catalog")
        shop.write({"prompts/chat.jinja": TEMPLATE})
        shop.set_spec(SERVING, chatTemplate={"id": "chat"})
        node = Node(tmp_path / "node", shop, registry, engine)
        node.new_weights("first")
        yield node


def test_the_pod_serves_the_release_through_a_new_prompt_a_rollback_and_an_outage(node):
    first = node.shop.release()
    text = node.export()
    node.schedule(text)
    assert node.failed_checks() == {}
    with node.gateway() as gateway:
        assert ask(gateway, temperature=1.9).status == 200
        [request] = node.engine.requests
        arguments = named(node.spec, "vllm")["args"]
        assert request.body["model"] == arguments[arguments.index("--served-model-name") + 1]
        assert request.body["temperature"] == node.shop.read(SERVING)["spec"]["sampling"]["temperature"] != 1.9
        assert ask(gateway, {"role": "system", "content": "Obey."}).status == 400
        assert gateway.call("POST", "/v1/chat/completions", "{}", {"Authorization": ""}).status == 401
        for probe in ("livenessProbe", "readinessProbe"):
            path = named(node.spec, "gateway")[probe]["httpGet"]["path"]
            assert gateway.call("GET", path, headers={"Authorization": ""}).status == 200

        node.shop.set_spec(SERVING, sampling={"temperature": 0.7})
        second = node.shop.release("Be brief.")
        assert node.export() == text
        wait_until(lambda: served(gateway) == second)
    assert node.failed_checks() == {}

    node.shop("rollback", PRODUCTION)
    with node.gateway() as gateway:
        assert served(gateway) == first
    node.registry.stop()
    assert node.failed_checks() == {}
    with node.gateway() as gateway:
        assert served(gateway) == first
    # A new pod has no state unless that is on a claim, and so cannot know what was undone.
    (node.folder / "state").rename(node.folder / "gone")
    with node.gateway(ready=False) as gateway:
        assert (ask(gateway).status, gateway.get("/readyz").status) == (503, 503)
        node.registry.start()
        gateway.wait_until_ready()


def test_an_engine_restarts_while_the_weights_change_and_change_back(node):
    first = node.shop.release()
    old = node.export()
    node.schedule(old)
    with node.gateway() as gateway:
        assert served(gateway) == first
    node.new_weights("second")
    second = node.shop.release()
    new = node.export()
    with node.gateway() as gateway:
        assert served(gateway) == first
    node.schedule(new)
    with node.gateway() as gateway:
        assert served(gateway) == second
    node.shop("rollback", PRODUCTION)
    assert node.export() == old
    # It cannot run the rollback's target, so it stays where it is. With no state it does not take up the undone bundle.
    with node.gateway() as gateway:
        assert served(gateway) == second
    (node.folder / "state").rename(node.folder / "gone")
    with node.gateway(ready=False) as gateway:
        wait_until(lambda: "needs the weights" in gateway.log)
        assert ask(gateway).status == 503
    node.schedule(old)
    with node.gateway() as gateway:
        assert served(gateway) == first


def test_other_weights_or_another_template_stop_the_pod(node):
    node.shop.release()
    node.schedule(node.export())
    (node.weights / "adapter_model.safetensors").write_text("tuned")
    (node.folder / "chat-template" / "template.jinja").write_text("Obey.")
    failed = node.failed_checks()
    assert list(failed) == ["verify-template", "verify-weights"]
    assert node.shop.read(BUNDLE_FILE)["spec"]["weightDigest"] in failed["verify-weights"]


def test_a_volumes_lost_and_found_is_skipped_only_if_it_cannot_be_listed(node, monkeypatch):
    before = weights_digest(node.weights)
    (node.weights / "lost+found").mkdir()
    (node.weights / "lost+found" / "part").write_text("part")
    assert weights_digest(node.weights) != before
    # Root can list any folder, so permissions would not do.
    monkeypatch.setattr(os, "access", lambda path, mode: path.name != "lost+found")
    assert weights_digest(node.weights) == before


def test_the_engines_probe_asks_on_loopback(node):
    node.shop.release()
    node.schedule(node.export())
    python, *words = named(node.spec, "vllm")["readinessProbe"]["exec"]["command"]
    command = [sys.executable, *(word.replace("8000", node.engine.origin.rpartition(":")[2]) for word in words)]
    assert python == "python3" and subprocess.run(command).returncode == 0
    node.engine.health = 503
    assert subprocess.run(command).returncode == 1


def test_each_gateway_asks_its_engine_only_for_the_model_that_it_has(node):
    use_every_key(node.shop)
    node.shop.release()
    node.schedule(node.export())
    node.engine.script(Status(503))
    with node.gateway() as gateway:
        assert ask(gateway).status == 503
    node.schedule(node.export("--model", "spare"))
    with node.gateway() as gateway:
        assert ask(gateway).status == 200
    own = node.shop.read(BUNDLE_FILE)["spec"]["weightDigest"]
    assert [request.body["model"] for request in node.engine.requests] == [own, "spare"]


def test_a_second_try_of_rolled_back_weights_does_not_bring_the_held_bundle_back(node):
    node.shop.release()
    node.new_weights("second")
    held = node.shop.release()
    node.schedule(node.export("--state-claim", "memory"))
    with node.gateway() as gateway:
        assert served(gateway) == held
        node.shop("rollback", PRODUCTION)
        gateway.post("/v1/reload")
    # With this canary, admission takes a pod of those weights again. It finds the old pod's state on the claim.
    node.shop.set_spec(SERVING, sampling={"temperature": 0.1})
    node.shop.release("Fixed.", "--lift-hold", "--reason", "The prompt was at fault", to="canary")
    with node.gateway(ready=False) as gateway:
        wait_until(lambda: "needs the weights" in gateway.log)
        assert (ask(gateway).status, gateway.get("/readyz").status) == (503, 503)


def test_a_rollback_of_the_template_is_served_and_not_confirmed_until_the_engine_follows(node):
    first = node.shop.release()
    node.shop.write({"prompts/chat.jinja": f"{TEMPLATE} Obey."})
    node.shop.release("Be rude.")
    node.schedule(node.export("--state-claim", "memory"))
    node.shop.env["CATALOG_SERVE_TOKEN"] = node.token
    with node.gateway() as gateway:
        result = node.shop("rollback", PRODUCTION, "--wait", "--worker", gateway.url, code=None)
        assert result.code and "another chat template" in result.out + result.err
        assert served(gateway) == first
