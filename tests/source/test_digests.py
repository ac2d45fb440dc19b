"""A digest changes whenever what is served can change, and not when only the spelling does."""

import json
import os

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from catalogctl.model.definitions import Prompt, Schema
from catalogctl.source.catalog import Catalog
from catalogctl.source.loader import Loader
from catalogctl.source.tree import MemoryTree
from tests.support.catalog_files import (
    BUNDLE,
    BUNDLE_FILE,
    PROMPT_FILE,
    SERVING_FILE,
    SHOP,
    TOOLS_FILE,
    edit,
    json_values,
    texts,
    write,
)


def bundle(root):
    return Catalog(root).draft(BUNDLE).bundle


def member(kind, path, text):
    loader = Loader(MemoryTree({path: text.encode()}))
    return loader.load(loader.entries(kind)[0]).member()


SPELLINGS = [
    (SERVING_FILE, "0.2,", "0.20,"),
    (SERVING_FILE, "2048", "2.048e3"),
    (SERVING_FILE, '["</answer>"]', "'</answer>'  # one"),
    (SERVING_FILE, "{id: support-pii}", "support-pii"),
    (SERVING_FILE, "namespace: catalog", "labels: {team: a}"),
    (TOOLS_FILE, '"agent", "supervisor"', '"supervisor", "agent", "agent"'),
    (TOOLS_FILE, '"name": "get_order",', '"name": "get_order", "handler": "get_order",'),
    (TOOLS_FILE, '"toolset_id": "support-tools-v4",', ""),
    (TOOLS_FILE, ": 50,", ": 50.0,"),
    (PROMPT_FILE, "variables:", "author: someone\nsyntax: plain\nvariables:"),
    (BUNDLE_FILE, "percent: 5", "percent: 7"),
    (BUNDLE_FILE, "cell: us-east", "cell: us-west"),
    (BUNDLE_FILE, f"name: {BUNDLE}", "name: other"),
    (BUNDLE_FILE, "{id: support-system}", "{id: support-system, label: staging}\n  prompts: []\n  cells: [a]"),
]
CHANGES = [
    (PROMPT_FILE, "online shop.", "online shop. "),
    (PROMPT_FILE, "…", "..."),
    (PROMPT_FILE, "maxLength: 16", "maxLength: 17"),
    (PROMPT_FILE, "variables:", "syntax: literal\nvariables:"),
    (SERVING_FILE, "0.2,", "0,"),
    (SERVING_FILE, "2048", "2048, seed: 0"),
    (SERVING_FILE, "</answer>", "</a>"),
    (SERVING_FILE, "least-ttft", "random"),
    (SERVING_FILE, "sha256:fb01", "sha256:fb02"),
    (TOOLS_FILE, "its number", "its id"),
    (TOOLS_FILE, '"read"', '"write"'),
    (TOOLS_FILE, '"none"', '"payments-proxy-only"'),
    (TOOLS_FILE, "runner-support", "runner-other"),
    (TOOLS_FILE, ": 50,", ": 0,"),
    (TOOLS_FILE, '"amount_usd"', '"order_id"'),
    (TOOLS_FILE, '"name": "get_order",', '"name": "get_order", "handler": "other",'),
    (TOOLS_FILE, '"name": "get_order",', '"name": "get_order", "roles": [],'),
    (TOOLS_FILE, ', "supervisor"', ""),
    ("schemas/refund-order.json", '"exclusiveMinimum": 0', '"exclusiveMinimum": 1'),
    ("guardrails/support-pii.yaml", "block", "log"),
    (BUNDLE_FILE, "rc3", "rc4"),
    (BUNDLE_FILE, "product: support-agent", "product: other"),
    (BUNDLE_FILE, "sha256:9f3c", "sha256:9f3d"),
    (BUNDLE_FILE, "vllm@", "other@"),
    (BUNDLE_FILE, "spec:", "spec:\n  evalDataset: a"),
    (BUNDLE_FILE, "spec:", "spec:\n  weightUri: a"),
]


@pytest.mark.parametrize(("path", "old", "new"), SPELLINGS)
def test_spelling_keeps_the_bundle_digest(shop_folder, path, old, new):
    edit(shop_folder, path, old, new)
    assert bundle(shop_folder).digest == bundle(SHOP).digest


@pytest.mark.parametrize(("path", "old", "new"), CHANGES)
def test_content_changes_the_bundle_digest(shop_folder, path, old, new):
    edit(shop_folder, path, old, new)
    assert bundle(shop_folder).digest != bundle(SHOP).digest


