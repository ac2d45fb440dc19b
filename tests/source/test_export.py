import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from catalogctl.lint.run import lint
from catalogctl.model.bundle import Bundle, BundleSpec
from catalogctl.model.definitions import Guardrail, Message, Model, Prompt, Schema, Serving, Tool, ToolSandbox, Toolset
from catalogctl.model.errors import InvalidInput
from catalogctl.model.member import EMPTY_SERVING, EMPTY_TOOLSET, Member
from catalogctl.source.catalog import Catalog
from catalogctl.source.loader import Loader
from catalogctl.source.tree import MemoryTree
from catalogctl.source.write_bundle import bundle_files
from tests.support.catalog_files import BUNDLE, SHOP, json_values, texts, write

prompt_texts = (
    st.lists(texts, max_size=3).map(lambda parts: "".join(parts).replace("\0", "").rstrip("\n")).filter(str.strip)
)


def bundle_of(prompt, toolset=EMPTY_TOOLSET, serving=EMPTY_SERVING, *others):
    prompt, model = Member.of("a/1.0", prompt), Member.of("no", Model("openai", "1e3"))
    members = {(each.kind, each.id): each for each in (prompt, model, toolset, serving, *others)}
    spec = BundleSpec("p", prompt.link, toolset.link, serving.link, model.link, catalog_ver="2026.10")
    return Bundle.of(spec, lambda kind, link: members[kind, link.id])


def read_back(bundle):
    return Loader(MemoryTree(bundle_files(bundle))).by_id("bundle", "p").draft().bundle


def test_the_example_comes_back_whole_and_lints_clean(tmp_path):
    bundle = Catalog(SHOP).draft(BUNDLE).bundle
    pulled = Catalog.find(write(tmp_path, bundle_files(bundle)))
    assert pulled.draft("support-agent").bundle == bundle
    assert lint(pulled) == []


@pytest.mark.parametrize("text", ["---", "---\na: 1\n---\nx", "\n---\na: 1", "a\r", "a\r\nb\rc", "\ufeffx", "\n\nx "])
def test_awkward_prompts_come_back(text):
    bundle = bundle_of(Prompt((Message("system", text),)))
    assert read_back(bundle) == bundle


@settings(derandomize=True, max_examples=200, deadline=None)
@given(prompt_texts, json_values, texts, st.booleans())
def test_any_bundle_comes_back(text, value, words, with_variables):
    shape = {"properties": {"z": {}, words: {"default": value}, "a": {}}}
    schema, guardrail = Member.of("s", Schema(shape)), Member.of("g", Guardrail([value]))
    tools = (
        Tool("t", words, "read", ToolSandbox("none"), shape, roles=()),
        Tool("u", "", "money", ToolSandbox("x"), schema=schema.link),
    )
    serving = Serving(stop=(words or "x",), structured_output=schema.link, guardrails=guardrail.link)
    prompt = Prompt((Message("system", text),), {"a": shape} if with_variables else {})
    bundle = bundle_of(prompt, Member.of("t", Toolset(tools)), Member.of("s", serving), schema, guardrail)
    assert read_back(bundle) == bundle


def test_what_no_file_can_say_is_refused():
    with pytest.raises(InvalidInput, match="cannot be written as files"):
        bundle_files(bundle_of(Prompt(())))
