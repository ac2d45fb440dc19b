import copy
import json
import random
from contextlib import suppress

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from catalogctl.cli.views.diffs import diff_markdown
from catalogctl.diff.bundles import diff_bundles
from catalogctl.diff.toolsets import diff_toolsets
from catalogctl.diff.word_diff import word_edits
from catalogctl.model.bundle import BundleSpec
from catalogctl.model.definitions import DEFINITIONS
from catalogctl.session.diff_documents import diff_document
from tests.support.bundle_json import (
    DIGEST,
    GONE,
    OTHER_DIGEST,
    PAY,
    PAYMENT,
    READ,
    SEARCH,
    WHOLE,
    WORLD,
    build,
    edited,
)
from tests.support.credentials import KINDS, in_json, in_prose, make_credential


def after(place, value):
    return diff_bundles(build(WORLD), build(edited(place, value)))


LOOK_AT, PAY_AT = "toolset/tools tools 0", "toolset/tools tools 1"


@pytest.mark.parametrize(
    ("place", "value", "classes", "needs"),
    [
        ("prompt/main messages 0 content", "Be kind in {{ locale }}.", "wording", "reload"),
        ("prompt/main variables tier", {}, "breaking", "reload"),
        ("prompt/main variables tier", {"default": "free"}, "compatible", "reload"),
        ("prompt/main variables locale maxLength", 5, "breaking", "reload"),
        ("prompt/main optional", ["locale"], "compatible", "reload"),
        ("prompt/chat messages 0 content", "{{ turns }}", "wording", "restart"),
        (f"{LOOK_AT} description", "Look up.", "wording", "reload"),
        (f"{LOOK_AT} side_effect", "write", "privilege", "reload"),
        (f"{LOOK_AT} sandbox egress", "bank", "privilege", "reload"),
        (f"{LOOK_AT} handler", "orders.look", "compatible", "image"),
        (f"{LOOK_AT} handler", "pay", "privilege", "reload"),
        (f"{LOOK_AT} roles", ["lead"], "breaking", "reload"),
        (f"{PAY_AT} side_effect", "write", "compatible", "reload"),
        (f"{PAY_AT} sandbox egress", "none", "compatible", "reload"),
        (f"{PAY_AT} sandbox egress", "mail", "privilege", "reload"),
        (f"{PAY_AT} sandbox identity", "root", "privilege", "reload"),
        (f"{PAY_AT} roles", ["clerk"], "breaking privilege", "reload"),
        (f"{PAY_AT} roles", GONE, "privilege", "reload"),
        (f"{PAY_AT} requires_human_approval_above_usd", 51, "privilege", "reload"),
        (f"{PAY_AT} requires_human_approval_above_usd", 0, "compatible", "reload"),
        (f"{PAY_AT} requires_human_approval_above_usd", GONE, "privilege", "reload"),
        (f"{PAY_AT} amount_argument", "tip", "privilege", "reload"),
        (PAY_AT, PAY | {"schema": None, "parameters": PAYMENT}, "compatible", "reload"),
        (PAY_AT, GONE, "breaking", "reload"),
        ("toolset/tools tools", [PAY, READ], "compatible", "reload"),
        ("toolset/tools tools", [READ, PAY, READ | {"name": "see"}], "compatible wording", "image"),
        ("toolset/tools tools", [READ, PAY, PAY | {"name": "tip"}], "compatible privilege wording", "image"),
        ("toolset/tools allowlist roles", GONE, "privilege", "reload"),
        ("schema/payment schema required", ["usd"], "breaking", "reload"),
        ("schema/answer schema required", ["mood"], "compatible", "reload"),
        ("schema/answer schema properties mood enum", ["good", "bad", "odd"], "breaking", "reload"),
        ("serving/serve sampling temperature", 1, "compatible", "reload"),
        ("serving/serve engine dtype", "half", "compatible", "restart"),
        ("serving/serve chatTemplate", GONE, "compatible", "restart"),
        ("serving/serve guardrails", GONE, "privilege", "reload"),
        ("guardrail/pii config block", ["card"], "privilege", "reload"),
        ("guardrail/pii config enabled", False, "privilege", "reload"),
        ("guardrail/pii config block", ["email", "card", "phone"], "privilege", "reload"),
        ("guardrail/pii config allow", ["card"], "privilege", "reload"),
        ("skill/fix tools", ["look", "pay"], "privilege", "reload"),
        ("skill/fix header allowed-tools", "Read Bash(git add:*) Write", "privilege", "reload"),
        ("skill/fix resources notes.md text", "Two.", "wording", "reload"),
        ("agent/desk tools", ["look", "pay"], "privilege", "reload"),
        ("model/fast name", "large", "compatible", "reload"),
        ("bundle weightDigest", OTHER_DIGEST, "compatible", "restart"),
        ("bundle servingImage", f"vllm@{OTHER_DIGEST}", "compatible", "restart"),
        ("bundle agents", [], "breaking", "reload"),
        ("prompt/main messages 0 cache", True, "compatible", "reload"),
        ("toolset/tools cache", True, "compatible", "reload"),
        ("toolset/tools tools", [READ, PAY, SEARCH], "privilege wording", "reload"),
        (f"{LOOK_AT} builtin", SEARCH["builtin"], "privilege", "reload"),
        (f"{LOOK_AT} approval", "always", "compatible", "reload"),
        ("serving/serve sampling reasoningEffort", "low", "compatible", "reload"),
        ("serving/serve parallelToolCalls", False, "compatible", "reload"),
        ("serving/serve options", {"openai": {"verbosity": "low"}}, "compatible", "reload"),
        ("serving/serve options", {"openai": {"brand_new": 1}}, "privilege", "reload"),
        ("serving/serve engine args", ["--seed", "1"], "privilege", "restart"),
        ("serving/serve callerMay", ["seed"], "privilege", "reload"),
        ("serving/serve fallbacks", [{"model": "@model/fast"}], "compatible", "reload"),
    ],
)
def test_class_and_needs(place, value, classes, needs):
    diff = after(place, value)
    assert (sorted({change.class_ for change in diff.changes}), diff.needs) == (classes.split(), needs)


