"""A rollout judges its canaries as they run. The workers here are stand-ins, which make up their traffic."""

import io
import random
import re
from datetime import timedelta
from itertools import cycle

import pytest

from catalogctl.audit.log import canary_verdicts
from catalogctl.cli.terminal import Terminal
from catalogctl.cli.views.canaries import RolloutProgress, show_verdict
from catalogctl.model.canary_signals import CanaryLimits
from catalogctl.model.errors import Held, Unreachable, UsageError
from catalogctl.model.tags import rollout_progress_tag
from catalogctl.model.value import replace
from catalogctl.release.record_writer import signed_about
from catalogctl.release.rollout.check_commands import CheckCommand
from catalogctl.release.rollout.fleet import FleetState, WorkerCounts
from catalogctl.release.rollout.observed_cells import Unobserved
from catalogctl.release.rollout.progress import progress_of
from catalogctl.release.rollout.resume import Unmeasured
from catalogctl.runtime.canary.reports import CanaryReport
from catalogctl.runtime.canary.samples import BUCKETS, TwoSamples
from catalogctl.runtime.canary.verdict import QualityFloor, latency_value, tokens_value
from catalogctl.store.artifact_io import put_artifact
from tests.release.estate import CELLS, FIRST, SECOND, Check, Estate, kill, states, wave
from tests.support.world import START, A, B, C, Killed

SOAK = 600
WAVES = [wave(1, FIRST, 5, SOAK), wave(2, SECOND)]
FLOOR = QualityFloor(-0.05)


def rates(production, canary):
    return lambda rng: (float(rng.random() < production), float(rng.random() < canary))


class Workers:
    """One worker in each cell. Each of those in `cells` counts `per_second` pairs, with values from `signals`."""

    def __init__(self, estate, per_second=5, cells=FIRST, **signals):
        self.estate, self.per_second, self.signals = estate, per_second, signals
        self.rng, self.pairs = random.Random(0), 0
        self.reports = {cell: [self.new_report(cell)] for cell in cells}

    @staticmethod
    def new_report(tally_id, baseline=A):
        return CanaryReport(
            product="shop", baseline_digest=baseline.digest, candidate_digest=B.digest, tally_id=tally_id
        )

    def state(self, reader, product):
        serving = dict.fromkeys(CELLS, (A.digest, B.digest))
        return FleetState(silent=[], unplaced=[], serving=serving, behind={}, counts=self.counts(product))

    def nudge_controllers(self, product, cells):
        """These workers have no controller."""

    def counts(self, product):
        while self.pairs < seconds(self.estate) * self.per_second:
            self.pairs += 1
            for (report,) in filter(None, self.reports.values()):
                bucket = self.rng.randrange(BUCKETS)
                for signal, draw in self.signals.items():
                    report.pairs.setdefault(signal, TwoSamples()).add_pair(bucket, *draw(self.rng))
        return [WorkerCounts(cell, frozenset([cell]), self.reports.get(cell, [])) for cell in CELLS]


@pytest.fixture
def estate():
    return Estate()


def seconds(estate):
    return (estate.now - START).total_seconds()


def signed_verdicts(estate, ref):
    return canary_verdicts(estate.reader(), estate.log(ref)[0])


def killed(estate, waves=WAVES, **conditions):
    estate.once_at(seconds(estate) + 1, kill)
    with pytest.raises(Killed):
        estate.roll_out(waves, **conditions)


WORSE = {
    "quality": rates(0.8, 0.6),
    "errors": rates(0.01, 0.1),
    "invalidOutput": rates(0.01, 0.1),
    "deniedCalls": rates(0.01, 0.15),
    "latency": lambda rng: (latency_value(1), latency_value(5)),
    "tokens": lambda rng: (tokens_value(100), tokens_value(600)),
}


@pytest.mark.parametrize("signal", WORSE)
def test_a_worse_canary_is_aborted_and_held_during_the_soak(estate, signal):
    floor = FLOOR if signal == "quality" else None
    done = estate.roll_out(WAVES, fleet=Workers(estate, **{signal: WORSE[signal]}), floor=floor)
    assert (states(done), done.error.exit_code) == (["failed", "not-started"], 1)
    assert done.error.code == ("below-floor" if floor else "canary-failed")
    assert seconds(estate) < SOAK / 3
    assert (estate.checked, estate.having(B), estate.having(B, "canary")) == ([], [], [])
    (verdict,) = signed_verdicts(estate, "shop:canary")
    assert verdict == done.waves[0].looks[0].verdict
    assert [(each.signal, each.outcome) for each in verdict.signals] == [(signal, "failed")]
    with pytest.raises(Held):
        estate.roll_out(WAVES)


