import json
import threading

import yaml

from catalogctl.cluster.install_manifests import crds
from tests.support.cli import ROOT
from tests.support.every_key import use_every_key
from tests.support.fake_registry import FakeRegistry
from tests.support.products import NAMES, Products
from tests.support.shop import BUNDLE, PRODUCT, PRODUCTION, Shop

SERVING = "serving/support-serve-default.yaml"


def exported(shop, *options):
    items = yaml.safe_load_all(shop("export", "resources", *options).out)
    return {(item["kind"], item["metadata"]["name"]): item for item in items}


def only(items, kind):
    (item,) = (item for key, item in items.items() if key[0] == kind)
    return item


def test_kubectl_reads_the_digests_of_the_label(with_crds, shop):
    namespace = with_crds.namespace()
    for line in (None, "Be brief."):
        shop.release(line)
        with_crds.apply(shop("export", "resources", "--namespace", namespace).out)
        got = with_crds.kubectl("get", "catalogbundle", BUNDLE, "-n", namespace, "-o=jsonpath={.spec.prompt.digest}")
        assert got.stdout == shop.json("resolve", PRODUCTION)["prompt_digest"]
    assert shop.serves() in with_crds.kubectl("get", "catalog", "-n", namespace).stdout


def test_a_bundle_resource_is_a_source_file_with_the_same_digest(shop):
    digest = shop.release()
    (shop.cwd / "bundles" / "again.yaml").write_text(json.dumps(exported(shop)["CatalogBundle", BUNDLE]))
    assert [item["digest"] for item in shop.json("digest", "bundles/again.yaml")["objects"]] == [digest]


def test_canaries_tenants_and_previous_versions_are_listed(with_crds, tmp_path, registry_location):
    shop = Shop.make(tmp_path / "shop", registry_location)
    shop.release()
    shop.release("Two.")
    tenant = shop.release("Three.", "--tenant", "Acme Ltd")
    shop.release("Four.", to="canary")
    items = exported(shop, "--product", PRODUCT)
    names = [name for kind, name in items if kind == "CatalogBundle"]
    assert set(names) == {BUNDLE, f"{BUNDLE}-canary", f"{BUNDLE}-{tenant[7:19]}"}
    assert items["CatalogBundle", f"{BUNDLE}-canary"]["spec"]["canary"]["percent"] == 5
    versions = items["PromptCatalog", "support-system"]["spec"]["versions"]
    digest = shop.json("resolve", PRODUCTION)["prompt_digest"]
    assert len(versions) == 4
    assert versions[0] == {
        "digest": digest,
        "templateUri": f"{registry_location.replace('http', 'oci', 1)}/{PRODUCT}@{digest}",
        "variables": ["locale", "product_tier"],
        "createdBy": "ci",
    }
    text = shop("export", "resources", "--product", PRODUCT).out
    assert text == shop.spawn("export", "resources", "--product", PRODUCT).communicate()[0]
    with_crds.apply(text, dry_run=True)


def test_every_serving_setting_and_an_odd_id_fit_the_schemas(with_crds, shop):
    sampling = {"temperature": 1.0, "topP": 0.5, "topK": 3, "maxTokens": 9, "seed": 2**40}
    sampling |= {"presencePenalty": 0.1, "frequencyPenalty": 0.1, "repetitionPenalty": 1.1}
    engine = {"toolCallParser": "hermes", "maxModelLen": 8192, "quantization": "fp8", "dtype": "bfloat16"}
    more = {"sampling": sampling, "engine": engine, "strict": False, "toolChoice": {"name": "get_order"}}
    shop.update(SERVING, spec=shop.read(SERVING)["spec"] | more)
    (shop.cwd / "prompts" / "Team").mkdir()
    for id in ("Team/Small_Talk", "team-small-talk"):
        (shop.cwd / "prompts" / f"{id}.md").write_text("Say hello.\n")
    source = f"bundles/{BUNDLE}.yaml"
    shop.update(source, spec=shop.read(source)["spec"] | {"prompts": ["Team/Small_Talk", "team-small-talk"]})
    shop.release()
    items = exported(shop)
    assert only(items, "ServingConfig")["spec"]["forcedTool"] == "get_order"
    assert sum(kind == "PromptCatalog" for kind, _ in items) == 3
    with_crds.apply(shop("export", "resources").out, dry_run=True)


def test_the_server_keeps_every_key_of_the_whole_request_and_lets_none_change(with_crds, shop):
    use_every_key(shop)
    digest, namespace = shop.release(), with_crds.namespace()
    items = exported(shop, "--namespace", namespace)
    with_crds.apply(yaml.safe_dump_all(items.values()))
    for (kind, name), item in items.items():
        assert (
            json.loads(with_crds.kubectl("get", kind, name, "-n", namespace, "-o=json").stdout)["spec"] == item["spec"]
        )
    names = {item["spec"].get("id"): name for (_, name), item in items.items()}
    for kind, id, path in [
        ("ServingConfig", "support-serve-default", "/spec/options/vllm/min_p"),
        ("ToolCatalog", "support-tools-v4", "/spec/tools/2/approval"),
        ("ToolCatalog", "support-tools-v4", "/spec/tools/3/approval/when"),
    ]:
        patch = json.dumps([{"op": "replace", "path": path, "value": "other"}])
        done = with_crds.kubectl("patch", kind, names[id], "-n", namespace, "--type=json", "-p", patch, check=False)
        assert "is immutable" in done.stderr, path
    shop.write({"bundles/again.yaml": items["CatalogBundle", BUNDLE]})
    assert [item["digest"] for item in shop.json("digest", "bundles/again.yaml")["objects"]] == [digest]


