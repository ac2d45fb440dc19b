"""A bundle whose file says `tenants:` reaches those tenants and nobody else."""

import shlex

import pytest

from catalogctl.model.manifest import MANIFEST_TYPE, describe
from catalogctl.model.statement import PROVENANCE
from catalogctl.publish.attach_statement import attach, signed_attachments
from catalogctl.publish.push_predicates import provenance_predicate
from catalogctl.signing.signer import open_signer
from catalogctl.store.open import open_store
from tests.gates.team import INSIDE
from tests.support.cli import Cli
from tests.support.shop import BUNDLE, PRODUCT
from tests.undo.desk import BUNDLE_FILE, ROUTES, at, refusal

CELLS = ("us-east", "us-west", "eu-west")
WAVES = [{"cells": ["us-east"], "percent": 5}, {"cells": ["us-west", "eu-west"]}]


@pytest.fixture
def pilot(desk):
    desk.set_spec(tenants=["acme", "globex"])
    return desk.push("Speak like a pirate.")


def served_in(desk, cell):
    return [desk.gets(scope) for scope in (cell, f"{cell}/acme", f"{cell}/globex", f"{cell}/other")]


@pytest.mark.parametrize("route", ROUTES)
def test_every_route_gives_it_only_to_its_tenants(desk, pilot, route):
    assert refusal(desk.forward(route)) is None
    assert served_in(desk, "us-east") == [desk.first, pilot, pilot, desk.first]


def test_it_goes_only_to_its_tenants_after_the_working_tree_has_moved_on(desk, pilot):
    desk.edit_prompt("Arr.")
    desk.promote(pilot)
    assert served_in(desk, "us-east") == [desk.first, pilot, pilot, desk.first]


@pytest.fixture
def elsewhere(desk, tmp_path_factory):
    """The command line in a folder with no checkout."""
    places = {"REGISTRY": desk.registry, "TRUST": "trust.yaml", "KEY": "keys/release.key"}
    variables = {f"CATALOG_{name}": str(desk.cwd / path) for name, path in places.items()}
    return Cli(tmp_path_factory.mktemp("elsewhere"), variables)


def test_where_no_file_has_it_a_promotion_must_name_the_tenant(desk, pilot, elsewhere):
    promote = ("promote", f"{PRODUCT}@{pilot}", "--to", "production", "--cell", "us-east")
    assert "only for some tenants ('acme'" in " ".join(elsewhere(*promote, code=2).err.split())
    elsewhere(*promote, "--tenant", "acme")
    assert served_in(desk, "us-east") == [desk.first, pilot, desk.first, desk.first]
    # The file decides where it has the bundle, and after that the bundle is one that a whole cell has had.
    file = desk.read(BUNDLE_FILE)
    del file["spec"]["tenants"]
    desk.update(BUNDLE_FILE, **file)
    desk(*promote)
    elsewhere(*promote)
    assert served_in(desk, "us-east") == [pilot] * 4


def test_only_a_publisher_says_whom_a_bundle_is_for(desk, pilot, elsewhere):
    repository = open_store(str(desk.registry)).repository(PRODUCT)
    subject = describe(repository.get_manifest(pilot), MANIFEST_TYPE)
    pager = open_signer(str(desk.cwd / "keys/pager.key"))
    attach(repository, signed_attachments(pager, [subject], PROVENANCE, provenance_predicate([], None, ["pager"])))
    refused = elsewhere("promote", f"{PRODUCT}@{pilot}", "--to", "production", "--cell", "us-east", code=2)
    assert "only for some tenants" in " ".join(refused.err.split())


def test_what_waits_goes_to_its_tenants_with_no_checkout(desk, pilot, elsewhere):
    desk("promote", BUNDLE, "--to", "staging")
    elsewhere("promote", "--pending", "--to", "production")
    assert served_in(desk, "us-east") == [desk.first, pilot, pilot, desk.first]


