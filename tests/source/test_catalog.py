import os
import subprocess
import sys

import pytest

from catalogctl.model.errors import InvalidInput, NotFound, UsageError
from catalogctl.model.limits import MAX_FILE_BYTES
from catalogctl.model.member import EMPTY_SERVING, EMPTY_TOOLSET
from catalogctl.source.catalog import Catalog, CatalogSettings, Wave
from catalogctl.source.draft import CanaryDefaults
from catalogctl.source.find_sources import find_sources
from tests.support.catalog_files import BUNDLE, BUNDLE_FILE, PROMPT_FILE, SHOP, TOOLS_FILE, edit, write

HOSTED = {
    "prompts/p.md": "Hi",
    "models/m.yaml": "{provider: a, name: b}",
    "bundles/b.yaml": "spec: {prompt: p, model: m}",
}
ZERO = "sha256:" + "0" * 64


def digest(root, path):
    return find_sources(Catalog(root), [root / path])[0].digest


def test_finding_and_settings(shop_folder, tmp_path):
    catalog = Catalog.find(shop_folder / "prompts")
    assert catalog.root == shop_folder.resolve()
    assert catalog.settings.waves[0] == Wave(("us-east",), 5, "30m")
    assert Catalog.find(tmp_path) is None
    assert Catalog(write(shop_folder, {"catalog.yaml": ""})).settings == CatalogSettings()
    with pytest.raises(InvalidInput, match=r"catalog\.yaml:1: unknown key 'regsitry'\. Did you mean 'registry'"):
        _ = Catalog(write(shop_folder, {"catalog.yaml": "regsitry: a"})).settings


def test_a_draft_has_the_defaults_for_promote():
    draft = Catalog(SHOP).draft(BUNDLE)
    assert (draft.path, draft.bundle.product, draft.cell) == (BUNDLE_FILE, "support-agent", "us-east")
    assert draft.canary == CanaryDefaults(5, "conversation_id", 0.1)
    assert len(draft.bundle.members) == 6


def test_an_unknown_bundle_gets_a_suggestion():
    with pytest.raises(NotFound, match=f"Did you mean '{BUNDLE}'"):
        Catalog(SHOP).draft("support-agent")


def test_what_is_left_out_is_the_empty_member(tmp_path):
    bundle = Catalog(write(tmp_path, HOSTED)).draft("b").bundle
    assert (bundle.product, bundle.spec.toolset, bundle.spec.serving_config) == (
        "b",
        EMPTY_TOOLSET.link,
        EMPTY_SERVING.link,
    )
    edit(tmp_path, "bundles/b.yaml", "model: m", f"model: m, toolset: '{EMPTY_TOOLSET.digest}'")
    assert digest(tmp_path, "bundles/b.yaml") == bundle.digest


@pytest.mark.parametrize("form", ["{id: support-system, digest: 'D'}", "{digest: 'D'}", "{configDigest: 'D'}", "'D'"])
def test_pins_do_not_change_the_digest(shop_folder, form):
    pinned = form.replace("'D'", digest(shop_folder, PROMPT_FILE))
    edit(shop_folder, BUNDLE_FILE, "{id: support-system}", pinned)
    edit(
        shop_folder,
        TOOLS_FILE,
        '"schema": "refund-order"',
        f'"schema_digest": "{digest(shop_folder, "schemas/refund-order.json")}"',
    )
    assert digest(shop_folder, BUNDLE_FILE) == digest(SHOP, BUNDLE_FILE)


def test_a_digest_alone_must_name_one_file(tmp_path):
    write(tmp_path, HOSTED | {"prompts/q.md": "Hi"})
    edit(tmp_path, "bundles/b.yaml", "prompt: p", f"prompt: '{digest(tmp_path, 'prompts/p.md')}'")
    with pytest.raises(InvalidInput, match=r"prompts/p\.md and prompts/q\.md both have"):
        Catalog(tmp_path).draft("b")


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"bundles/b.yaml": "spec:\n  prompt: q\n  model: m"}, "bundles/b.yaml:2: the catalog has no prompt 'q'"),
        ({"bundles/b.yaml": "spec: {prompt: ../prompts/p, model: m}"}, "has no prompt"),
        ({"bundles/b.yaml": f"spec:\n  prompt:\n    id: p\n    digest: {ZERO}"}, "bundles/b.yaml:4: the pin is"),
        ({"bundles/b.yaml": f"spec: {{prompt: '{ZERO}', model: m}}"}, "no valid prompt in the catalog has the digest"),
        ({"bundles/b.yaml": "spec: {prompt: p}"}, "needs either a hosted model"),
        ({"bundles/b.yaml": f"spec: {{prompt: p, model: m, weightDigest: '{ZERO}'}}"}, "needs either a hosted model"),
        ({"bundles/b.yaml": "spec: {prompt: p, model: m, agents: [a]}", "agents/a.yaml": "model: m"}, "'prompt'"),
        ({"prompts/p.txt": "Hi"}, "prompts/p.md:1: prompts/p.txt has the same id"),
        ({"prompts/p.md": "---\na: 1\nHi"}, "never closed"),
        ({"prompts/p.md": "---\na: 1\na: 2\n---\nHi"}, "prompts/p.md:3: duplicate key"),
        ({"prompts/p.md": "---\nSome text\n---\nHi"}, "Front matter holds keys and values"),
        ({"prompts/p.md": "\n---\na: 1\n---\nHi"}, "does not start on the first line"),
        ({"prompts/p.md": "---\ra: 1\r---\rHi"}, "lone CR"),
        ({"prompts/p.md": "---\nsyntax: mako\n---\nHi"}, "prompts/p.md:2: syntax must be"),
        ({"prompts/p.md": "\n"}, "has no text"),
    ],
)
def test_a_draft_refuses_with_file_and_line(tmp_path, files, expected):
    with pytest.raises(InvalidInput) as caught:
        Catalog(write(tmp_path, HOSTED | files)).draft("b")
    assert expected in str(caught.value)


