"""Commands hand on what the next one needs, so that nobody copies a digest by hand."""

import re

import pytest

from catalogctl import Resolver
from catalogctl.model.errors import CatalogError, NotFound
from tests.support.cli import Cli
from tests.support.shop import BUNDLE, PRODUCT, PRODUCTION


def test_quiet_prints_only_the_digest(shop, tmp_path):
    digest = shop.release()
    assert shop("resolve", PRODUCTION, "--quiet").out == f"{digest}\n"
    assert shop("digest", BUNDLE, "--quiet").out == f"{digest}\n"
    assert Cli(tmp_path)("digest", BUNDLE, "-q", "-C", "shop").out == f"{digest}\n"
    assert shop("resolve", f"{PRODUCT}/us-east:staging", "-q", code=3).out == ""


def test_a_file_comes_before_a_bundles_id(shop):
    (shop.cwd / BUNDLE).mkdir()
    assert shop.json("digest", BUNDLE)["objects"] == []


def test_rollback_gives_the_command_for_the_other_scopes(shop):
    both = ("--cell", "us-east", "--cell", "us-west")
    good = shop.release(None, *both)
    shop.release("Bad.", *both)
    [planned] = shop.json("rollback", PRODUCTION, "--dry-run")["warnings"]
    [warning] = shop.json("rollback", PRODUCTION)["warnings"]
    assert planned == warning
    assert "still production in us-west." in warning
    assert shop.json(*warning.split("`")[1].split()[1:])["warnings"] == []
    assert shop.serves(f"{PRODUCT}/us-west:production") == good


def test_rollback_of_the_only_scope_does_not_warn(shop):
    shop.release()
    shop.release("Bad.")
    assert shop.json("rollback", PRODUCTION)["warnings"] == []


def test_approve_shows_the_digest_that_revokes_it(shop):
    shop.push()
    approve = ("approve", BUNDLE, "--role", "security", "--for", "production", "--key", "keys/security-lead.key")
    shown = shop(*approve).out
    assert shop.json(*approve)["statement_digest"] in shown


def test_a_missing_label_is_suggested(shop):
    assert f"{PRODUCTION}." in shop("log", f"{PRODUCT}/us-east", code=2).err


def test_render_says_how_to_give_a_variable(shop):
    assert "--var NAME=VALUE" in shop("render", BUNDLE, code=1).err


def test_an_unknown_cell_gets_the_cells_that_exist(shop):
    shop.release()
    typo, expected = f"{PRODUCT}/us-eats:production", "The label has us-east. Did you mean us-east?"
    for command in ("rollback", "retire", "resolve", "log"):
        assert shop.json(command, typo, code=3)["error"]["hint"] == expected
    with pytest.raises(NotFound) as caught:
        Resolver(
            shop.cwd / shop.read("catalog.yaml")["registry"],
            trust=shop.cwd / "trust.yaml",
            preload=f"{PRODUCT}/default",
        )
    assert caught.value.hint == "The label has us-east. Name one of those."


def test_the_help_lists_every_exit_code(shop):
    listed = re.findall(r"\d", shop("--help").out.partition("Exit codes:")[2])
    assert set(map(int, listed)) == {0, *(kind.exit_code for kind in CatalogError.__subclasses__())}
