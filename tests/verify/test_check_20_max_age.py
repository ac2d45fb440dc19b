"""Check 20: the newest record is recent, and is not dated in the future."""

from datetime import timedelta

import pytest

from catalogctl.model.errors import Expired
from tests.verify.scene import HOUR, SECOND, START, A, Scene

SKEW = timedelta(minutes=5)


def freshness():
    scene = Scene(production={"maxAge": "1h"})
    scene.promote(A, time=START - 9 * HOUR)
    scene.write("renew")
    return scene.view().freshness


@pytest.mark.parametrize("age", [-SKEW, 0 * HOUR, HOUR])
def test_a_recent_record_passes_until_its_max_age(age):
    check = freshness().check(START + age)
    assert (check.name, check.ok) == ("maxAge", True)
    assert check.detail.endswith("and its maxAge is 1h")
    assert freshness().until(START + age) == START + HOUR


@pytest.mark.parametrize(
    ("age", "text", "until"),
    [(HOUR + SECOND, "signed 1h1s ago", HOUR), (-SKEW - SECOND, "dated 5m1s in the future", -SKEW - SECOND)],
)
def test_an_old_or_postdated_record_fails(age, text, until):
    check = freshness().check(START + age)
    assert (check.name, type(check.error), check.error.message) == ("maxAge", Expired, check.detail)
    assert text in check.detail and "catalogctl renew shop:production" in check.error.hint
    assert freshness().until(START + age) == START + until


def test_an_old_label_is_still_served():
    scene = Scene()
    scene.document["products"] = {"shop": {"labels": {"production": {"maxAge": "0s"}}}}
    scene.promote(A)
    scene.now += SECOND
    view = scene.view()
    assert view.scopes["us"].bundle == A and not view.freshness.check(view.now).ok


def test_there_is_no_age_without_a_record_or_a_max_age():
    scene = Scene(staging={"maxAge": "1h"})
    scene.promote(A)
    assert scene.view().freshness is scene.view("staging").freshness is None
