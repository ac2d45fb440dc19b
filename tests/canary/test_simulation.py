"""How often the test is wrong, in fewer runs than `make bench ARGS=canary` makes. Every run has its seed."""

import pytest

from tests.support.canary_simulation import Scenario, pass_or_fail, share_aborted, share_passed, simulate, skewed

RUNS = 60
each_kind_of_score = pytest.mark.parametrize("score", [pass_or_fail, skewed])


@each_kind_of_score
def test_an_identical_canary_is_seldom_aborted(score):
    # A floor of 0 is the hardest one for it. Whatever a lower floor aborts, this one aborts too.
    assert share_aborted(simulate(Scenario(score, floor=0.0), RUNS)) <= 0.05


@pytest.mark.slow
@each_kind_of_score
def test_a_canary_just_below_the_floor_seldom_passes(score):
    assert share_passed(simulate(Scenario(score, change=-0.021), RUNS)) <= 0.05


@each_kind_of_score
def test_a_drop_of_ten_points_is_aborted_within_1500_pairs(score):
    assert share_aborted(simulate(Scenario(score, change=-0.10), 100)) >= 0.90


def test_a_canary_above_the_floor_passes():
    assert share_passed(simulate(Scenario(pass_or_fail, floor=-0.10), RUNS, until_passed=True)) >= 0.90


def test_the_requests_of_a_conversation_do_not_count_as_independent():
    # Counted one by one, these would abort most identical canaries.
    assert share_aborted(simulate(Scenario(pass_or_fail, floor=0.0, turns=30), RUNS)) <= 0.05


def test_traffic_is_judged_where_there_are_no_pairs():
    assert share_aborted(simulate(Scenario(pass_or_fail, floor=0.0, production_share=2, pairs=600), 40)) <= 0.05
    assert share_aborted(simulate(Scenario(pass_or_fail, change=-0.2, production_share=2, pairs=600), 40)) >= 0.90
