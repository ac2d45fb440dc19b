"""Check 2: the record names this domain, product, label and round."""

import pytest

from catalogctl.model.errors import Malformed, WrongName
from catalogctl.verify.chain import head
from catalogctl.verify.inputs import Tip
from tests.verify.scene import A, Scene, refused


def test_a_record_with_the_right_names_is_the_head():
    scene = Scene()
    assert scene.head() is None
    record = scene.promote(A)
    assert scene.head().digest == record.digest


@pytest.mark.parametrize(("what", "wanted"), [("domain", "test.example"), ("product", "shop"), ("label", "production")])
def test_a_genuine_record_from_elsewhere_fails_the_label(what, wanted):
    scene = Scene()
    scene.promote(A, **{what: "other"})
    with refused(WrongName, f"is for the {what} 'other', not '{wanted}'") as caught:
        scene.view()
    assert caught.value.place == "shop:production"
    assert "catalogctl renew shop:production --repair" in caught.value.hint


@pytest.mark.parametrize("found_in", [1, 3])
def test_a_record_counts_only_in_its_own_round(found_in):
    scene = Scene()
    record, inputs = scene.promote(A, seq=2), scene.inputs()
    inputs.tips["production"] = Tip(record.digest, found_in)
    with refused(WrongName, f"is for the round 2, not {found_in}"):
        scene.run(head, "production", inputs=inputs)
    inputs.tips["production"] = Tip(record.digest)
    assert scene.run(head, "production", inputs=inputs).digest == record.digest


@pytest.mark.parametrize("what", ["domain", "product", "label"])
def test_the_record_before_must_have_the_same_names(what):
    scene = Scene()
    scene.promote(A, **{what: "other"})
    scene.write("renew")
    with refused(WrongName, f"is for the {what} 'other'"):
        scene.head()


def test_the_record_before_must_be_of_the_round_that_is_claimed_for_it():
    scene = Scene()
    scene.promote(A)
    scene.write("renew", seq=3, edit=lambda record: record["ancestors"][0].update(seq=2))
    with refused(WrongName, "is for the round 1, not 2"):
        scene.head()


def test_a_tip_that_could_not_be_read_is_not_an_empty_label():
    inputs, error = Scene().inputs(), Malformed("no record", hint="Look.")
    inputs.tips["production"] = Tip(None, error=error)
    with refused(Malformed, "no record") as caught:
        head(inputs, "production")
    assert (caught.value.place, caught.value.hint, error.place) == ("shop:production", "Look.", None)
