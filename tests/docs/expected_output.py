"""Comparing the output that a page shows with what its commands printed.

Each line that the page shows must have been printed, in that order. The page may leave lines out, and `…` stands for
any text. Digests, times, durations and the width of columns differ from run to run, so they are not compared.
"""

import re

_VARIES = [
    (re.compile(r"\b[0-9a-f]{7,64}\b"), "HEX"),
    (re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?( ?UTC|Z|\+00:00)?)?"), "TIME"),
    (re.compile(r"\b\d+(\.\d+)? ?(ms|s)\b"), "DURATION"),
    (re.compile(r"\s+"), " "),
]


def _steady(line):
    for pattern, replacement in _VARIES:
        line = pattern.sub(replacement, line)
    return line.strip()


def first_missing_line(shown, printed):
    remaining = map(_steady, printed.splitlines())
    for line in shown.splitlines():
        if line.strip() in ("", "…"):
            continue
        pattern = ".*".join(map(re.escape, _steady(line).split("…")))
        if not any(re.fullmatch(pattern, each) for each in remaining):
            return line
    return None
