"""An operator's push of several bundles publishes none if one is refused, and never publishes one unsaid."""

import pytest

from catalogctl.model.errors import Conflict, Unreachable
from catalogctl.release import operator_edits
from catalogctl.source.catalog import Catalog
from tests.support.shop import BUNDLE, PRODUCT, Shop

CI, OPERATOR = ("--key", "keys/ci.key"), ("--key", "keys/evals.key")


@pytest.fixture
def shop(tmp_path):
    """The product `wine` shares the shop's prompt, and is pushed after it."""
    shop = Shop.make(tmp_path / "shop")
    shop.update("trust.yaml", roles=shop.read("trust.yaml")["roles"] | {"operator": ["evals"]})
    source = shop.read(f"bundles/{BUNDLE}.yaml")
    source["metadata"]["name"] = source["metadata"]["labels"]["catalog.corp/product"] = "wine"
    del source["spec"]["toolset"]
    shop.write({"bundles/wine.yaml": source})
    shop("push", *CI)
    return shop


def hand_over_and_edit(shop, *products):
    prompt = Catalog(shop.cwd).draft(BUNDLE).bundle.spec.prompt.id
    for product in products:
        shop("own", product, f"prompt/{prompt}", "--by", "operator", *CI)
    shop.edit_prompt("Be brief.")


def test_one_refused_bundle_publishes_no_edit(shop):
    hand_over_and_edit(shop, PRODUCT)
    before = shop.stored()
    error = shop.json("push", *OPERATOR, code=1)["error"]
    assert shop.stored() == before
    assert (error["place"], error["hint"].startswith("Nothing was pushed.")) == ("bundles/wine.yaml", True)
    assert shop.json("push", BUNDLE, *OPERATOR)["bundles"][0]["changed"]


@pytest.mark.parametrize("failure", [Unreachable("it is down"), Conflict("it moved", hint="Nothing was pushed. Pull.")])
def test_a_later_failure_says_what_was_published(shop, monkeypatch, failure):
    hand_over_and_edit(shop, PRODUCT, "wine")
    write_moves = operator_edits.write_moves

    def fail_for_wine(context, plans):
        if plans[0].ref.product == "wine" and not context.dry_run:
            raise failure
        return write_moves(context, plans)

    with monkeypatch.context() as patch:
        patch.setattr(operator_edits, "write_moves", fail_for_wine)
        document = shop.json("push", *OPERATOR, "--to", "staging", code=failure.exit_code)
    assert ([(each["id"], each["changed"]) for each in document["bundles"]], document["moves"]) == (
        [(BUNDLE, True)],
        [],
    )
    assert f"The edit of {BUNDLE} was published." in document["error"]["hint"]
    assert "Nothing was pushed" not in document["error"]["hint"]
    assert [each["changed"] for each in shop.json("push", *OPERATOR)["bundles"]] == [False, True]