def test_a_bundle_with_no_tools_or_settings_fits(with_crds, shop):
    source = f"bundles/{BUNDLE}.yaml"
    spec = shop.read(source)["spec"]
    shop.update(source, spec={key: spec[key] for key in ("prompt", "weightDigest", "servingImage")})
    shop.release(to="staging")
    items = exported(shop, "--label", "staging")
    assert list(items) == [("CatalogBundle", f"{BUNDLE}-staging"), ("PromptCatalog", "support-system")]
    with_crds.apply(yaml.safe_dump_all(items.values()), dry_run=True)


def test_the_server_refuses_to_change_what_a_digest_names(with_crds, shop):
    shop.release()
    namespace = with_crds.namespace()
    items = exported(shop, "--namespace", namespace)
    with_crds.apply(yaml.safe_dump_all(items.values()))
    for kind, op, path, value, cause in [
        ("ServingConfig", "replace", "/spec/sampling/temperature", 1, "is immutable"),
        ("ServingConfig", "remove", "/spec/stop", None, "is immutable"),
        ("ToolCatalog", "replace", "/spec/tools/1/side_effect", "read", "is immutable"),
        ("ToolCatalog", "remove", "/spec", None, "Required"),
        ("PromptCatalog", "replace", "/spec/versions/0/variables", [], "is immutable"),
        ("CatalogBundle", "replace", "/spec/prompt/digest", "latest", "should match"),
        ("CatalogBundle", "replace", "/spec/servingImage", "vllm:latest", "should match"),
    ]:
        name, patch = only(items, kind)["metadata"]["name"], json.dumps([{"op": op, "path": path, "value": value}])
        done = with_crds.kubectl("patch", kind, name, "-n", namespace, "--type=json", "-p", patch, check=False)
        assert cause in done.stderr, (kind, path)


def test_the_server_takes_a_bundle_and_a_prompt_catalog_as_people_write_them(with_crds, shop):
    digest, namespace = "sha256:" + "a" * 64, with_crds.namespace()
    bundle = shop.read(f"bundles/{BUNDLE}.yaml")
    bundle["spec"]["prompt"] |= {"digest": digest, "label": "production"}
    bundle["spec"]["toolset"] |= {"schemaDigest": digest}
    bundle["spec"]["canary"]["shadowCompare"] |= {"baselinePromptDigest": digest}
    version = {"digest": digest, "templateUri": f"oci://example.com/a@{digest}", "variables": []}
    prompts = bundle | {"kind": "PromptCatalog", "spec": {"versions": [version]}}
    for item in (bundle, prompts):
        item["metadata"]["namespace"] = namespace
        with_crds.apply(json.dumps(item))
        stored = with_crds.kubectl("get", item["kind"], BUNDLE, "-n", namespace, "-o=json").stdout
        assert json.loads(stored)["spec"] == item["spec"]
    bundle["spec"]["prompt"]["lable"] = "production"
    assert "spec.prompt.lable" in with_crds.apply(json.dumps(bundle), check=False).stderr
    with_crds.apply(json.dumps(prompts | {"spec": {"id": "a", "versions": [version]}}))
    assert "the id is immutable" in with_crds.apply(json.dumps(prompts), check=False).stderr


def test_the_definition_of_a_bundle_has_every_key_of_its_source_file():
    source = json.loads((ROOT / "schemas/bundle.schema.json").read_text())

    def paths(schema, path=()):
        schema = source["$defs"][schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
        yield path
        for key, inner in schema.get("properties", {}).items():
            yield from paths(inner, (*path, key))
        if "items" in schema:
            yield from paths(schema["items"], (*path, "[]"))

    defined = crds()[0]["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    assert set(paths(defined["properties"]["spec"])) == set(paths(source["properties"]["spec"]))


def test_the_products_are_read_at_once(tmp_path):
    with FakeRegistry() as registry:
        shop = Products.with_names(tmp_path / "shop", registry=f"{registry.url}/catalog")
        shop.release_all()
        together = threading.Barrier(len(NAMES), timeout=10)

        def wait_for_the_others(exchange):
            together.wait()

        registry.inject(wait_for_the_others, when=lambda each: each.path.endswith("/canary"), times=len(NAMES))
        assert {name for kind, name in exported(shop) if kind == "CatalogBundle"} == {f"{n}-us-east" for n in NAMES}
    assert not together.broken


def test_nothing_is_exported_for_what_fails_or_is_missing(shop):
    digest = shop.release()
    assert "eu-west" in shop("export", "resources", "--cell", "us-east", "--cell", "eu-west", code=3).err
    shop("export", "resources", "--label", "staging", code=3)
    shop("export", "resources", "--namespace", "Not Valid", code=2)
    shop.update("trust.yaml", revoked=[digest])
    refused = shop("export", "resources", code=1)
    assert refused.out == ""
    assert "revoked" in refused.err
