import json
import shutil

import pytest

from catalogctl import Resolver
from catalogctl.fetch.evidence import tagged
from catalogctl.model.definitions import Message, Prompt
from catalogctl.model.errors import BrokenHistory, Conflict, Untrusted
from catalogctl.model.member import Member
from catalogctl.model.names import OWNERS
from catalogctl.model.record import Change
from catalogctl.model.value import replace
from catalogctl.publish.pull_owned import plan_updates
from catalogctl.release.operator_edits import publish_edit
from catalogctl.release.ownership import own
from catalogctl.source.catalog import Catalog
from catalogctl.verify.ownership import OwnedDefinition
from tests.support.shop import BUNDLE, PRODUCT, PRODUCTION, Shop
from tests.support.world import PRODUCT as SHOP
from tests.support.world import US, World, bundle, tool

TOOLSET = "toolset/support-tools-v4"
TOOLS_FILE = "tools/support-tools-v4.json"
CI, OPERATOR = ("--key", "keys/ci.key"), ("--key", "keys/evals.key")


def change(shop, name, old, new):
    text = (shop.cwd / name).read_text()
    assert old in text
    (shop.cwd / name).write_text(text.replace(old, new))


@pytest.fixture
def developer(tmp_path):
    shop = Shop.make(tmp_path / "developer", str(tmp_path / "registry"))
    shop.update(
        "trust.yaml", roles=shop.read("trust.yaml")["roles"] | {"operator": ["evals"], "security": ["evals", "pager"]}
    )
    shop.release()
    assert shop.json("own", PRODUCT, TOOLSET, "--by", "operator", *CI)["version"] == 1
    return shop


@pytest.fixture
def desk(developer, tmp_path):
    """The operator's own copy of the files."""
    return Shop(shutil.copytree(developer.cwd, tmp_path / "operator"), developer.env)


def fix_description(desk):
    change(desk, TOOLS_FILE, "Look up one order", "Find one order")
    return desk.json("push", *OPERATOR)["bundles"][0]


def served_tools(shop):
    return json.dumps(shop.json("render", PRODUCTION, "--var", "locale=de", "--var", "product_tier=pro")["request"])


def test_an_operators_fix_is_kept_and_then_goes_back_to_git(developer, desk):
    fixed = fix_description(desk)
    assert fixed["changed"] and not desk.json("push", *OPERATOR)["bundles"][0]["changed"]
    developer("promote", fixed["ref"], "--to", "production")
    [signature] = [c for c in developer.json("verify", PRODUCTION)["results"][0]["checks"] if c["name"] == "signature"]
    assert signature["detail"].startswith("edited by the operator evals")

    developer.edit_prompt("Be brief.")
    pushed = developer.json("push", *CI)["bundles"][0]
    assert pushed["kept"] == [TOOLSET]
    developer("promote", BUNDLE, "--to", "production")
    assert "Find one order" in served_tools(developer) and "Be brief." in served_tools(developer)

    change(developer, TOOLS_FILE, "Refund part", "Pay back part")
    assert "pull --owned" in developer("push", *CI, code=4).err
    developer("pull", "--owned", code=4)
    change(developer, TOOLS_FILE, "Pay back part", "Refund part")
    developer("own", PRODUCT, TOOLSET, "--by", "code", *CI, code=4)
    assert developer.json("pull", "--owned")["files"] == [TOOLS_FILE]
    developer("own", PRODUCT, TOOLSET, "--by", "code", *OPERATOR)
    assert developer.json("push", *CI)["bundles"][0] == pushed | {"changed": False, "kept": []}
    assert [record["action"] for record in developer.json("log", f"{PRODUCT}:owners")["records"]] == [
        "return",
        "edit",
        "own",
    ]
    developer("rollback", PRODUCTION)
    assert developer.serves() == fixed["digest"]
    assert f"{PRODUCT}:owners" in [item["ref"] for item in developer.json("verify", "--all", "--history")["results"]]
    change(desk, TOOLS_FILE, "Find one order", "Get one order")
    assert "which code owns" in desk("push", *OPERATOR, code=1).err


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        (f"bundles/{BUNDLE}.yaml", "sha256:9f3c", "sha256:0000", "the weights or the image"),
        (f"bundles/{BUNDLE}.yaml", "sha256:77aa", "sha256:0000", "the weights or the image"),
        (f"bundles/{BUNDLE}.yaml", "rc3", "rc4", "the bundle's own fields"),
        ("prompts/support-system.md", "Offer a refund", "Always refund", "prompt/support-system, which code owns"),
        ("schemas/refund-order.json", '"exclusiveMinimum": 0', '"minimum": 0', "schema/refund-order, which code owns"),
    ],
)
def test_an_operator_changes_nothing_else(desk, name, old, new, cause):
    change(desk, name, old, new)
    assert f"an operator cannot change {cause}" in desk("push", *OPERATOR, code=1).err


def test_only_a_publisher_hands_over(developer):
    assert (
        "role publisher"
        in developer("own", PRODUCT, "prompt/support-system", "--by", "operator", *OPERATOR, code=1).err
    )
    developer("own", PRODUCT, "prompt/nothing", "--by", "operator", *CI, code=3)
    assert not developer.json("own", PRODUCT, TOOLSET, "--by", "operator", *CI)["changed"]


def test_what_code_owns_follows_git_under_an_operators_toolset(developer, desk):
    fix_description(desk)
    change(developer, "schemas/refund-order.json", '"exclusiveMinimum": 0', '"exclusiveMinimum": 7')
    developer("push", *CI)
    developer("promote", BUNDLE, "--to", "production")
    assert "Find one order" in served_tools(developer) and '"exclusiveMinimum": 7' in served_tools(developer)


