import hashlib
import json
import shutil
import subprocess
from contextlib import closing

import pytest

from catalogctl.model.errors import InvalidInput
from catalogctl.source.file_tree import DirectoryTree
from catalogctl.source.git_revision import Revision
from tests.support.cli import Cli
from tests.support.corpus import CORPUS, needs_corpus
from tests.support.shop import BUNDLE, PRODUCT, PRODUCTION, PROMPT, Shop

TOOLS, REFUND = "tools/support-tools-v4.json", "schemas/refund-order.json"


def git(folder, *arguments):
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    subprocess.run(["git", *identity, *map(str, arguments)], cwd=folder, check=True, capture_output=True)


def commit(shop):
    git(shop.cwd.parent, "add", "--force", ".")
    git(shop.cwd.parent, "commit", "--allow-empty", "-m", "Save")


@pytest.fixture
def saved(tmp_path):
    """The shop, committed in a subfolder of a repository."""
    shop = Shop.make(tmp_path / "repository" / "shop")
    git(shop.cwd.parent, "init")
    git(shop.cwd.parent, "commit", "--allow-empty", "-m", "Start")
    commit(shop)
    return shop


def diff(cli, *arguments, code=0):
    return json.loads(cli("diff", *arguments, "--json", code=code).out)


def found(document):
    return [(change["path"], change["class"]) for change in document["changes"]]


def replace_in(shop, name, old, new):
    text = (shop.cwd / name).read_text()
    assert old in text
    (shop.cwd / name).write_text(text.replace(old, new))


def test_labels_digests_drafts_and_files_mix(shop):
    digest = shop.release()
    assert diff(shop, PRODUCTION, BUNDLE)["needs"] == "nothing"
    shop.edit_prompt("Be kind.")
    for old, new in (
        (PRODUCTION, BUNDLE),
        (f"{PRODUCT}@{digest[:19]}", f"bundles/{BUNDLE}.yaml"),
        (PRODUCTION, PROMPT),
    ):
        document = diff(shop, old, new)
        assert found(document) == [("prompt/support-system:messages[0]", "wording")]
        assert (document["breaking"], document["needs"]) == (False, "reload")
    assert "Be kind.+}" in shop("diff", PRODUCTION, BUNDLE).out
    assert "Be kind.</ins>" in shop("diff", PRODUCTION, BUNDLE, "--format", "markdown").out
    assert diff(shop, PRODUCTION, BUNDLE, "--kind", "toolset")["changes"] == []


def test_a_label_is_verified(shop):
    shop.release()
    shop.update("trust.yaml", roles=shop.read("trust.yaml")["roles"] | {"releaser": ["ci"]})
    assert diff(shop, PRODUCTION, BUNDLE, code=1)["error"]["code"] == "untrusted"


def test_a_loose_schema_is_judged_as_the_catalog_uses_its_twin(shop):
    for name, breaking in (("schemas/support-answer.json", True), (REFUND, False)):
        (shop.cwd / "new.json").write_text(json.dumps(shop.read(name) | {"required": []}))
        assert diff(shop, name, "new.json", "--kind", "schema")["breaking"] is breaking


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ((PROMPT,), 2),
        ((PROMPT, TOOLS), 2),
        (("prompts", PROMPT), 2),
        ((PROMPT, PROMPT, "--fail-on", "wording"), 2),
        ((PROMPT, "prompts/none.md"), 3),
        ((BUNDLE, "none"), 3),
        (("--base", "none"), 3),
        (("--base=--all",), 3),
        (("--base", "HEAD", "prompts/none.md"), 3),
    ],
)
def test_wrong_arguments(saved, arguments, code):
    assert diff(saved, *arguments, code=code)["error"]["hint"]


def test_base_names_each_change_once_with_all_that_it_affects(saved):
    shutil.copy(saved.cwd / f"bundles/{BUNDLE}.yaml", saved.cwd / "bundles/twin.yaml")
    commit(saved)
    assert "No changes" in saved("diff", "--base", "HEAD").out
    replace_in(saved, TOOLS, '_usd": 50', '_usd": 500')
    assert diff(saved, "--base", "HEAD", "--fail-on", "breaking")["bundles"] == [BUNDLE, "twin"]
    diff(saved, "--base", "HEAD", "--fail-on", "privilege", code=1)
    saved.update(REFUND, maxProperties=1)
    tool = "toolset/support-tools-v4:tools.refund_order"
    assert found(diff(saved, "--base", "HEAD", "--fail-on", "breaking", code=1)) == [
        (f"{tool}.parameters", "breaking"),
        (f"{tool}.requires_human_approval_above_usd", "privilege"),
    ]
    only = diff(saved, "--base", "HEAD", REFUND)
    assert (found(only), only["bundles"]) == ([("schema/refund-order", "breaking")], [BUNDLE, "twin"])
    assert diff(saved, "--base", "HEAD", "prompts")["changes"] == []


def test_base_follows_a_renamed_file(saved):
    (saved.cwd / TOOLS).rename(saved.cwd / "tools/support-tools-v5.json")
    replace_in(saved, f"bundles/{BUNDLE}.yaml", "-v4", "-v5")
    assert found(diff(saved, "--base", "HEAD")) == [(f"bundle/{BUNDLE}:toolset", "compatible")]


def test_base_names_changes_to_the_policy_and_its_keys(saved):
    saved.update("trust.yaml", roles=saved.read("trust.yaml")["roles"] | {"releaser": ["release", "ci"]})
    shutil.copy(saved.cwd / "keys/pager.pub", saved.cwd / "keys/evals.pub")
    document = diff(saved, "--base", "HEAD")
    assert found(document) == [
        ("trust.yaml:signers.evals.key", "privilege"),
        ("trust.yaml:roles.releaser", "privilege"),
    ]
    assert document["needs"] == "nothing"
    assert "sha256:" in document["changes"][0]["detail"]