def test_an_equal_canary_passes_only_after_the_soak_and_its_verdict_is_signed(estate):
    workers = Workers(estate, quality=rates(0.8, 0.8), errors=rates(0.02, 0.02))
    done = estate.roll_out(WAVES, fleet=workers, floor=FLOOR)
    assert (states(done), seconds(estate)) == (["done", "done"], SOAK)
    (verdict,) = signed_verdicts(estate, "shop/c00:production")
    quality, errors = verdict.signals
    assert (verdict.outcome, verdict.baseline, verdict.candidate) == ("passed", A.digest, B.digest)
    assert quality.candidate_count == errors.baseline_count == SOAK * 5 * len(FIRST)
    assert quality.limit == -0.05 < quality.low < 0 < quality.high
    assert signed_verdicts(estate, "shop/c02:production") == ()
    assert estate.refusal("shop:production", history=True) is None


def test_a_verdict_that_no_releaser_signed_is_not_shown(estate):
    estate.roll_out(WAVES, fleet=Workers(estate, errors=WORSE["errors"]))
    record = estate.head("canary")
    progress = progress_of(estate.reader().product("shop"), estate.log("shop:canary")[0].record)
    assert progress.stage == "aborted"
    forged = signed_about(estate.keys["stranger"], record, progress)
    put_artifact(estate.repo, forged, rollout_progress_tag(record.digest))
    assert signed_verdicts(estate, "shop:canary") == ()


def test_an_undecided_canary_stays_and_passes_with_about_the_traffic_that_it_asked_for(estate):
    scores = cycle([(1, 1), (0, 1), (1, 1), (1, 0), (1, 1)])
    workers = Workers(estate, per_second=0.25, quality=lambda rng: next(scores))
    done = estate.roll_out(WAVES, fleet=workers, floor=FLOOR)
    assert (states(done), done.error.code, done.error.exit_code) == (["stopped", "not-started"], "undecided", 1)
    assert (seconds(estate), estate.having(B, "canary"), estate.having(B)) == (SOAK, FIRST, [])
    assert not any(each.holds for each in done.scopes)
    needed = re.search(r"needs about ([\d,]+) more pairs, which takes \w+ at the rate seen", done.error.message)[1]
    assert 300 < int(needed.replace(",", "")) < 10_000
    estate.wait(seconds=3 * int(needed.replace(",", "")) / 0.5)
    assert states(estate.roll_out(WAVES, fleet=workers, floor=FLOOR)) == ["done", "done"]
    assert estate.head("canary").seq == 1


def test_a_floor_with_no_scores_is_undecided(estate):
    done = estate.roll_out(WAVES, fleet=Workers(estate, errors=rates(0, 0)), floor=FLOOR)
    assert (done.error.code, estate.having(B, "canary")) == ("undecided", FIRST)
    assert "no scores to compare" in done.error.message and "none are coming in" in done.error.message


@pytest.mark.parametrize("signals", [{}, {"errors": rates(0, 0.5)}, {"quality": rates(1, 0)}])
def test_with_no_floor_too_little_traffic_is_no_obstacle(estate, signals):
    assert estate.roll_out(WAVES, fleet=Workers(estate, per_second=0.005, **signals)).error is None


@pytest.mark.parametrize("limit", [0.2, None])
def test_a_limit_can_be_raised_or_turned_off(estate, limit):
    workers = Workers(estate, errors=WORSE["errors"])
    assert estate.roll_out(WAVES, fleet=workers, limits=CanaryLimits(errors=limit)).error is None


def test_the_workers_of_other_cells_are_not_heard(estate):
    assert estate.roll_out(WAVES, fleet=Workers(estate, cells=["c39"], errors=rates(0, 1))).error is None


def test_a_gain_over_one_baseline_does_not_hide_a_loss_against_another(estate):
    estate.promote(C, "shop/c01:production")
    workers = Workers(estate, cells=["c00"], quality=rates(0.2, 0.8))
    loss = Workers.new_report("c01", baseline=C)
    loss.pairs["quality"] = TwoSamples()
    for number in range(200):
        loss.pairs["quality"].add_pair(number % BUCKETS, 1, 0.8)
    counts = workers.counts
    late = [WorkerCounts("late", frozenset(["c01"]), [loss])]
    workers.counts = lambda product: counts(product) + (late if seconds(estate) > 100 else [])
    done = estate.roll_out(WAVES, fleet=workers, floor=FLOOR)
    assert {look.verdict.baseline: look.verdict.outcome for look in done.waves[0].looks} == {
        A.digest: "passed",
        C.digest: "failed",
    }


