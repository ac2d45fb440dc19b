"""`Resolver.from_source`: a working tree that is served with no key, registry or state."""

import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from openai import APIStatusError, OpenAI
from prometheus_client import CollectorRegistry

from catalogctl import InvalidInput, NotFound, Resolver
from catalogctl.lint import run as lint_run
from catalogctl.model.errors import MissingHandler, MissingVariable, Unfit, UsageError
from catalogctl.request.wire.refusals import AttemptEnded
from catalogctl.runtime.drafts import working_tree
from catalogctl.runtime.release_cache import MAX_REPLACED
from catalogctl.source import watched_tree
from tests.support.catalog_files import BUNDLE, BUNDLE_FILE, PROMPT_FILE, TOOLS_FILE, edit, write
from tests.support.loopback_model import Calls, LoopbackModel, Text
from tests.support.shop import PRODUCT

CELL = "us-east"
MODEL = "{provider: openai, name: gpt-4.1-mini-2025-04-14}"
SCOPE = (None, "production")


@pytest.fixture
def drafts(shop_folder):
    with Resolver.from_source(shop_folder) as resolver:
        yield resolver


def said(resolver, product=PRODUCT, cell=CELL, tenant=None):
    return resolver.resolve(product, cell, tenant).render({"locale": "de", "product_tier": "pro"})[0]["content"]


def append(root, line):
    with (root / PROMPT_FILE).open("a") as prompt:
        prompt.write(f"{line}\n")


def add_bundle(root, name, spec="", product=PRODUCT):
    """Adds a bundle whose prompt is its name."""
    head = f"apiVersion: catalog.corp/v1\nkind: CatalogBundle\nmetadata:\n  name: {name}\n"
    bundle = f"{head}  labels: {{catalog.corp/product: {product}}}\nspec:\n  prompt: {name}\n  model: m\n  {spec}\n"
    write(root, {f"prompts/{name}.md": name, f"bundles/{name}.yaml": bundle, "models/m.yaml": MODEL})


def prompt_of(resolver, cell, tenant=None, product=PRODUCT):
    return resolver.resolve(product, cell, tenant).target().prompt


def test_a_draft_has_the_digest_that_push_gives_in_any_scope(shop):
    resolver = Resolver.from_source(shop.cwd / "prompts")
    for line in ("Be brief.", "Be kind."):
        shop.edit_prompt(line)
        release = resolver.resolve(PRODUCT, "anywhere", tenant=7, sticky="s", label="any-label")
        assert (release.source, release.label, release.seq) == ("draft", "any-label", None)
        assert release.bundle_digest == shop.push()


def test_it_writes_nothing_and_starts_no_thread(shop_folder, tmp_path):
    before, threads = set(tmp_path.rglob("*")), set(threading.enumerate())
    with Resolver.from_source(shop_folder, preload=PRODUCT) as resolver:
        assert resolver.reload().ready
        assert set(threading.enumerate()) <= threads
    assert set(tmp_path.rglob("*")) == before
    assert not os.path.lexists(os.environ["CATALOG_STATE_DIR"])


@pytest.mark.parametrize(("keyword", "advice"), [("ttl", "It takes preload, "), ("handler", "Did you mean .?handlers")])
def test_an_unknown_keyword_is_blamed_on_the_public_call(keyword, advice):
    with pytest.raises(TypeError, match=rf"^Resolver.from_source\(\) got .* '{keyword}'. {advice}"):
        Resolver.from_source(".", **{keyword: 1})
    with pytest.raises(TypeError, match=r"^Resolver.* 'handler'"):
        Resolver(".", handler=[])


def test_a_resolver_of_a_registry_never_turns_to_the_working_tree(shop, monkeypatch):
    monkeypatch.chdir(shop.cwd)
    assert Resolver.from_source().resolve(PRODUCT, CELL).source == "draft"
    shop.push()
    with Resolver(shop.cwd / ".catalog/registry", trust="trust.yaml") as resolver, pytest.raises(NotFound):
        resolver.resolve(PRODUCT, CELL)
    with pytest.raises(UsageError, match="no copy of a registry"):
        Resolver(shop.cwd / ".catalog/registry", trust="trust.yaml", fallback=shop.cwd / "bundles")


