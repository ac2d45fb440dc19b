import json
import secrets
import sys
from pathlib import Path

import pytest
import urllib3

from catalogctl.fetch.seen_records import state_dir
from tests.console.running import TOOLSET, console, hand_over, key, make_shop
from tests.support.every_key import use_every_key
from tests.support.shop import BUNDLE, PRODUCT

VARIABLES = {"locale": "de", "product_tier": "pro"}


@pytest.fixture
def owned_shop(tmp_path):
    shop = make_shop(tmp_path)
    hand_over(shop)
    return shop


def draft(running, shop, old, new):
    about = {"definition": TOOLSET, "bundle": shop.first}
    source = running.ask("source", **about)
    files = {name: text.replace(old, new) for name, text in source["files"].items()}
    assert files != source["files"]
    assert "error" not in running.ask("save", definition=TOOLSET, version=source["version"], files=files)
    return about, running.ask("review", **about, files=files)


def stored(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_token_host_and_origin_are_checked_and_bad_input_is_named(owned_shop):
    with console(owned_shop) as running:
        good = {"Authorization": f"Bearer {running.token}"}
        for headers, status in (
            (good, 200),
            (good | {"Origin": running.origin}, 200),
            ({}, 401),
            ({"Authorization": f"Bearer {running.token[:-1]}"}, 401),
            (good | {"Origin": "http://127.0.0.1:1"}, 403),
            (good | {"Origin": "null"}, 403),
            (good | {"Host": "rebound.example"}, 403),
        ):
            answer = running.post("overview", headers)
            assert (answer.status, PRODUCT in answer.data.decode()) == (status, status == 200), headers
        assert "default-src 'none'" in urllib3.request("GET", running.origin).headers["Content-Security-Policy"]
        assert urllib3.request("GET", f"{running.origin}/server.py").status == 404
        about = {"definition": TOOLSET, "bundle": owned_shop.first}
        for route, body, status in (
            ("history", {"product": "../up"}, 400),
            ("history", {"label": "nothing"}, 404),
            ("source", about | {"bundle": "latest"}, 400),
            ("delete-earlier", {"definition": TOOLSET, "id": "../other"}, 400),
            ("confirm", {"action": "rollback"}, 400),
            ("confirm", {"action": "abort", "scope": "a:b"}, 400),
        ):
            assert running.post(route, **body).status == status, body
        [finding] = running.ask("review", **about, files={"../other.yaml": "a: 1"})["findings"]
        assert "names a file that this definition does not have" in finding["message"]
        repeated = b'{"product": "a", "product": "b"}'
        assert b"twice" in urllib3.request("POST", f"{running.origin}/api/overview", body=repeated, headers=good).data


def test_the_missing_extra_is_named(owned_shop, monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    for name in ("console.server", "listener"):
        monkeypatch.delitem(sys.modules, f"catalogctl.server.{name}", raising=False)
    assert "the console needs the extra `serve`" in owned_shop("console", "--no-browser", code=2).err


def test_it_listens_only_on_loopback(owned_shop):
    assert "only on loopback" in owned_shop("console", "--listen", "0.0.0.0:0", "--no-browser", code=2).err


@pytest.mark.parametrize("options", [["--read-only"], []])
def test_read_only_holds_in_the_server(owned_shop, tmp_path, options):
    owned_shop.release("Second.")
    owned_shop.env = owned_shop.env if options else {}
    before = stored(tmp_path / "registry")
    with console(owned_shop, *options) as running:
        assert running.ask("overview")["signer"] is None
        for route in ("plan", "confirm", "save", "discard", "delete-earlier", "recover", "send"):
            assert running.ask(route, action="rollback", label="production")["error"]["code"] == "read-only"
    assert stored(tmp_path / "registry") == before


def test_a_draft_survives_a_restart_is_not_served_and_knows_its_version(owned_shop, tmp_path):
    before = stored(tmp_path / "registry")
    with console(owned_shop, *key("desk")) as running:
        about, _ = draft(running, owned_shop, "Look up", "Find")
        shown = running.ask("plan", action="publish", **about)["fingerprint"]
        draft(running, owned_shop, "Look up", "Fetch")
        assert running.ask("confirm", action="publish", **about, plan=shown)["error"]["code"] == "conflict"
    assert stored(tmp_path / "registry") == before
    tools = owned_shop.cwd / "tools/support-tools-v4.json"
    tools.write_text(tools.read_text().replace("Refund part", "Pay back part"))
    owned_shop("push", *key("desk"))
    with console(owned_shop, *key("desk")) as running:
        source = running.ask("source", **about)
        assert "Fetch one order" in json.dumps(source["draft"]) and source["draft"]["version"] < source["version"]
        planned = running.ask("plan", action="publish", **about)
        assert planned["fingerprint"] is None and "has changed since" in planned["plan"]["refusals"][0]["message"]


def test_a_draft_with_a_secret_is_not_published_or_repeated(owned_shop, tmp_path):
    secret, before = "ghp" + "_" + secrets.token_hex(18), stored(tmp_path / "registry")
    with console(owned_shop, *key("desk")) as running:
        about, review = draft(running, owned_shop, "Look up", f"With {secret} find")
        assert "secret" in [finding["rule"] for finding in review["findings"]]
        refused = running.ask("confirm", action="publish", **about)
        tried = running.ask("assemble", bundle=owned_shop.first, draft=TOOLSET, variables=VARIABLES)
        assert refused["error"]["code"] == tried["sides"]["draft"]["error"]["code"] == "invalid"
        assert secret not in json.dumps([review, refused, tried])
        shown = {"definition": TOOLSET, "revision": "", "version": None, "files": {}}
        running.ask("discard", **shown)
        # The page is given the files of the earlier texts as they are on disk.
        earlier = json.dumps(running.ask("earlier", **shown))
        assert "With [secret] find" in earlier and secret not in earlier
        draft(running, owned_shop, "Look up", "Find")
        assert "reason holds" in running.ask("plan", action="publish", **about, reason=secret)["error"]["message"]
    assert stored(tmp_path / "registry") == before


def test_a_damaged_draft_hides_no_status_and_every_record_changes_the_overview(owned_shop):
    with console(owned_shop, *key("desk")) as running:
        draft(running, owned_shop, "Look up", "Find")
        [path] = [path for path in (state_dir() / "drafts").rglob("*.json") if b"Find one" in path.read_bytes()]
        path.write_text("{")
        overview = running.ask("overview")
        assert overview["product"]["status"]["cells"] and "draft is damaged" in overview["warnings"][0]
        owned_shop("promote", BUNDLE, "--to", "staging")
        assert running.ask("overview")["product"]["heads"] == overview["product"]["heads"] | {"staging": 1}


def test_an_operators_unknown_option_is_a_privilege_and_waits_for_its_review(tmp_path):
    shop, definition = make_shop(tmp_path, roles=["releaser"]), "serving/short"
    use_every_key(shop)
    base = shop.release()
    hand_over(shop, definition)
    shop.update("trust.yaml", labels={"production": {"toolReview": "security"}})
    shop("approve", BUNDLE, "--role", "security", "--for", "production", *key("security-lead"))
    with console(shop, *key("desk")) as running:
        about = {"definition": definition, "bundle": base}
        source = running.ask("source", **about)
        files = {name: f"{text}  options: {{vllm: {{brand_new: 1}}}}\n" for name, text in source["files"].items()}
        running.ask("save", definition=definition, version=source["version"], files=files)
        review = running.ask("review", **about, files=files)
        assert [(change["path"], change["class"]) for change in review["diff"]["changes"]] == [
            ("serving/short:options.vllm.brand_new", "privilege")
        ]
        shown = running.ask("plan", action="publish", **about)["fingerprint"]
        assert "error" not in running.ask("confirm", action="publish", **about, plan=shown)
    assert "the serving config short" in " ".join(shop("promote", BUNDLE, "--to", "production", code=1).err.split())
    shop("approve", BUNDLE, "--role", "security", "--for", "production", *key("security-lead"))
    shop("promote", BUNDLE, "--to", "production")
    assert shop.serves() != base