SORT = "bundle promptSettings sort"


@pytest.mark.parametrize(
    ("place", "value", "path", "class_"),
    [
        ("config/app value retrieval top_k", 8, "config/app:retrieval.top_k", "compatible"),
        ("config/app value retrieval top_k", GONE, "config/app:retrieval.top_k", "breaking"),
        ("bundle config", GONE, "bundle/shop:config", "breaking"),
        ("prompt/sort messages 0 cache", GONE, "prompt/sort:messages[0].cache", "compatible"),
        ("prompt/sort messages 1 toolCalls 0 arguments order", "B", "prompt/sort:messages[1].toolCalls", "wording"),
        (f"{SORT} tools", ["look", "pay"], "bundle/shop:prompts.sort.tools", "privilege"),
        (f"{SORT} tools", GONE, "bundle/shop:prompts.sort.tools", "privilege"),
        (f"{SORT} tools", [], "bundle/shop:prompts.sort.tools", "breaking"),
        (f"{SORT} servingConfig", GONE, "bundle/shop:prompts.sort.servingConfig.structuredOutput", "breaking"),
        (f"{SORT} servingConfig", "@serving/spare", "serving/spare:callerMay", "privilege"),
        (f"{SORT} model", "@model/slow", "model/slow:name", "compatible"),
        ("serving/small callerMay", ["seed"], "serving/small:callerMay", "privilege"),
        ("serving/desk options", {"vllm": {"odd": 1}}, "serving/desk:options.vllm.odd", "privilege"),
        ("agent/desk servingConfig", GONE, "agent/desk:servingConfig.structuredOutput", "breaking"),
        ("serving/spare callerMay", GONE, "serving/spare:callerMay", "breaking"),
        ("serving/spare engine args 1", "2", "serving/spare:engine.args", "privilege"),
        ("serving/spare options openai verbosity", "high", "serving/spare:options.openai.verbosity", "compatible"),
        ("serving/spare options openai brand_new", GONE, "serving/spare:options.openai.brand_new", "privilege"),
        ("model/slow name", "larger", "model/slow:name", "compatible"),
        (
            "serving/serve fallbacks 1 servingConfig",
            "@serving/small",
            "serving/serve:fallbacks[1].servingConfig.guardrails",
            "privilege",
        ),
        (f"{LOOK_AT} approval", GONE, "toolset/tools:tools.look.approval", "privilege"),
        (f"{LOOK_AT} approval when required", ["a", "b"], "toolset/tools:tools.look.approval", "privilege"),
        (f"{LOOK_AT} approval when required", [], "toolset/tools:tools.look.approval", "compatible"),
        (f"{LOOK_AT} approval", "always", "toolset/tools:tools.look.approval", "compatible"),
        (LOOK_AT, READ | {"name": "see", "handler": "look"}, "toolset/tools:tools.see.approval", "privilege"),
        ("toolset/tools tools 2 builtin openai type", "shell", "toolset/tools:tools.search.builtin", "privilege"),
    ],
)
def test_each_key_of_the_whole_request_is_shown_where_it_stands(place, value, path, class_):
    changes = diff_bundles(build(WHOLE), build(edited(place, value, WHOLE))).changes
    assert (path, class_) in [(change.path, change.class_) for change in changes], changes


