import json
import shlex

import pytest

from tests.support.cli import Cli
from tests.support.shop import BUNDLE, PRODUCT, PRODUCTION, PROMPT, Shop
from tests.support.worker import Worker

TOOLS = "tools/support-tools-v4.json"
HANDLERS = ("--handler", "get_order", "--handler", "refund_order")
SERVING = ("--preload", PRODUCTION)


def status(cli, *options, code=0):
    return cli.json("status", PRODUCT, *options, code=code)["products"][0]


def definition(found, kind):
    return next(each for each in found["definitions"] if each["kind"] == kind)


def run(cli, command, *more):
    cli(*shlex.split(command)[1:], *more)


def away(shop, tmp_path):
    (tmp_path / "away").mkdir()
    env = {"CATALOG_REGISTRY": shop.cwd / ".catalog/registry", "CATALOG_TRUST": shop.cwd / "trust.yaml"}
    return Cli(tmp_path / "away", env | {"CATALOG_KEY": shop.cwd / "keys/release.key"})


def edit_tools(shop, change):
    tools = json.loads((shop.cwd / TOOLS).read_text())
    change(tools["tools"])
    (shop.cwd / TOOLS).write_text(json.dumps(tools))


def test_its_commands_lead_from_nothing_pushed_through_every_gate(tmp_path):
    shop = Shop.make(tmp_path / "shop", labels=None)
    found = status(shop)
    assert found["next"]["kind"] == "publish"
    assert {(each["ships"], each["running"]) for each in found["definitions"]} == {("code", None)}
    assert "--worker URL" in shop("status").out
    run(shop, found["next"]["command"], "--key", "keys/ci.key")

    found, text = status(shop), shop("status").out
    gates = found["pending"][0]["gates"]
    assert (found["next"]["kind"], [gate["name"] for gate in gates]) == ("gate", ["toolReview", "eval", "approvals"])
    (shop.cwd / "r.xml").write_text('<testsuite tests="1"><testcase name="a"/></testsuite>')
    for command in {command for gate in gates for command in gate["commands"]}:
        assert command in text
        if "attest" in command:
            run(shop, command.replace("RESULT", "r.xml"), "--unstamped", "--key", "keys/evals.key")
        else:
            run(shop, command, "--key", f"keys/{'security' if 'security' in command else 'eval'}-lead.key")

    action = status(shop)["next"]
    assert action["kind"] == "promote"
    run(shop, action["command"])
    found = status(shop)
    assert (found["next"]["kind"], found["pending"]) == ("nothing", [])
    prompt = definition(found, "prompt")
    assert prompt["labels"]["production"] == [{"digest": prompt["draft"], "scopes": ["us-east"]}]
    assert prompt["published"] == prompt["draft"]


def test_a_new_handler_needs_an_image_first(shop):
    shop.release()
    edit_tools(shop, lambda tools: tools.append(tools[0] | {"name": "track_parcel"}))
    digest = shop.push()
    assert status(shop)["pending"][0]["needs"] == "image"
    with Worker(shop, *SERVING, *HANDLERS) as old:
        found = status(shop, "--worker", old.url)
        assert found["next"]["kind"] == definition(found, "toolset")["next"]["kind"] == "ship-image"
        assert definition(found, "prompt")["next"]["kind"] == "nothing"
        assert "ship an image first" in shop("status", "--worker", old.url).out
        assert "track_parcel" in shop("promote", BUNDLE, "--to", "production", "--worker", old.url, code=1).err
    with Worker(shop, *SERVING, *HANDLERS, "--handler", "track_parcel", "--ttl", "0.2") as new:
        found = status(shop, "--worker", new.url)
        assert (found["next"]["kind"], found["pending"][0]["needs"]) == ("promote", "reload")
        run(shop, found["next"]["command"], "--worker", new.url)
        found = status(shop, "--worker", new.url, "--wait", "--timeout", "30s")
        toolset = definition(found, "toolset")
        expected = {"digest": toolset["draft"], "bundle_digest": digest, "source": "published", "workers": [new.url]}
        assert (toolset["running"], found["next"]["kind"]) == ([expected | {"canary_workers": []}], "nothing")


