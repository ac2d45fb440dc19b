"""Where a rollback goes, what it leaves alone, and what it tells the person who ran it."""

from tests.gates.team import INSIDE
from tests.support.shop import PRODUCT
from tests.undo.desk import at, refusal, short, warnings


def test_a_rollback_skips_what_is_held(desk):
    desk.release("Refund everything.")
    desk("rollback", at())
    desk.release("But ask first.")
    desk("rollback", at())
    assert desk.gets() == desk.first


def test_a_rollback_in_staging_leaves_production_alone_and_says_so(desk):
    desk.promote(desk.first, to="staging")
    bad = desk.release("Refund everything.", to="staging")
    desk.promote(bad)
    assert f"{short(bad)} is still production in us-east" in warnings(desk.json("rollback", at(label="staging")))
    assert desk.gets() == desk.gets("us-east/acme") == bad
    desk("verify", "--all", "--history")
    assert f"{at()} is served {short(bad)} although that is held" in "\n".join(desk.status()["notes"])


def test_a_rollback_in_staging_withholds_a_canary_of_the_bundle(desk):
    desk.promote(desk.first, to="staging")
    bad = desk.release("Refund everything.", to="staging")
    desk.promote(bad, to="canary")
    with desk.resolver(preload=f"{PRODUCT}/us-east") as running:
        assert running.resolve(PRODUCT, "us-east", sticky=INSIDE).bundle_digest == bad
        assert "stops the canary" in warnings(desk.json("rollback", at(label="staging")))
        running.reload()
        assert running.resolve(PRODUCT, "us-east", sticky=INSIDE).bundle_digest == desk.first
    assert desk.gets(sticky=INSIDE) == desk.first


def test_a_hold_of_another_label_does_not_refuse_a_rollback(desk):
    second = desk.release("Be brief.")
    for digest in (second, desk.first):
        desk.promote(digest, to="staging")
    desk("rollback", at(label="staging"))
    assert "held by an undo in another label" in warnings(desk.json("rollback", at()))
    assert desk.gets() == desk.first


def test_a_rollback_names_the_canary_that_it_ends_and_the_cells_that_keep_the_bundle(desk):
    bad = desk.release("Refund everything.", "--all-cells")
    canary = desk.release("But ask first.", to="canary")
    said = warnings(desk.json("rollback", at()))
    assert f"ends the canary {short(canary)} in us-east" in said
    assert f"{short(bad)} is still production in eu-west" in said and "us-west" in said
    assert desk.gets(sticky=INSIDE) == desk.first


def test_an_abort_says_where_the_bundle_is_still_served(desk):
    bad = desk.release("Refund everything.", to="canary")
    desk.promote(bad, "--cell", "us-west")
    assert f"{short(bad)} is still production in us-west" in warnings(desk.json("abort", at(label="canary")))


def test_the_console_says_where_the_bundle_is_still_served(desk):
    bad = desk.release("Refund everything.", "--all-cells")
    planned = desk.console("plan", action="rollback", label="production", scope="us-east")
    assert f"{short(bad)} is still production in eu-west" in warnings(planned)


def test_rollback_to_does_not_restore_a_held_bundle(desk):
    bad = desk.release("Refund everything.")
    desk("rollback", at())
    assert refusal(desk.json("rollback", at(), "--to", bad, code=4)) == ("held", 4)
    assert desk.gets() == desk.first


def test_retiring_a_cell_does_not_clear_its_hold(desk):
    desk.release("Refund everything.")
    desk("rollback", at())
    desk("retire", at())
    desk.edit_something_else()
    assert refusal(desk.forward("push")) == ("held", 4)
