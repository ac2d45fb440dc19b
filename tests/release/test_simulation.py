import pytest

from catalogctl.release import record_writer
from catalogctl.release.round_lock import RoundResult
from catalogctl.store.lag import LagWatch
from tests.release.simulation import LAGS, simulate

pytestmark = pytest.mark.slow


def test_no_interleaving_loses_or_repeats_a_move():
    seen = simulate(range(100))
    assert min(seen[hard] for hard in ("orphans", "confirms", "conflicts", "kills", "stale_reads")) >= 5


@pytest.mark.parametrize("lag", LAGS)
def test_no_move_is_lost_where_reads_lag(lag):
    assert simulate(range(100, 115), lag)["stale_reads"] > 100


def test_a_seed_repeats_exactly():
    assert simulate([7]) == simulate([7])


def everyone_wins(patch):
    take_round = record_writer.take_round
    patch.setattr(record_writer, "take_round", lambda *arguments: take_round(*arguments) and RoundResult.WON)


def every_record_is_settled(patch):
    put_record = record_writer.RecordWriter._put_record
    patch.setattr(record_writer.RecordWriter, "_put_record", lambda *arguments: put_record(*arguments) or True)


def nobody_waits(patch):
    patch.setattr(LagWatch, "read_after_write", lambda watch, look, *rest: look())


@pytest.mark.parametrize("flaw", [everyone_wins, every_record_is_settled, nobody_waits])
def test_the_simulation_finds_a_flaw_in_the_protocol(monkeypatch, flaw):
    flaw(monkeypatch)
    with pytest.raises(AssertionError, match="seed"):
        simulate(range(100))
