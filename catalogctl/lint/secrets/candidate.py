"""What a detector reports, before overlaps are settled."""

from typing import NamedTuple


class Candidate(NamedTuple):
    start: int
    end: int
    kind: str