HOSTS = [f"host-{number}.example.com" for number in range(30)]


@pytest.mark.parametrize(
    ("place", "wrap"),
    [
        ("toolset/tools tools 2 builtin openai filters", list),
        (f"{LOOK_AT} approval when", lambda hosts: {"not": {"properties": {"host": {"enum": hosts}}}}),
        ("serving/spare engine args", list),
        ("serving/spare options openai brand_new", list),
    ],
)
def test_a_reviewer_is_shown_the_end_of_a_long_setting(place, wrap):
    old, new = (build(edited(place, wrap(hosts), WHOLE)) for hosts in (HOSTS, [*HOSTS, "last.example.com"]))
    for diff in (diff_bundles(old, new), diff_bundles(None, new)):
        assert any("last.example.com" in change.summary for change in diff.changes)
    assert diff_bundles(old, new).count("privilege") == 1


@pytest.mark.parametrize(
    ("provider", "strict", "other"),
    [
        ("bedrock", {"guardrailConfig": {"guardrailVersion": "2"}}, {"guardrailConfig": {"guardrailVersion": "1"}}),
        ("gemini", {"safety_settings": [{"threshold": "BLOCK_LOW_AND_ABOVE"}]}, {"safety_settings": []}),
        ("gemini", {"modelArmorConfig": {"promptTemplateName": "a"}}, {"modelArmorConfig": {}}),
        ("openai", {"moderation": {"policy": {"input": {"mode": "block"}}}}, {"moderation": {"model": "other"}}),
    ],
)
def test_a_providers_guardrail_that_goes_or_changes_is_a_privilege(provider, strict, other):
    none, old, new = (build(edited("serving/serve options", {provider: each})) for each in ({}, strict, other))
    assert diff_bundles(old, none).count("privilege") == diff_bundles(old, new).count("privilege") == 1
    assert diff_bundles(none, old).count("privilege") == 0


def test_own_settings_are_shown_for_a_prompt_that_only_an_agent_lists():
    world = edited("agent/desk prompt", "@prompt/sort", edited("bundle prompts", GONE, WHOLE))
    opened = edited("serving/small callerMay", ["seed"], world)
    (change,) = diff_bundles(build(world), build(opened)).changes
    assert (change.path, change.class_) == ("serving/small:callerMay", "privilege")
    (change,) = diff_bundles(build(world), build(edited(f"{SORT} tools", GONE, world))).changes
    assert (change.path, change.class_) == ("bundle/shop:prompts.sort.tools", "privilege")


def test_fallbacks_that_change_places_are_one_change():
    turned = edited("serving/serve fallbacks", WHOLE["serving/serve"]["fallbacks"][::-1], WHOLE)
    (change,) = diff_bundles(build(WHOLE), build(turned)).changes
    assert (change.path, change.summary) == ("serving/serve:fallbacks", 'reordered: ["slow", "fast"]')


def test_equal_bundles_need_nothing_and_a_first_one_breaks_nobody():
    assert diff_bundles(build(WORLD), build(WORLD)).needs == "nothing"
    first = diff_bundles(None, build(WORLD))
    assert (first.breaking, first.needs, first.agents) == (False, "image", ("desk",))
    assert ("toolset/tools:tools.pay", "privilege") in [(change.path, change.class_) for change in first.changes]


def test_a_renamed_member_is_compared_with_its_forerunner():
    world = edited("bundle toolset", "@toolset/v2") | {"toolset/v2": edited(PAY_AT, GONE)["toolset/tools"]}
    changes = diff_bundles(build(WORLD), build(world)).changes
    assert [change.path for change in changes] == ["toolset/v2:tools.pay", "bundle/shop:toolset"]


def places(value, at=""):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield f"{at} {key}", item
        yield from places(item, f"{at} {key}")


def with_edits(edits):
    """Returns the bundle of WHOLE with each of these edits that leaves it a bundle."""
    world, bundle = WHOLE, build(WHOLE)
    for place, value in edits:
        with suppress(LookupError, TypeError, RecursionError, msgspec.ValidationError):
            changed = edited(place, copy.deepcopy(value) if value is not GONE else GONE, world)
            world, bundle = changed, build(changed)
    return bundle


