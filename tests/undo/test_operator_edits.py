"""No operator's edit is lost or kept without a word."""

import json
import shutil

import pytest

from tests.support.shop import PRODUCT, PROMPT
from tests.undo.desk import Desk, ref, refusal

ANN, BOB = ("--key", "keys/eval-lead.key"), ("--key", "keys/security-lead.key")
ORIGINAL = "late or damaged"


@pytest.fixture
def checkout(desk, tmp_path):
    """Makes another copy of the files. Operators own the prompt."""
    desk.replace(PROMPT, "variables:\n", "# Legal reviewed this.\nvariables:  # The app sends these.\n")
    desk("own", PRODUCT, "prompt/support-system", "--by", "operator")
    return lambda name: Desk(shutil.copytree(desk.cwd, tmp_path / name), desk.env)


def push_edit(operator, key, old, new, code=0):
    operator.replace(PROMPT, old, new)
    return operator.json("push", *key, code=code)


def next_prompt(desk):
    """The prompt that the pipeline would release now."""
    return json.dumps(desk.json("render", ref(desk.push()), "--var", "locale=de", "--var", "product_tier=pro"))


def test_restoring_the_earlier_text_takes_the_bad_edit_out(desk, checkout):
    ann = checkout("ann")
    push_edit(ann, ANN, ORIGINAL, "late or not")
    assert "late or not" in next_prompt(desk)
    [restored] = push_edit(ann, ANN, "late or not", ORIGINAL)["bundles"]
    assert restored["changed"] and ORIGINAL in next_prompt(desk)


def test_another_operator_can_restore_the_text_after_a_pull(desk, checkout):
    ann, bob = checkout("ann"), checkout("bob")
    push_edit(ann, ANN, ORIGINAL, "late or not")
    bob("pull", "--owned")
    push_edit(bob, BOB, "late or not", ORIGINAL)
    assert ORIGINAL in next_prompt(desk)


def test_a_checkout_that_may_only_be_behind_is_refused(desk, checkout):
    ann, bob = checkout("ann"), checkout("bob")
    push_edit(ann, ANN, ORIGINAL, "late or lost")
    (bob.cwd / ".catalog/owned.json").unlink(missing_ok=True)
    assert refusal(bob.json("push", *BOB, code=4)) == ("conflict", 4)
    assert "late or lost" in next_prompt(desk)


@pytest.mark.parametrize("has_pulled", [False, True])
def test_the_later_of_two_edits_to_one_line_is_refused(desk, checkout, has_pulled):
    ann, bob = checkout("ann"), checkout("bob")
    if has_pulled:
        bob("pull", "--owned")
    push_edit(ann, ANN, ORIGINAL, "late or lost")
    refused = push_edit(bob, BOB, ORIGINAL, "late or wet", code=4)
    assert "eval-lead" in refused["error"]["message"] and "late or lost" in next_prompt(desk)
    bob("pull", "--owned", "--force")
    push_edit(bob, BOB, "late or lost", "late, lost or wet")
    assert "late, lost or wet" in next_prompt(desk)


def test_the_later_of_two_edits_is_refused_when_operators_share_a_key(desk, checkout):
    ann, bob = checkout("ann"), checkout("bob")
    bob("pull", "--owned")
    push_edit(ann, ANN, ORIGINAL, "late or lost")
    push_edit(bob, ANN, ORIGINAL, "late or wet", code=4)
    assert "late or lost" in next_prompt(desk)


@pytest.mark.parametrize("tag", ["owners.1.door", "owners.2.door"])
def test_a_deleted_door_does_not_drop_the_operators_version(desk, checkout, tmp_path, tag):
    push_edit(checkout("ann"), ANN, ORIGINAL, "late or lost")
    index = desk.registry / PRODUCT / "index.json"
    listing = json.loads(index.read_text())
    kept = [each for each in listing["manifests"] if tag not in each.get("annotations", {}).values()]
    assert len(kept) == len(listing["manifests"]) - 1
    index.write_text(json.dumps(listing | {"manifests": kept}))
    desk.env = desk.env | {"CATALOG_STATE_DIR": tmp_path / "a new runner"}
    desk.edit_something_else()
    assert "late or lost" in next_prompt(desk)


def test_pull_keeps_the_files_comments(desk, checkout):
    push_edit(checkout("ann"), ANN, ORIGINAL, "late or lost")
    before = (desk.cwd / PROMPT).read_text()
    desk("pull", "--owned")
    assert (desk.cwd / PROMPT).read_text() == before.replace(ORIGINAL, "late or lost")