def test_links_stay_inside_and_pipes_do_not_hang(tmp_path):
    root = write(tmp_path / "catalog", HOSTED)
    write(tmp_path, {"outside/a.md": "private"})
    (root / "prompts/in.md").symlink_to("p.md")
    (root / "prompts/out.md").symlink_to(tmp_path / "outside/a.md")
    (root / "prompts/loop.md").symlink_to("loop.md")
    (root / "tools").symlink_to(tmp_path / "outside")
    os.mkfifo(root / "prompts/pipe.md")
    assert digest(root, "prompts/in.md") == digest(root, "prompts/p.md")
    refused = {
        "prompts/out.md": "leaves the",
        "tools": "leaves the",
        "prompts/loop.md": "cannot read",
        "prompts/pipe.md": "a pipe",
    }
    for path, cause in refused.items():
        with pytest.raises(InvalidInput, match=cause):
            digest(root, path)


def test_a_bundle_past_the_limit_is_refused(tmp_path):
    write(tmp_path, HOSTED | {f"prompts/n{n}.md": f"{n:x<{MAX_FILE_BYTES}}" for n in range(16)})
    edit(tmp_path, "bundles/b.yaml", "model: m", f"model: m, prompts: {[f'n{n}' for n in range(16)]}")
    with pytest.raises(InvalidInput, match="64 MiB a bundle"):
        Catalog(tmp_path).draft("b")


def test_ids_and_stray_files(tmp_path):
    write(
        tmp_path,
        HOSTED | dict.fromkeys(["prompts/a/v1.2.md", "prompts/.x.md", "prompts/p.md~", "bundles/b.yaml.bak"], "x"),
    )
    assert [each.id for each in find_sources(Catalog(tmp_path), [])] == ["a/v1.2", "p", "m", "b"]
    assert [each.id for each in find_sources(Catalog(tmp_path), [], "model")] == ["m"]
    assert Catalog(tmp_path).bundle_ids() == ["b"]
    with pytest.raises(InvalidInput, match=r"'c\.ymal' is not a bundle file"):
        Catalog(write(tmp_path, {"bundles/c.ymal": ""})).bundle_ids()


def test_files_outside_a_catalog(tmp_path):
    write(
        tmp_path,
        {"x.md": (SHOP / PROMPT_FILE).read_bytes(), "y.json": (SHOP / "schemas/refund-order.json").read_bytes()},
    )
    assert find_sources(None, [tmp_path / "x.md"])[0].digest == digest(SHOP, PROMPT_FILE)
    assert find_sources(None, [tmp_path / "y.json"], "schema")[0].digest == digest(SHOP, "schemas/refund-order.json")
    assert find_sources(None, [SHOP / BUNDLE_FILE])[0].path == BUNDLE_FILE
    with pytest.raises(UsageError, match="--kind"):
        find_sources(None, [tmp_path / "y.json"])
    with pytest.raises(NotFound):
        find_sources(None, [tmp_path / "absent.md"])


@pytest.mark.parametrize(("path", "unused"), [("x.md", {"yaml", "jsonschema_rs"}), (SHOP / BUNDLE_FILE, set())])
def test_valid_files_load_no_heavy_library(tmp_path, path, unused):
    code = "import sys, catalogctl.source.find_sources as o; print(o.find_sources(None, sys.argv[1:])[0].digest)"
    code += "; print(*sys.modules)"
    file = write(tmp_path, {"x.md": "Hi"}) / path
    loaded = subprocess.run([sys.executable, "-c", code, file], capture_output=True, text=True, check=True).stdout
    assert {*loaded.split()}.isdisjoint({"jsonschema", "git", "rich", *unused})
