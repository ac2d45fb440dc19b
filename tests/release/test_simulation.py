import pytest

from catalogctl.release import writer
from tests.release.simulation import simulate


def test_no_interleaving_loses_or_repeats_a_move():
    seen = simulate(range(100))
    assert min(seen[hard] for hard in ("orphans", "confirms", "conflicts", "kills")) >= 5


def test_a_seed_repeats_exactly():
    assert simulate([7]) == simulate([7])


def everyone_wins(patch):
    take_round = writer.take_round
    patch.setattr(writer, "take_round", lambda *arguments: take_round(*arguments) or True)


def every_record_is_settled(patch):
    put_record = writer.RecordWriter._put_record
    patch.setattr(writer.RecordWriter, "_put_record", lambda *arguments: put_record(*arguments) or True)


@pytest.mark.parametrize("flaw", [everyone_wins, every_record_is_settled])
def test_the_simulation_finds_a_flaw_in_the_protocol(monkeypatch, flaw):
    flaw(monkeypatch)
    with pytest.raises(AssertionError, match="seed"):
        simulate(range(100))