def test_the_next_request_sees_each_kind_of_save(drafts, shop_folder):
    prompt, first = shop_folder / PROMPT_FILE, drafts.resolve(PRODUCT, CELL)
    append(shop_folder, "In place.")
    assert said(drafts).endswith("In place.")

    write(shop_folder, {"prompts/.saving": prompt.read_text() + "Renamed.", "prompts/support-system.md~": "{{"})
    (shop_folder / "prompts/.saving").replace(prompt)
    assert said(drafts).endswith("Renamed.")

    append(shop_folder, "{% include '_tone.md' %}")
    edit(shop_folder, PROMPT_FILE, "variables:", "syntax: jinja\nvariables:")
    with pytest.raises(InvalidInput, match="_tone"):
        said(drafts)
    for tone in ("Calm.", "Warm."):
        write(shop_folder, {"prompts/_tone.md": tone})
        assert said(drafts).endswith(tone)

    add_bundle(shop_folder, "search", product="search")
    assert prompt_of(drafts, CELL, product="search") == "search"
    (shop_folder / "bundles/search.yaml").unlink()
    with pytest.raises(NotFound, match="no draft of the product 'search'"):
        drafts.resolve("search")
    assert "In place." not in first.render({"locale": "de", "product_tier": "pro"})[0]["content"]


def test_two_saves_within_one_tick_of_the_clock(shop_folder, monkeypatch):
    now = 0
    monkeypatch.setattr(watched_tree.WatchedTree, "_stamp", lambda self, path: (1,))
    monkeypatch.setattr(watched_tree, "monotonic", lambda: now)
    resolver = Resolver.from_source(shop_folder)
    assert "online shop" in said(resolver)
    edit(shop_folder, PROMPT_FILE, "online shop", "online shoe")
    # The first look may come long after the second save.
    now = 60
    assert "online shoe" in said(resolver)


def test_a_save_that_keeps_the_size_and_the_time(drafts, shop_folder, monkeypatch):
    monkeypatch.setattr(watched_tree, "_LONGEST_TICK_SECONDS", 0)
    assert said(drafts) == said(drafts)
    prompt = shop_folder / PROMPT_FILE
    status = prompt.stat()
    edit(shop_folder, PROMPT_FILE, "online shop", "online shoe")
    os.utime(prompt, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert "online shoe" in said(drafts)


def test_a_request_in_the_middle_of_a_save_waits_for_its_end(drafts, shop_folder, monkeypatch):
    prompt = shop_folder / PROMPT_FILE
    text = prompt.read_text()
    prompt.unlink()
    monkeypatch.setattr(working_tree, "sleep", lambda seconds: prompt.write_text(f"{text}Saved."))
    assert said(drafts).endswith("Saved.")


def test_a_save_builds_only_the_bundle_that_is_asked_for(drafts, shop_folder, monkeypatch):
    for number in range(5):
        add_bundle(shop_folder, f"t{number}", f"tenants: [t{number}]")
    linted = []
    monkeypatch.setattr(
        working_tree, "lint_drafts", lambda catalog, ids: linted.extend(ids) or lint_run.lint_drafts(catalog, ids)
    )
    assert said(drafts) == said(drafts)
    append(shop_folder, "More.")
    assert prompt_of(drafts, CELL, "t3") == "t3"
    assert linted == [BUNDLE, "t3"]


SECRET = "ghp_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0iL3oR6"


@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        (PROMPT_FILE, "Look an", "{{ nope }} Look an", r"support-system.md:8: .*\[undeclared-variable\]"),
        (PROMPT_FILE, "Look an", f"Use {SECRET}. Look an", r"support-system.md:8: .*\[secret\]"),
        (TOOLS_FILE, "{", "{{", r"support-tools-v4.json:1: .*\[syntax\]"),
        (BUNDLE_FILE, "{id: support-system}", "{id: gone}", r"us-east.yaml:11: .*\[missing-reference\]"),
        (BUNDLE_FILE, "spec:", "spec: [", r"us-east.yaml:\d+: .*\[syntax\]"),
        (BUNDLE_FILE, "metadata:", "metdata:", r"us-east.yaml:\d+: .*\[schema\]"),
        ("catalog.yaml", "cells:", "cels:", r"catalog.yaml:\d+: .*\[schema\]"),
    ],
)
def test_what_would_stop_a_push_is_raised_until_it_is_mended(drafts, shop_folder, name, old, new, expected):
    before = drafts.resolve(PRODUCT, CELL).bundle_digest
    edit(shop_folder, name, old, new)
    for resolver in (drafts, drafts, Resolver.from_source(shop_folder)):
        with pytest.raises(InvalidInput, match=expected) as raised:
            resolver.resolve(PRODUCT, CELL)
    status = drafts.status()
    assert (status.ready, status.cells[0].bundle_digest) == (False, None)
    assert [problem.message for problem in status.cells[0].problems] == [str(raised.value)]
    assert SECRET not in repr(status)
    edit(shop_folder, name, new, old)
    assert drafts.resolve(PRODUCT, CELL).bundle_digest == before
    assert drafts.status().ready