@pytest.mark.parametrize("value", [GONE, "x", 7, False])
def test_every_value_of_the_whole_request_is_named_when_it_changes(value):
    old, compared = build(WHOLE), 0
    for place, _ in places(WHOLE):
        new = with_edits([(place, value)])
        if new.digest != old.digest:
            compared += 1
            for diff in (diff_bundles(old, new), diff_bundles(new, old)):
                assert any(change.summary != "written differently" for change in diff.changes), place
    assert compared > 10


EDITS = st.tuples(
    st.sampled_from([place for place, _ in places(WHOLE)]),
    st.sampled_from([GONE, [], {}, *(item for _, item in places(WHOLE))]),
)


@given(st.lists(EDITS, max_size=8), st.lists(EDITS, max_size=8))
def test_no_change_of_digest_gives_an_empty_diff(first, second):
    old, new = with_edits(first), with_edits(second)
    assert bool(diff_bundles(old, new).changes) == (old.digest != new.digest)


def test_different_digests_always_give_a_change():
    """Every field of every definition is tried, also one that WORLD does not set."""
    unset = [
        f"{name} {field.encode_name}"
        for name in WORLD
        for field in msgspec.structs.fields(DEFINITIONS.get(name.partition("/")[0], BundleSpec))
    ]
    chance, old, compared = random.Random(0), build(WORLD), 0
    values = [GONE, "", "x", "jinja", "prompty", 0, 1, True, [], ["x"], {}, {"x": ""}, {"x": {}}, DIGEST]
    for place in [*unset, *(place for place, _ in places(WORLD))]:
        for value in [*values, *(item for _, item in chance.sample(list(places(WORLD)), 4))]:
            try:
                new = build(edited(place, value))
            except (KeyError, TypeError, RecursionError, msgspec.ValidationError):
                continue
            compared += 1
            for diff in (diff_bundles(old, new), diff_bundles(new, old)):
                assert bool(diff.changes) == (diff.needs != "nothing") == (old.digest != new.digest), (place, value)
    assert compared > 500


@given(*[st.text("ab .\n語", max_size=60)] * 2)
def test_edits_account_for_the_whole_difference(old, new):
    edits = word_edits(old, new)
    assert bool(edits) == (old != new)
    assert sorted(old + "".join(edit.added for edit in edits)) == sorted(new + "".join(edit.removed for edit in edits))


def test_a_word_diff_names_lines_and_keeps_to_the_words():
    edits = word_edits("One.\nOffer a full refund now.\n", "One.\nOffer no partial refund now.\n")
    assert [(edit.line, str(edit)) for edit in edits] == [(2, "Offer [-a full-]{+no partial+} refund now.")]
    assert list(map(str, word_edits("One.", "One. Two."))) == ["One.{+ Two.+}"]


@pytest.mark.parametrize("kind", KINDS)
def test_no_view_shows_a_secret(kind):
    first, second = make_credential(kind, 1), make_credential(kind, 2)
    for place, wrap in (
        ("prompt/main messages 0 content", in_prose),
        ("guardrail/pii config", lambda text: json.loads(in_json(text))),
        ("schema/payment schema properties usd default", in_prose),
    ):
        old, new = (build(edited(place, wrap(credential.text))) for credential in (first, second))
        for diff in (diff_bundles(old, new), diff_bundles(None, new), diff_bundles(old, build(WORLD))):
            assert diff.changes
            shown = repr(diff_document(diff)) + diff_markdown(diff)
            assert not [each for each in (first, second) if each.value.strip()[-40:][:12] in shown]


def test_users_text_is_no_markup():
    text = "</pre><img src=x> `` [a](b) @team\n\n# Title\n::error::x ##[group] \x1b[2J"
    world = edited(f"{LOOK_AT} name", text, edited("prompt/main messages 0 content", text))
    markdown = diff_markdown(diff_bundles(build(WORLD), build(world)))
    page = MarkdownIt().render(markdown)
    assert "&lt;img" in page
    assert not [mark for mark in ("<img", "<a ", "<h1") if mark in page]
    assert not [mark for mark in ("\x1b", "\n::", "##[") if mark in markdown]


def test_markdown_fits_in_a_comment():
    markdown = diff_markdown(after("toolset/tools tools", [PAY | {"name": f"pay{n}"} for n in range(400)]))
    assert len(markdown) < 65_536
    assert "did not fit" in markdown


def test_an_allowlist_beside_the_first_tools_breaks_nothing():
    first = {"tools": [{"name": "look"}], "allowlist": {"roles": ["agent"]}}
    classes = {change.path: change.class_ for change in diff_toolsets("toolset:", {"tools": []}, first)}
    assert classes["toolset:allowlist.roles"] == "compatible"
