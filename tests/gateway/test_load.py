"""The load benchmark, at a small size. It fails by itself if an attempt mixes two releases or a stream is lost."""

import pytest

from benchmarks import gateway_load
from benchmarks.harness import Bench

pytestmark = pytest.mark.slow


def test_no_attempt_mixes_two_releases_across_replicas(tmp_path, monkeypatch):
    for name, size in {"MOVES": 6, "CALLERS": 4, "STREAMS": 120}.items():
        monkeypatch.setenv(f"CATALOG_BENCH_{name}", str(size))
    moves, streams = gateway_load.run(Bench(tmp_path, runs=1))
    assert "| Attempts that mixed two releases | 0 |" in moves
    assert "| Streams that came through whole | 120 |" in streams