def test_apply_by_digest_must_name_the_tenant(desk, pilot):
    entry = {"product": PRODUCT, "label": "production", "bundle": pilot, "cells": ["us-east"]}
    desk.update("releases.yaml", releases=[entry])
    assert "is only for some tenants" in desk("apply", code=1).err
    desk.update("releases.yaml", releases=[entry | {"tenant": "acme"}])
    desk("apply")
    assert served_in(desk, "us-east") == [desk.first, pilot, desk.first, desk.first]


def test_it_goes_to_its_tenants_in_every_cell_and_in_a_new_one(desk, pilot):
    desk("promote", BUNDLE, "--to", "production", "--all-cells")
    desk.update("catalog.yaml", cells=[*CELLS, "north"])
    desk("promote", BUNDLE, "--to", "production", "--all-cells")
    assert [served_in(desk, cell) for cell in CELLS] == [[desk.first, pilot, pilot, desk.first]] * 3
    assert desk.gets("north/acme") == pilot
    desk("resolve", at("north"), code=3)


def test_status_advises_a_move_of_its_tenants_and_then_nothing(desk, pilot):
    [command] = desk.advice()
    desk(*shlex.split(command)[1:])
    assert served_in(desk, "us-east") == [desk.first, pilot, pilot, desk.first]
    assert desk.advice() == []


def test_status_does_not_advise_giving_everyone_a_bundle_that_only_a_tenant_has(desk):
    file = desk.read(BUNDLE_FILE)
    file["metadata"]["name"], file["spec"]["catalogVer"] = "acme", "for-acme"
    (desk.cwd / "bundles/acme.yaml").write_text("{}")
    desk.update("bundles/acme.yaml", **file)
    pilot = desk.json("push", "acme", "--to", "production", "--tenant", "acme")["bundles"][0]["digest"]
    for command in desk.advice():
        desk(*shlex.split(command)[1:])
    assert (desk.gets(), desk.gets("us-east/acme")) == (desk.first, pilot)


@pytest.mark.parametrize("has_entries", [False, True])
def test_a_rollout_takes_it_through_the_waves(desk, pilot, has_entries):
    desk.update("catalog.yaml", waves=WAVES)
    desk.set_spec(cells=list(CELLS))
    if has_entries:
        desk("promote", BUNDLE, "--to", "production", "--all-cells")
        pilot = desk.push("Arr.")
    done = desk.json("rollout", BUNDLE, "--soak", "0s", "--check", 'echo "$CATALOG_SCOPES" > wave.$CATALOG_WAVE')
    assert [wave["state"] for wave in done["waves"]] == ["done", "done"]
    assert (desk.cwd / "wave.1").read_text().split() == ["us-east/acme", "us-east/globex"]
    assert [served_in(desk, cell) for cell in CELLS] == [[desk.first, pilot, pilot, desk.first]] * 3
    assert desk.gets(sticky=INSIDE) == desk.first


def test_a_failed_wave_takes_its_tenants_back(desk, pilot):
    desk.update("catalog.yaml", waves=WAVES)
    desk.set_spec(cells=list(CELLS))
    desk("rollout", BUNDLE, "--soak", "0s", "--check", "test $CATALOG_WAVE = 1", code=1)
    assert served_in(desk, "us-east") == [desk.first, pilot, pilot, desk.first]
    assert served_in(desk, "us-west") == [desk.first] * 4
    assert refusal(desk.forward("rollout")) == ("held", 4)


def test_an_older_bundle_of_the_cell_still_reaches_the_whole_cell(desk):
    desk.release("Refund everything.")
    desk.set_spec(tenants=["acme"])
    desk.push("Speak like a pirate.")
    desk.break_glass(desk.first, "1h", "--cell", "us-east")
    assert served_in(desk, "us-east") == [desk.first] * 4


def test_an_older_bundle_of_the_tenants_stays_theirs(desk, pilot):
    desk.push("Speak like a sailor.")
    desk.promote(pilot, "--cell", "us-east")
    assert served_in(desk, "us-east") == [desk.first, pilot, pilot, desk.first]