def test_what_a_worker_counted_before_it_restarted_is_kept(estate):
    workers = Workers(estate, errors=rates(0, 0))
    estate.once_at(300, lambda: workers.reports.update(c00=[Workers.new_report("restarted")]))
    done = estate.roll_out(WAVES, fleet=workers)
    assert done.waves[0].looks[0].verdict.signals[0].candidate_count == SOAK * 5 * len(FIRST)


def test_a_canary_that_began_by_hand_is_judged_on_all_of_its_calls(estate):
    estate.promote(B, "shop:canary", scopes=FIRST, percent=5)
    estate.wait(seconds=SOAK)
    done = estate.roll_out(WAVES, fleet=Workers(estate, errors=WORSE["errors"]))
    assert (done.error.code, seconds(estate), estate.having(B, "canary")) == ("canary-failed", SOAK, [])


def test_a_canary_that_fails_while_the_registry_is_down_is_aborted_when_it_is_back(estate):
    def down(*_):
        if 2 < seconds(estate) < 200:
            raise Unreachable("down")

    estate.store.before_request = down
    done = estate.roll_out(WAVES, fleet=Workers(estate, errors=rates(0, 0.5)))
    assert (done.error.code, seconds(estate), estate.having(B, "canary")) == ("canary-failed", 200, [])


def test_workers_of_release_0_1_refuse_a_floor_and_nothing_else(estate):
    workers = Workers(estate)
    workers.reports["c00"] = None
    with pytest.raises(Unmeasured, match=r"too old .*: c00"):
        estate.roll_out(WAVES, fleet=workers, floor=FLOOR)
    assert estate.head("canary") is None
    assert estate.roll_out(WAVES, fleet=workers).error is None


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_rerun_must_have_what_the_rollout_began_with(estate, by_hand):
    if by_hand:
        estate.promote(B, "shop:canary", scopes=FIRST, percent=5)
    smoke, load = estate.check, Check(estate, "load")
    began = {"checks": [smoke, load], "floor": FLOOR, "fleet": Workers(estate, quality=rates(0.8, 0.8))}
    killed(estate, **began)
    head = estate.head("canary").digest
    for change, cause in [
        ({"checks": [smoke, Check(estate, "true")]}, "check 2 is a different one"),
        ({"checks": [smoke]}, "is not given 1 of them"),
        ({"checks": []}, "none are given"),
        ({"floor": QualityFloor(-0.5)}, "is given --min-delta -0.5"),
        ({"floor": QualityFloor(-0.05, 1)}, "is given --min-delta -0.05 --min-pairs 1"),
        ({"floor": None}, "none is given"),
        ({"floor": None, "fleet": None}, "began with workers"),
        ({"limits": CanaryLimits(errors=None)}, "canaryLimits.errors at 0.01, and it is now false"),
    ]:
        with pytest.raises(UsageError, match=cause):
            estate.roll_out(WAVES, **began | change)
    assert states(estate.roll_out(WAVES, **began | {"checks": [load, smoke]})) == ["done", "done"]
    assert estate.head("canary").digest == head


def test_a_bundle_that_was_in_production_already_keeps_its_checks(estate):
    waves = [wave(1, FIRST, soak=SOAK)]
    estate.promote(B, scopes=FIRST)
    killed(estate, waves)
    with pytest.raises(UsageError, match="began with checks"):
        estate.roll_out(waves, checks=[])


def test_conditions_that_were_changed_on_purpose_bind_the_next_run(estate):
    workers, looser = Workers(estate, quality=rates(0.8, 0.8)), QualityFloor(-0.1)
    killed(estate, fleet=workers, floor=FLOOR)
    killed(estate, fleet=workers, floor=looser, may_change=True)
    with pytest.raises(UsageError, match=re.escape("began with a quality floor (--min-delta -0.1 ")):
        estate.roll_out(WAVES, fleet=workers, floor=FLOOR)
    assert estate.roll_out(WAVES, fleet=workers, floor=looser).error is None
    assert seconds(estate) == SOAK


def test_other_checks_are_run_on_the_waves_that_have_passed(estate):
    estate.roll_out(WAVES[:1])
    assert estate.roll_out(WAVES, checks=[Check(estate, "load")], may_change=True).error is None
    assert estate.checked == [(1, "canary"), (1, "production"), (2, "production")]


def test_a_canary_that_fails_ends_the_check_that_is_running(estate):
    workers, said = Workers(estate, errors=rates(0, 0.5)), []

    def hear(line):
        said.append(line)
        estate.wait(seconds=SOAK)

    check = CheckCommand(1, "echo began; sleep 30; echo ended", "domain", {}, timedelta(minutes=1), hear)
    done = estate.roll_out([wave(1, FIRST, 5)], fleet=workers, checks=[check])
    assert (done.error.code, said, estate.having(B, "canary")) == ("canary-failed", ["began"], [])