@pytest.mark.parametrize("ending", [b"", b"\r\n\r\n"])
def test_a_clone_saved_on_windows_gives_the_same_bundle(shop_folder, ending):
    for file in shop_folder.rglob("*.*"):
        file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().rstrip(b"\n").replace(b"\n", b"\r\n") + ending)
        file.chmod(0o600)
        os.utime(file, (0, 0))
    saved = bundle(shop_folder)
    assert saved.digest == bundle(SHOP).digest
    assert saved.follow(Prompt, saved.spec.prompt).messages[0].content.startswith("You are the support agent")


def test_the_order_of_properties_is_kept_and_counts(shop_folder):
    def order(of):
        return list(of.follow(Schema, of.serving.structured_output).schema["properties"])

    edit(shop_folder, "schemas/support-answer.json", '"reasoning": {', '"x": {')
    edit(shop_folder, "schemas/support-answer.json", '"answer": {', '"reasoning": {')
    edit(shop_folder, "schemas/support-answer.json", '"x": {', '"answer": {')
    assert (order(bundle(SHOP)), order(bundle(shop_folder))) == (["reasoning", "answer"], ["answer", "reasoning"])
    assert bundle(shop_folder).digest != bundle(SHOP).digest


def test_the_order_of_tools_counts(shop_folder):
    toolset = json.loads((shop_folder / TOOLS_FILE).read_bytes())
    toolset["tools"].reverse()
    assert bundle(write(shop_folder, {TOOLS_FILE: json.dumps(toolset)})).digest != bundle(SHOP).digest


def test_the_order_of_further_prompts_does_not_count(shop_folder):
    write(shop_folder, {"prompts/a.md": "A", "prompts/b.txt": "B"})
    edit(shop_folder, BUNDLE_FILE, "spec:", "spec:\n  prompts: [a, b]")
    first = bundle(shop_folder).digest
    edit(shop_folder, BUNDLE_FILE, "[a, b]", "[b, support-system, {id: a}, b]")
    assert bundle(shop_folder).digest == first != bundle(SHOP).digest


@pytest.mark.parametrize(
    ("kind", "path", "spellings"),
    [
        ("prompt", "prompts/a.md", [f"---\nvariables: {each}\n---\nx" for each in ("[a, b]", "{b: {}, a: }")]),
        ("prompt", "prompts/a.md", ["x", "---\n---\nx\n", "--- \nvariables: []\nsyntax: literal\n---\nx"]),
        ("serving", "serving/a.yaml", ["spec:", "spec: {sampling: {}, stop: [], router: }"]),
        ("toolset", "tools/a.yaml", ["tools:", "tools: []\nallowlist: {}"]),
    ],
)
def test_spellings_of_one_member(kind, path, spellings):
    assert len({member(kind, path, text).digest for text in spellings}) == 1


def test_words_that_yaml_1_1_would_change_stay_as_typed():
    assert member("serving", "serving/a.yaml", "spec: {stop: [NO, 1:30]}").definition.stop == ("NO", "1:30")


def as_yaml(value, random, indent=""):
    """Block YAML, with keys in any order, comments and any indentation."""
    deeper = indent + " " * random.randint(1, 4)
    if isinstance(value, dict) and value:
        items = random.sample(list(value.items()), len(value))
        return "".join(f"\n{indent}{as_yaml(key, random)}: {as_yaml(item, random, deeper)}" for key, item in items)
    if isinstance(value, list) and value:
        return "".join(f"\n{indent}# note\n{indent}- {as_yaml(item, random, deeper)}" for item in value)
    if isinstance(value, str):
        return '"' + "".join(each if each.isalnum() else f"\\U{ord(each):08x}" for each in value) + '"'
    return f"{value:.16e}" if isinstance(value, float) else json.dumps(value)


def typed(value):
    """Equal exactly when the JSON values are: Python takes True for 1."""
    if isinstance(value, dict):
        return {key: typed(item) for key, item in value.items()}
    return [typed(item) for item in value] if isinstance(value, list) else (isinstance(value, bool), value)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(json_values, st.randoms(use_true_random=False), st.sampled_from(["\n", "\r\n"]))
def test_spelling_never_changes_a_digest(value, random, newline):
    spelt = member("guardrail", "guardrails/b.yml", as_yaml([value], random).replace("\n", newline))
    assert spelt.digest == member("guardrail", "guardrails/a.json", json.dumps([value])).digest


@settings(derandomize=True, max_examples=200, deadline=None)
@given(json_values)
def test_all_content_reaches_the_digest(value):
    stored = member("guardrail", "guardrails/a.json", json.dumps([value]))
    assert typed(json.loads(stored.content)["config"]) == typed([value])


@settings(derandomize=True, max_examples=200, deadline=None)
@given(texts, texts)
def test_every_character_of_a_prompt_counts(one, other):
    assume(one != other and not any(mark in one + "|" + other for mark in ("\r\n", "\0")))
    first, second = (member("prompt", "prompts/a.md", f"<{text}>") for text in (one, other))
    assert first.digest != second.digest
