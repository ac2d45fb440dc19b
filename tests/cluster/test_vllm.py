import json
import shlex

import pytest
import yaml

from catalogctl.cluster.placement import BUNDLE_DIGEST, ROLE_LABEL, STATUS_PORT, WEIGHT_DIGEST
from tests.support.shop import BUNDLE, PRODUCTION

SERVING, BUNDLE_FILE = "serving/support-serve-default.yaml", f"bundles/{BUNDLE}.yaml"
ENGINE = {"toolCallParser": "hermes", "maxModelLen": 8192, "quantization": "fp8", "dtype": "bfloat16"}
TEMPLATE = "{% for m in messages %}$(HOME) 'é' {{ m.content }}\n{% endfor %}{{ add_generation_prompt }}"


def serve(shop, **keys):
    shop.update(SERVING, spec=shop.read(SERVING)["spec"] | keys)


@pytest.fixture
def vllm_shop(shop):
    (shop.cwd / "prompts" / "chat.jinja").write_text(TEMPLATE)
    serve(shop, engine=ENGINE, chatTemplate={"id": "chat"})
    return shop


def template(shop, *options):
    return list(yaml.safe_load_all(shop("export", "vllm", BUNDLE, *options).out))[-1]["spec"]["template"]


def test_the_engine_serves_what_requests_ask_for(vllm_shop):
    variables = ("--var", "locale=en", "--var", "product_tier=pro")
    model = vllm_shop.json("render", BUNDLE, *variables, "--provider", "vllm")["request"]["model"]
    pod, spec = template(vllm_shop), vllm_shop.read(BUNDLE_FILE)["spec"]
    (container,) = pod["spec"]["containers"]
    assert " ".join(container["args"]) == (
        f"/weights --served-model-name {model} --generation-config vllm --enable-auto-tool-choice "
        "--tool-call-parser hermes --max-model-len 8192 --quantization fp8 --dtype bfloat16 --port 8000 "
        "--chat-template /chat-template/template.jinja"
    )
    assert container["image"] == spec["servingImage"]
    assert pod["metadata"]["annotations"] == {WEIGHT_DIGEST: spec["weightDigest"], STATUS_PORT: "none"}
    assert pod["metadata"]["labels"][ROLE_LABEL] == "inference"


def test_only_what_needs_a_restart_changes_the_output(vllm_shop):
    before, pod = vllm_shop("export", "vllm", BUNDLE).out, template(vllm_shop)
    serve(vllm_shop, sampling={"temperature": 0.7}, toolChoice="none")
    digest = vllm_shop.release("Be brief.")
    assert vllm_shop("export", "vllm", BUNDLE).out == vllm_shop("export", "vllm", PRODUCTION).out == before
    assert template(vllm_shop, "--name-bundle")["metadata"]["annotations"][BUNDLE_DIGEST] == digest
    (vllm_shop.cwd / "prompts" / "chat.jinja").write_text(f"{TEMPLATE}!")
    assert template(vllm_shop) != pod


def test_text_stays_text(vllm_shop):
    name = "my $(HOME) $$ 'model'"
    (vllm_shop.cwd / "models").mkdir()
    spec = vllm_shop.read(BUNDLE_FILE)["spec"]
    weights = {key: spec.pop(key) for key in ("weightDigest", "servingImage")}
    (vllm_shop.cwd / "models" / "own.json").write_text(json.dumps({"provider": "vllm", "name": name, **weights}))
    vllm_shop.update(BUNDLE_FILE, spec=spec | {"model": "own"})
    assert template(vllm_shop)["spec"]["containers"][0]["args"][2] == "my $$(HOME) $$$$ 'model'"
    words = shlex.split(vllm_shop("export", "vllm", BUNDLE, "--shell", "/my weights").out)
    assert words[:5] == ["vllm", "serve", "/my weights", "--served-model-name", name]
    assert words[-1] == f"--chat-template={TEMPLATE}"


def test_a_setting_cannot_be_a_flag(vllm_shop):
    serve(vllm_shop, engine=ENGINE | {"dtype": "--trust-remote-code"})
    assert "as a value" in vllm_shop("export", "vllm", BUNDLE, code=1).err


@pytest.mark.parametrize("options", [(), ("--shell", "/weights")])
def test_a_missing_parser_is_named_and_never_guessed(vllm_shop, options):
    assert "toolCallParser" not in vllm_shop("export", "vllm", BUNDLE, *options).err
    serve(vllm_shop, engine={})
    outcome = vllm_shop("export", "vllm", BUNDLE, *options)
    assert "toolCallParser" in outcome.err
    assert "-tool-" not in outcome.out
    assert outcome.out.startswith("vllm serve" if options else "# Tool calls will fail")


def test_the_api_server_accepts_it(vllm_shop, cluster):
    namespace = cluster.namespace()
    cluster.apply(vllm_shop("export", "vllm", BUNDLE, "--namespace", namespace, "--gpus", "2").out)
    stored = json.loads(cluster.kubectl("get", "configmaps,deployments", "-n", namespace, "-o", "json").stdout)["items"]
    (config,) = [item for item in stored if item["metadata"]["name"].startswith("chat-template-")]
    assert config["data"] == {"template.jinja": TEMPLATE}
    assert stored[-1]["spec"]["template"]["spec"]["volumes"][-1]["configMap"]["name"] == config["metadata"]["name"]