@pytest.mark.parametrize(
    ("signals", "text"),
    [
        ({"errors": rates(0, 0)}, "; the application has sent no scores to compare\n"),
        ({"quality": rates(0.5, 0.9)}, "; the floor is met\n"),
    ],
)
def test_a_log_says_where_the_floor_stands(estate, signals, text):
    log = io.StringIO()
    display = RolloutProgress(Terminal(log), names_products=False, clock=lambda: seconds(estate))
    estate.roll_out([wave(1, FIRST, 5, 180)], fleet=Workers(estate, **signals), floor=FLOOR, display=display)
    assert text in log.getvalue()


def test_a_log_marks_the_signal_that_failed(estate):
    log = io.StringIO()
    done = estate.roll_out(WAVES, fleet=Workers(estate, errors=rates(0, 0.5), quality=rates(1, 1)))
    show_verdict(Terminal(log), done.waves[0].looks[0].verdict)
    assert [line.split()[0] for line in log.getvalue().splitlines()[1:] if line.endswith("failed")] == ["errors"]


@pytest.mark.parametrize(("columns", "has_bar"), [(80, True), (64, False)])
def test_a_narrow_terminal_loses_the_bar_and_not_its_rows(estate, monkeypatch, columns, has_bar):
    drawn, out = [], Terminal(io.StringIO())
    monkeypatch.setattr(Terminal, "width", columns)
    monkeypatch.setattr(Terminal, "can_redraw", True, raising=False)
    monkeypatch.setattr(out, "redraw", lambda lines: drawn.extend(text for [(text, _)] in lines))
    display = RolloutProgress(out, names_products=False)
    estate.roll_out([wave(1, FIRST, 5, 20)], fleet=Workers(estate, errors=rates(0, 0)), display=display)
    rows = [text for text in drawn if text.startswith("  errors")]
    assert rows and all(len(row) <= columns for row in rows) and ("|" in rows[0]) == has_bar


def test_a_log_gets_a_few_plain_lines_in_half_an_hour(estate):
    log = io.StringIO()
    display = RolloutProgress(Terminal(log), names_products=False, clock=lambda: seconds(estate))
    workers = Workers(estate, per_second=0.1, quality=rates(0.8, 0.8))
    estate.roll_out([wave(1, FIRST, 5, 30 * 60)], fleet=workers, floor=FLOOR, display=display)
    lines = log.getvalue().splitlines()
    assert "\x1b" not in log.getvalue() and len(lines) < 15
    assert len([line for line in lines if re.search(r"interval \S+ to \S+, floor -0.05\); it needs about", line)]) == 7


class Serving(Workers):
    """Only the cells in `staffed` have a worker."""

    def __init__(self, estate, staffed, **fields):
        super().__init__(estate)
        self.staffed, self.fields = set(staffed), fields

    def state(self, reader, product):
        return replace(
            super().state(reader, product), serving=dict.fromkeys(self.staffed, (A.digest, B.digest)), **self.fields
        )


def test_a_cell_with_no_worker_stops_it_before_anything_moves_unless_that_is_allowed(estate):
    with pytest.raises(Unobserved, match=r"in c39 \(no named worker serves it\)"):
        estate.roll_out(fleet=Serving(estate, CELLS[:-1]))
    assert (estate.head("canary"), estate.having(B)) == (None, [])
    done = estate.roll_out(fleet=Serving(estate, CELLS[:-1]), cells_without_workers=frozenset(["c39"]))
    assert (done.error, estate.having(B)) == (None, CELLS)


def test_a_cell_that_loses_its_workers_before_its_wave_does_not_move_and_nothing_is_held(estate):
    workers = Serving(estate, CELLS)
    estate.once_at(1, lambda: workers.staffed.remove("c39"))
    done = estate.roll_out(fleet=workers)
    assert (done.error.code, "c39" in estate.having(B)) == ("unobserved", False)
    assert estate.roll_out(fleet=Serving(estate, CELLS)).error is None


def test_a_resumed_rollout_with_the_wrong_workers_aborts_nothing(estate):
    estate.promote(B, "shop:canary", scopes=FIRST, percent=5)
    with pytest.raises(Unobserved):
        estate.roll_out(fleet=Serving(estate, CELLS[len(FIRST) :], has_urls=True))
    assert estate.having(B, "canary") == FIRST


def test_a_new_cell_may_begin_with_no_worker_and_fails_if_none_comes():
    estate = Estate(cells=CELLS[:-1])
    with pytest.raises(Unobserved):
        estate.roll_out(fleet=Serving(estate, CELLS[:-1]))
    done = estate.roll_out(fleet=Serving(estate, CELLS[:-1], unheard={"c39": "it has no ready worker"}))
    assert (done.error.code, "c39: it has no ready worker" in done.error.message) == ("not-converged", True)