def test_a_broken_file_stops_only_those_that_it_may_be_for(drafts, shop_folder):
    add_bundle(shop_folder, "search", "cells: [", product="search")
    add_bundle(shop_folder, "acme", "tenants: [acme]")
    write(shop_folder, {"prompts/acme.md": "{{ nope }} " + SECRET})
    assert prompt_of(drafts, CELL) == "support-system"
    with pytest.raises(InvalidInput, match=r"bundles/search\.yaml"):
        drafts.resolve("search")
    with pytest.raises(InvalidInput, match=r"prompts/acme\.md"):
        drafts.resolve(PRODUCT, CELL, "acme")
    # Its tenant must not silently get the cell's bundle.
    for broken in ("tenants: [acme", "tenants: ['acme ']"):
        add_bundle(shop_folder, "acme", broken)
        with pytest.raises(InvalidInput, match=r"bundles/acme\.yaml"):
            drafts.resolve(PRODUCT, CELL, "acme")


def test_each_scope_gets_the_nearest_bundle_file(drafts, shop_folder):
    add_bundle(shop_folder, "west", "cells: [us-west]")
    add_bundle(shop_folder, "acme", "tenants: [acme]")
    scopes = [(CELL, None), ("us-west", None), ("us-west", "other"), ("us-west", "acme"), ("eu-west", "acme")]
    assert [prompt_of(drafts, *scope) for scope in scopes] == ["support-system", "west", "west", "acme", "acme"]
    with pytest.raises(
        UsageError, match=r"bundles/west.yaml: several bundle files of support-agent could serve eu-west"
    ):
        drafts.resolve(PRODUCT, "eu-west")
    assert prompt_of(Resolver.from_source(shop_folder, bundles=["west"]), CELL) == "west"
    add_bundle(shop_folder, "rest")
    assert prompt_of(drafts, "eu-west") == "rest"
    tenants = {cell.cell: list(cell.tenants.values()) for cell in drafts.status().cells}
    assert tenants == {CELL: [], "us-west": [1], "eu-west": [1]}


def test_a_product_with_only_tenants_can_be_preloaded(shop_folder):
    for name in ("acme", "initech"):
        add_bundle(shop_folder, name, f"tenants: [{name}]", product="search")
    assert Resolver.from_source(shop_folder, preload="search/us-east").status().ready


def test_wrong_arguments_are_named(shop_folder, tmp_path):
    for folder in (tmp_path, tmp_path / "none", shop_folder / PROMPT_FILE):
        with pytest.raises(NotFound, match=r"no catalog\.yaml"):
            Resolver.from_source(folder)
    with pytest.raises(NotFound, match="no bundle 'typo'"):
        Resolver.from_source(shop_folder, bundles=["typo"])
    with pytest.raises(NotFound, match="support-agent"):
        Resolver.from_source(shop_folder, preload="suport-agent")
    for arguments in ({"bundles": BUNDLE}, {"bundles": []}, {"handlers": "get_order"}):
        with pytest.raises(UsageError, match="collection"):
            Resolver.from_source(shop_folder, **arguments)


def test_typos_cost_no_memory(drafts):
    for number in range(300):
        drafts.resolve(PRODUCT, f"cell-{number}", f"tenant-{number}")
    with pytest.raises(NotFound):
        drafts.resolve("typo")
    cells = drafts.status().cells
    assert (len(cells), {cell.product for cell in cells}, cells[0].tenants) == (256, {PRODUCT}, {})


@pytest.mark.parametrize(
    ("worker", "refusal"),
    [
        ({"handlers": dict.fromkeys(["get_order", "refund_order"], lambda renamed: None)}, Unfit),
        ({"handlers": ["get_order"]}, MissingHandler),
        ({"variables": ["locale"]}, MissingVariable),
    ],
)
def test_a_draft_that_the_application_cannot_run_is_refused(shop_folder, worker, refusal):
    with pytest.raises(refusal):
        Resolver.from_source(shop_folder, **worker).resolve(PRODUCT)


def test_on_activate_sees_each_new_draft_once_and_may_refuse_it(shop_folder):
    seen, during, refuses = [], [], False

    def on_activate(release):
        if refuses:
            raise ValueError("not now")
        if seen:
            during.append(resolver.resolve(PRODUCT).bundle_digest)
        seen.append(release.bundle_digest)

    resolver = Resolver.from_source(shop_folder, on_activate=on_activate, preload=PRODUCT)
    write(shop_folder, {"prompts/unused.md": "Unused."})
    first = resolver.resolve(PRODUCT).bundle_digest
    append(shop_folder, "More.")
    refuses = True
    with pytest.raises(Unfit, match="not now"):
        resolver.resolve(PRODUCT)
    refuses = False
    second = resolver.resolve(PRODUCT).bundle_digest
    assert (seen, during) == ([first, second], [first])