def test_a_reload_is_told_from_a_restart_and_waiting_ends(shop):
    shop.release()
    with Worker(shop, *SERVING, "--ttl", "600", "--weight-digest", "sha256:" + "9f3c" * 16) as worker:
        fleet = ("--worker", worker.url)
        shop.release("Be brief.")
        found = status(shop, *fleet, "--wait", "--timeout", "1s", code=1)
        assert (found["converged"], found["cells"][0]["drift"]) == (False, "drifted")
        assert [definition(found, kind)["next"]["kind"] for kind in ("prompt", "toolset")] == ["reload", "nothing"]
        assert f"{worker.url}/v1/reload" in found["next"]["command"]
        assert worker.call("POST", "/v1/reload").status == 200
        assert status(shop, *fleet)["converged"]

        path = shop.cwd / f"bundles/{BUNDLE}.yaml"
        path.write_text(path.read_text().replace("9f3c", "8e2b"))
        assert status(shop)["pending"][0]["needs"] == "restart"
        shop.release()
        action = status(shop, *fleet)["next"]
        assert action["kind"] == "restart"
        command = action["command"].replace("IMAGE", f"registry.example.com/catalogctl@sha256:{'a' * 64}")
        run(shop, command, "--gateway-registry", "registry.example.com/catalog")
    found = status(shop, *fleet)
    assert (found["next"]["kind"], found["converged"]) == ("check", False)


@pytest.mark.parametrize(
    ("path", "text"), [(TOOLS, "{"), (f"bundles/{BUNDLE}.yaml", "a: ["), (PROMPT, "Hello \u202e there")]
)
def test_a_broken_draft_stops_nothing_else(shop, path, text):
    digest = shop.release()
    (shop.cwd / path).write_text(text)
    [found] = shop.json("status")["products"]
    assert found["next"]["kind"] == "fix"
    assert path in found["next"]["summary"]
    assert found["cells"][0]["bundle_digest"] == digest
    assert definition(found, "serving")["next"]["kind"] == "nothing"


def test_the_map_has_canaries_tenants_break_glass_and_holds(shop):
    first = shop.release(None, "--cell", "us-east", "--cell", "us-west", "--cell", "eu-west")
    second = shop.release("Two.", "--cell", "us-west", to="canary")
    shop("promote", BUNDLE, "--to", "production", "--tenant", "acme")
    glass = ("--break-glass", "1h", "--reason", "Outage", "--key", "keys/pager.key")
    shop("promote", BUNDLE, "--to", "production", "--cell", "eu-west", *glass)
    shop.release()
    shop("rollback", PRODUCTION)
    found = status(shop)
    europe, east, west = found["cells"]
    assert found["next"]["kind"] == "held"
    assert (europe["bundle_digest"], bool(europe["break_glass_until"])) == (second, True)
    assert (east["bundle_digest"], east["holds"][0]["bundle_digest"]) == (first, second)
    assert [(each["scope"], each["bundle_digest"]) for each in east["tenants"]] == [("us-east/acme", second)]
    assert west["canary"] == {"bundle_digest": second, "percent": 5, "scope": west["scope"]}
    assert all(words in shop("status").out for words in ("canary sha256:", "break-glass until", "held out"))


def test_a_scope_that_fails_is_never_shown_as_served(shop):
    shop.update("trust.yaml", revoked=[shop.release()])
    found = status(shop)
    assert (found["next"]["kind"], found["cells"][0]["bundle_digest"]) == ("fix", None)
    assert "revoked" in found["cells"][0]["failures"][0]
    assert definition(found, "prompt")["labels"]["production"] == []


def test_with_no_checkout_what_staging_holds_is_next(shop, tmp_path):
    shop.release()
    digest, cli = shop.release("Two.", to="staging"), away(shop, tmp_path)
    found = status(cli)
    assert definition(found, "prompt")["draft"] is None
    run(cli, definition(found, "prompt")["next"]["command"])
    assert (shop.serves(), status(cli)["next"]["kind"]) == (digest, "nothing")


def test_an_operators_edit_and_a_conflict_with_it(shop, tmp_path):
    shop.update("trust.yaml", roles=shop.read("trust.yaml")["roles"] | {"operator": ["pager"]})
    shop.release()
    shop("own", PRODUCT, "toolset/support-tools-v4", "--by", "operator", "--key", "keys/ci.key")
    original = (shop.cwd / TOOLS).read_text()
    edit_tools(shop, lambda tools: tools[0].update(description="Find an order."))
    shop("push", "--key", "keys/pager.key")
    edited = definition(status(shop), "toolset")["draft"]
    (shop.cwd / TOOLS).write_text(original)
    for cli in (shop, away(shop, tmp_path)):
        toolset = definition(status(cli), "toolset")
        assert (toolset["owner"], toolset["owner_version"], toolset["published"]) == ("operator", 2, edited)
        assert toolset["next"]["kind"] == "promote"
    edit_tools(shop, lambda tools: tools[0].update(description="Fetch an order."))
    assert definition(status(shop), "toolset")["next"]["kind"] == "resolve"