def test_an_operator_is_an_author_of_every_bundle_with_the_edit(developer, desk):
    developer.update("trust.yaml", labels={"production": {"approvals": {"security": 1}}, "staging": {}})
    edited = fix_description(desk)["ref"]
    developer.edit_prompt("Be brief.")
    for ref in (edited, developer.json("push", *CI)["bundles"][0]["ref"]):
        developer("approve", ref, "--role", "security", "--for", "production", *OPERATOR)
        assert "evals is an author" in developer("promote", ref, "--to", "production", code=1).err
        developer("approve", ref, "--role", "security", "--for", "production", "--key", "keys/pager.key")
        developer("promote", ref, "--to", "production")


def test_an_edit_is_served_from_a_mirror_and_from_the_last_known_good(developer, desk, tmp_path):
    fixed = fix_description(desk)
    developer("promote", fixed["ref"], "--to", "production")
    developer("copy", "--to", tmp_path / "mirror")
    developer("verify", "--all", "--history", "--registry", tmp_path / "mirror")
    for source in ("published", "last-known-good"):
        with Resolver(tmp_path / "registry", trust=developer.cwd / "trust.yaml") as resolver:
            release = resolver.resolve(PRODUCT, "us-east")
            assert (release.bundle_digest, release.source) == (fixed["digest"], source)
        shutil.rmtree(tmp_path / "registry", ignore_errors=True)


BASE = bundle("A", tools=[tool()])
OTHER_PROMPT = Member.of("system", Prompt((Message("system", "Mine."),)))


@pytest.fixture
def world():
    world = World()
    world.set_policy(signers={"operator": {"key": world.pem("operator")}}, roles={"operator": ["operator"]})
    world.release(BASE)
    own(world.context("publisher"), SHOP, "toolset", "tools", "operator", [])
    return world


def forge_edit(world, edited, scope, taken=None, **fields):
    """Publishes and promotes `edited` as one who holds the operator's and the releaser's key, and checks nothing."""
    world.push(edited, key="operator", policy=None)
    content = world.reader().product(SHOP)
    signatures = {item: tuple(e.digest for e in tagged(content, [item.digest])) for item in (BASE, edited)}
    first = taken or world.log(f"{SHOP}:{OWNERS}")[-1].record
    change = Change(edited.digest, signatures[BASE], first.digest, base=BASE.digest)
    world.forge({scope: replace(change, **fields)}, key="operator", label=OWNERS, action="edit", on=taken or ...)
    world.forge({"us": Change(edited.digest, signatures[edited])})
    return world.verify(US)[0].error


def test_readers_accept_an_edit_of_what_is_owned(world):
    assert forge_edit(world, bundle("A", tools=[tool("other")]), "toolset/tools") is None


@pytest.mark.parametrize(
    ("edited", "scope", "fields", "error", "cause"),
    [
        (bundle("Mine.", tools=[tool("other")]), "toolset/tools", {}, Untrusted, "prompt/system, which code owns"),
        (bundle("Mine.", tools=[tool()]), "prompt/system", {}, BrokenHistory, "which no operator owned then"),
        (bundle("A", tools=[tool("other")]), "toolset/tools", {"evidence": ()}, Untrusted, "no publisher has signed"),
    ],
)
def test_readers_refuse_any_other_edit(world, edited, scope, fields, error, cause):
    refusal = forge_edit(world, edited, scope, **fields)
    assert type(refusal) is error and cause in refusal.message


def test_readers_refuse_an_edit_after_the_return_and_a_hand_over_by_an_operator(world):
    own(world.context("publisher"), SHOP, "toolset", "tools", "code", [])
    assert (
        "which no operator owned then" in forge_edit(world, bundle("A", tools=[tool("late")]), "toolset/tools").message
    )
    other = World()
    other.set_policy(signers={"operator": {"key": other.pem("operator")}}, roles={"operator": ["operator"]})
    other.release(BASE)
    taken = other.forge({"prompt/system": Change(BASE.digest)}, key="operator", label=OWNERS, action="own")
    assert "role publisher" in forge_edit(other, BASE.with_members([OTHER_PROMPT]), "prompt/system", taken).message


def test_an_edit_of_a_definition_that_code_owns_uploads_nothing(world):
    before = dict(world.repo.tag_map)
    with pytest.raises(Untrusted, match="code owns prompt/system"):
        publish_edit(world.context("operator"), BASE, [OTHER_PROMPT])
    assert world.repo.tag_map == before


def test_a_push_from_files_that_are_behind_undoes_no_colleagues_edit(developer, desk):
    for each in (developer, desk):
        each.update("trust.yaml", roles=each.read("trust.yaml")["roles"] | {"operator": ["evals", "pager"]})
    fix_description(desk)
    colleague = ("--key", "keys/pager.key")
    change(developer, TOOLS_FILE, "Refund part", "Pay back part")
    assert "would undo evals's edit" in developer("push", *colleague, code=4).err
    developer("pull", "--owned", "--force")
    change(developer, TOOLS_FILE, "Refund part", "Pay back part")
    developer("promote", developer.json("push", *colleague)["bundles"][0]["ref"], "--to", "production")
    assert "Find one order" in served_tools(developer) and "Pay back part" in served_tools(developer)


def test_pull_writes_no_products_version_over_anothers(developer):
    catalog = Catalog(developer.cwd)
    in_git = catalog.loader.by_id("prompt", "support-system").member()
    untouched = OwnedDefinition("prompt", in_git.id, (), (in_git,))
    edited = replace(untouched, versions=(in_git, Member("prompt", in_git.id, OTHER_PROMPT.content)))
    assert len(plan_updates(catalog, [edited])) == 1
    with pytest.raises(Conflict, match="two products"):
        plan_updates(catalog, [untouched, edited])