def test_an_attempt_stays_on_its_draft_across_saves(drafts, shop_folder):
    digest = drafts.resolve(PRODUCT, CELL).bundle_digest
    mark, earlier = digest[:15], drafts._earlier
    assert Resolver.from_source(shop_folder)._earlier.for_mark(PRODUCT, CELL, mark, *SCOPE).bundle_digest == digest
    append(shop_folder, "More.")
    assert drafts.resolve(PRODUCT, CELL).bundle_digest != digest
    assert earlier.previous(PRODUCT, CELL, *SCOPE) is None
    with pytest.raises(AttemptEnded):
        Resolver.from_source(shop_folder)._earlier.for_mark(PRODUCT, CELL, mark, *SCOPE)
    append(shop_folder, "{{ broken }}")
    found = [
        drafts.held(digest, CELL),
        drafts.resume(PRODUCT, CELL, mark),
        earlier.for_mark(PRODUCT, CELL, mark, *SCOPE),
        earlier.for_mark_at_hand(PRODUCT, CELL, mark, *SCOPE),
    ]
    assert {(each.bundle_digest, each.source, each.label) for each in found} == {(digest, "draft", "production")}
    assert (drafts.pin(PRODUCT, digest).source, drafts.pin(PRODUCT, digest).label) == ("draft", None)
    assert earlier.for_mark_at_hand("search", CELL, mark, *SCOPE) is None


def test_an_sdk_and_a_guarded_tool_finish_an_attempt_on_its_draft(drafts, shop_folder):
    @drafts.guarded(PRODUCT, CELL, role="agent")
    def get_order(order_id: str, tool_call_id: str) -> str:
        return "late"

    http_client = drafts.http_client(PRODUCT, CELL, variables={"locale": "de", "product_tier": "pro"}, role="agent")
    question = [{"role": "user", "content": "Where is 7?"}]
    with LoopbackModel() as model, OpenAI(base_url=model.url, api_key="unused", http_client=http_client) as client:

        def ask(messages):
            return client.chat.completions.create(model=PRODUCT, messages=messages).choices[0].message

        model.script(Calls(("get_order", {"order_id": "7"})), Text("{}"), Text("{}"))
        reply = ask(question)
        call_id = reply.tool_calls[0].id
        append(shop_folder, "{{ broken }}")
        with pytest.raises(APIStatusError, match=r"support-system\.md:10: the variable 'broken'"):
            ask(question)
        ask([*question, reply, {"role": "tool", "tool_call_id": call_id, "content": get_order("7", call_id)}])
        edit(shop_folder, PROMPT_FILE, "{{ broken }}", "Mended.")
        ask(question)
    first, second, third = (request.body["messages"][0]["content"] for request in model.requests)
    assert (second, third) == (first, f"{first}\nMended.")


def test_only_the_newest_drafts_are_kept(drafts, shop_folder):
    digests = []
    for number in range(MAX_REPLACED + 2):
        append(shop_folder, str(number))
        digests.append(drafts.resolve(PRODUCT).bundle_digest)
    assert drafts.held(digests[1]).bundle_digest == digests[1]
    for find in (lambda: drafts.held(digests[0]), lambda: drafts.pin(PRODUCT, digests[0])):
        with pytest.raises(NotFound):
            find()


def test_the_rest_of_a_resolver_works(drafts):
    release = asyncio.run(drafts.aresolve(PRODUCT, CELL))
    assert not release.authorize("no_such_tool", {})
    assert (drafts.shadow(release, "r"), drafts.score(release, "r", 1), drafts.comparisons()) == (None, False, [])
    status = drafts.nudge(PRODUCT)
    assert (status.ready, status.serves_drafts, status.cells[0].source) == (True, True, "draft")
    registry = CollectorRegistry()
    registry.register(drafts.collector())
    labels = {"product": PRODUCT, "cell": CELL, "label": "production", "bundle": release.bundle_digest}
    assert registry.get_sample_value("catalog_release_info", labels | {"source": "draft"}) == 1
    drafts.close()
    for call in (drafts.nudge, lambda: drafts.resolve(PRODUCT, CELL)):
        with pytest.raises(UsageError, match="closed"):
            call()


def test_threads_never_get_a_draft_from_before_a_finished_save(drafts, shop_folder):
    text = (shop_folder / PROMPT_FILE).read_text()
    with ThreadPoolExecutor(4) as threads:
        for number in range(10):
            others = [threads.submit(said, drafts) for _ in range(4)]
            write(shop_folder, {"prompts/.saving": f"{text}Save {number}."})
            (shop_folder / "prompts/.saving").replace(shop_folder / PROMPT_FILE)
            assert all(each.endswith(f"Save {number}.") for each in threads.map(said, [drafts] * 4))
            assert all("online shop" in each.result() for each in others)