def test_a_definition_in_no_bundle_is_marked(shop):
    (shop.cwd / "prompts/spare.md").write_text("Hello.")
    assert [each["id"] for each in status(shop)["definitions"] if each["ships"] == "no-bundle"] == ["spare"]
    assert "In no bundle: prompt/spare" in shop("status").out


@pytest.mark.parametrize(("words", "code"), [(["--wait"], 2), (["--timeout", "1s"], 2), (["suport"], 3)])
def test_wrong_usage(shop, words, code):
    assert shop.json("status", *words, code=code)["products"] == []


@pytest.mark.slow
def test_a_worker_without_its_registry_shows_its_source(shop, fake_registry, tmp_path):
    shop.release()
    remote = f"{fake_registry.url}/shop"
    shop("copy", "--to", remote)

    def seen(*options, state):
        with Worker(shop, *SERVING, "--registry", remote, *options, env={"CATALOG_STATE_DIR": state}) as worker:
            found = status(shop, "--worker", worker.url)
        prompt = definition(found, "prompt")
        return prompt["running"][0]["source"], prompt["ships"], prompt["next"]["kind"], found["converged"]

    assert seen(state=tmp_path / "used") == ("published", "published", "nothing", True)
    fake_registry.inject(503, times=None)
    assert seen(state=tmp_path / "used") == ("last-known-good", "published", "reload", False)
    assert seen("--fallback", ".catalog/registry", state=tmp_path / "new") == ("code", "code", "reload", False)


def test_a_break_glass_is_not_nothing_to_do(shop, tmp_path):
    shop.release()
    shop.release("Two.", "--break-glass", "1h", "--reason", "Outage", "--key", "keys/pager.key")
    cli = away(shop, tmp_path)
    run(cli, status(cli)["next"]["command"])
    found = status(cli)
    assert (found["next"]["kind"], found["cells"][0]["break_glass_until"]) == ("nothing", None)


def test_what_production_has_needs_no_canary(shop):
    shop.release()
    assert status(shop, "--label", "canary")["pending"] == []


def test_the_text_is_no_surer_than_the_workers(shop):
    shop.release()
    assert "Nothing to do" not in shop("status").out
    with Worker(shop, *SERVING) as worker:
        assert "Nothing to do" in shop("status", "--worker", worker.url).out
    text = shop("status", "--worker", worker.url).out
    assert ("not converged" in text, "✓" in text) == (True, False)


def test_a_product_that_needs_nothing_takes_one_line(shop):
    second = shop.read(f"bundles/{BUNDLE}.yaml")
    second["metadata"] = {"name": "second", "labels": {"catalog.corp/cell": "us-east"}}
    second["spec"] = {key: second["spec"][key] for key in ("weightDigest", "servingImage")} | {"prompt": "second"}
    (shop.cwd / "bundles" / "second.json").write_text(json.dumps(second))
    (shop.cwd / "prompts" / "second.md").write_text("Be brief.\n")
    shop("push", "second", "--key", "keys/ci.key")
    shop("promote", "second", "--to", "production")
    shop.release()
    shop.edit_prompt("Be kind.")
    lines = shop("status").out.splitlines()
    assert [line.split()[:2] for line in lines if "second" in line] == [["✓", "second:production"]]
    assert any(line.startswith("  prompt/support-system") for line in lines)


@pytest.mark.parametrize("is_listed", [True, False])
def test_the_advice_has_new_cell_only_for_a_cell_that_nothing_names_yet(shop, is_listed):
    shop.release()
    file = shop.cwd / f"bundles/{BUNDLE}.yaml"
    file.write_text(file.read_text().replace("cell: us-east", "cell: ap-south"))
    if is_listed:
        shop.update("catalog.yaml", cells=[*shop.read("catalog.yaml")["cells"], "ap-south"])
    action = status(shop)["next"]
    assert (action["kind"], "--new-cell" in action["command"]) == ("promote", not is_listed)
    run(shop, action["command"])
    assert status(shop)["next"]["kind"] == "nothing"