def test_base_before_the_catalog_existed(saved):
    document = diff(saved, "--base", "HEAD~1")
    every = sorted(path.stem for path in (saved.cwd / "bundles").iterdir())
    assert (document["breaking"], document["bundles"], len(document["warnings"])) == (False, every, 1)


def test_an_invalid_file_is_an_error_now_and_undecided_before(saved):
    text = (saved.cwd / TOOLS).read_text()
    (saved.cwd / TOOLS).write_text("{")
    assert diff(saved, "--base", "HEAD", code=1)["error"]["place"].startswith(TOOLS)
    commit(saved)
    (saved.cwd / TOOLS).write_text(text)
    assert ("toolset/support-tools-v4", "breaking") in found(diff(saved, "--base", "HEAD"))


def test_a_shallow_clone_says_what_it_lacks(saved, tmp_path):
    git(tmp_path, "clone", "--depth", "1", saved.cwd.parent.as_uri(), "clone")
    clone = Cli(tmp_path / "clone" / "shop")
    assert diff(clone, "--base", "HEAD")["changes"] == []
    assert "shallow" in diff(clone, "--base", "HEAD~1", code=3)["error"]["hint"]


def test_a_revision_reads_like_its_checkout(saved):
    prompts = saved.cwd / "prompts"
    links = {"same.md": "support-system.md", "round.md": "../../shop/prompts/same.md", "out.md": "../../outside.md"}
    for name, target in (links | {"loop.md": "loop.md", "gone.md": "none.md", "folder": "../schemas"}).items():
        (prompts / name).symlink_to(target)
    for name in (".hidden.md", "old.md~", "tab\tand ü.md", "../../outside.md"):
        (prompts / name).write_text(name)
    (prompts / "large.md").write_bytes(b"x" * 5_000_000)
    (saved.cwd / "guardrails").rename(saved.cwd / "kept")
    (saved.cwd / "guardrails").symlink_to("kept")
    commit(saved)

    def contents(tree):
        for path in sorted(path for folder in ("prompts", "guardrails", "none") for path in tree.files(folder)):
            try:
                yield path, tree.read(path)
            except InvalidInput:
                yield path, None

    with closing(Revision(saved.cwd, "HEAD")) as revision:
        ours = dict(contents(revision))
    assert ours == dict(contents(DirectoryTree(saved.cwd)))
    assert (ours["prompts/round.md"], ours["prompts/out.md"]) == ((saved.cwd / PROMPT).read_bytes(), None)


def test_raw_tools_compare_across_shapes(shop):
    tool = shop.read(TOOLS)["tools"][0]
    named = {"name": tool["name"], "description": tool["description"]}
    files = {
        "openai.json": [{"type": "function", "function": named | {"parameters": tool["parameters"]}}],
        "anthropic.json": [named | {"input_schema": tool["parameters"]}],
        "safe.json": {"tools": [named | {"inputSchema": tool["parameters"], "annotations": {"readOnlyHint": True}}]},
        "unsafe.json": {"tools": [named | {"inputSchema": tool["parameters"]}]},
    }
    for name, value in files.items():
        (shop.cwd / name).write_text(json.dumps(value))
    assert diff(shop, "openai.json", "anthropic.json")["changes"] == []
    assert [class_ for _, class_ in found(diff(shop, "safe.json", "unsafe.json"))] == ["privilege"]
    assert found(diff(shop, TOOLS, "safe.json")) == [("toolset/safe:tools.refund_order", "breaking")]


@needs_corpus
@pytest.mark.parametrize("kind", ["toolset", "schema"])
def test_real_tools_at_two_commits(kind):
    history = CORPUS / "tool-history"
    expected = {name: case["class"] for name, case in json.loads((history / "expected.json").read_text()).items()}
    gravest = {
        name: found(diff(Cli(history / name), "before.json", "after.json", "--kind", kind))[0][1] for name in expected
    }
    assert gravest == expected


@pytest.mark.parametrize(
    ("old", "new", "class_"),
    [
        ([], ["acme"], "compatible"),
        (["acme", "initech"], ["acme"], "compatible"),
        (["acme"], ["acme", "initech"], "privilege"),
        (["acme"], [], "privilege"),
    ],
)
def test_a_bundle_that_reaches_more_tenants_is_a_privilege(saved, old, new, class_):
    def restrict(tenants):
        spec = saved.read(f"bundles/{BUNDLE}.yaml")["spec"]
        spec.pop("tenants", None)
        saved.update(f"bundles/{BUNDLE}.yaml", spec=spec | ({"tenants": tenants} if tenants else {}))

    restrict(old)
    commit(saved)
    restrict(new)
    assert found(diff(saved, "--base", "HEAD")) == [(f"bundle/{BUNDLE}:tenants", class_)]


def test_a_file_in_git_lfs_is_compared_by_its_content(saved):
    text = (saved.cwd / PROMPT).read_bytes()
    oid = hashlib.sha256(text).hexdigest()
    (saved.cwd / PROMPT).write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {len(text)}\n")
    commit(saved)
    (saved.cwd / PROMPT).write_bytes(text)
    assert found(diff(saved, "--base", "HEAD")) == []
    stored = saved.cwd.parent / ".git/lfs/objects" / oid[:2] / oid[2:4] / oid
    stored.parent.mkdir(parents=True)
    stored.write_bytes(text)
    saved.edit_prompt("Be brief.")
    assert [class_ for _, class_ in found(diff(saved, "--base", "HEAD"))] == ["wording"]
