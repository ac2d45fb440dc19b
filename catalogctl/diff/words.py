"""A word diff whose time is linear in the length of the texts."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from catalogctl.diff.change import Change, Edit
from catalogctl.lint.secrets.scan import MASK, find_secrets, mask_secrets

_LINE = re.compile(r"[^\n]*\n|[^\n]+")
# Scripts that are written without spaces are compared by character.
_WORD = re.compile(re.escape(MASK) + r"|[^\W\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]+|\s+|.", re.DOTALL)
# Aligning costs the length times the number of edits. A stretch with more edits than this is shown as replaced whole.
_MOST_EDITS = 10_000
_LONG_STRETCH = 200_000
_CONTEXT = 40
_MOST_SHARED_SECRETS = 200


class _Span(NamedTuple):
    old_start: int
    old_end: int
    new_start: int
    new_end: int


def diff_text(path: str, old: str, new: str) -> list[Change]:
    if old == new:
        return []
    edits = word_edits(*_masked(old, new))
    if not edits:
        return [Change(path, "wording", "a secret's value changed")]
    removed = sum(len(edit.removed.split()) for edit in edits)
    added = sum(len(edit.added.split()) for edit in edits)
    counts = [f"{n:,} word{'s' * (n != 1)} {verb}" for n, verb in ((removed, "removed"), (added, "added")) if n]
    return [Change(path, "wording", ", ".join(counts) or "only white space changed", edits=edits)]


def word_edits(old: str, new: str) -> tuple[Edit, ...]:
    if old == new:
        return ()
    spans: list[_Span] = []
    for lines in _differing(old, new, _Span(0, len(old), 0, len(new)), _LINE):
        for span in _differing(old, new, lines, _WORD):
            span = _after_the_stop(old, new, span, lines)
            if spans and new[spans[-1].new_end : span.new_start] in ("", " "):
                spans[-1] = spans[-1]._replace(old_end=span.old_end, new_end=span.new_end)
            else:
                spans.append(span)
    edits, line, counted, shown = [], 1, 0, 0
    for index, (old_start, old_end, start, end) in enumerate(spans):
        line, counted = line + new.count("\n", counted, start), start
        before = new[max(shown, start - _CONTEXT) : start].rpartition("\n")[2]
        if len(before) == _CONTEXT:
            before = before.partition(" ")[2] or before
        following = spans[index + 1].new_start if index + 1 < len(spans) else len(new)
        after = "" if new.endswith("\n", start, end) else new[end : min(following, end + _CONTEXT)].partition("\n")[0]
        if len(after) == _CONTEXT:
            after = after.rpartition(" ")[0] or after
        edits.append(Edit(line, before, old[old_start:old_end], new[start:end], after))
        shown = end + len(after)
    return tuple(edits)


def _after_the_stop(old: str, new: str, span: _Span, lines: _Span) -> _Span:
    """`a{+. b+}.` reads better as `a.{+ b+}`."""
    removed, added = old[span.old_start : span.old_end], new[span.new_start : span.new_end]
    rest = old[span.old_end : lines.old_end] if lines.old_end - span.old_end <= 2 else ""
    is_at_the_end = bool(rest) and rest == new[span.new_end : lines.new_end]
    if is_at_the_end and not (removed and added) and rest[:1] == (removed or added)[0] in ".!?":
        return _Span(*(offset + 1 for offset in span))
    return span


def _masked(old: str, new: str) -> list[str]:
    """A value that only its surroundings give away is masked on the other side too, where they may be gone."""
    values = dict.fromkeys(text[found.start : found.end] for text in (old, new) for found in find_secrets(text))
    if not values:
        return [old, new]
    texts = [mask_secrets(old), mask_secrets(new)]
    for value in list(values)[:_MOST_SHARED_SECRETS]:
        texts = [text.replace(value, MASK) for text in texts]
    return texts


def _differing(old: str, new: str, within: _Span, token: re.Pattern[str]) -> Iterator[_Span]:
    if within.old_start == within.old_end or within.new_start == within.new_end:
        yield within
        return
    old_tokens = token.findall(old, within.old_start, within.old_end)
    new_tokens = token.findall(new, within.new_start, within.new_end)
    old_at = list(accumulate(map(len, old_tokens), initial=within.old_start))
    new_at = list(accumulate(map(len, new_tokens), initial=within.new_start))
    for span in _aligned(old_tokens, new_tokens):
        yield _Span(old_at[span.old_start], old_at[span.old_end], new_at[span.new_start], new_at[span.new_end])


def _aligned(old_tokens: Sequence[str], new_tokens: Sequence[str]) -> Iterator[_Span]:
    from rapidfuzz.distance import Levenshtein, Postfix, Prefix

    numbers: dict[str, int] = {}
    old, new = ([numbers.setdefault(token, len(numbers)) for token in tokens] for tokens in (old_tokens, new_tokens))
    most = _MOST_EDITS * _LONG_STRETCH // max(len(old), len(new), _LONG_STRETCH)
    distance = Levenshtein.distance(old, new, score_cutoff=most, score_hint=32)
    if distance > most:
        head = Prefix.similarity(old, new)
        tail = Postfix.similarity(old[head:], new[head:])
        yield _Span(head, len(old) - tail, head, len(new) - tail)
        return
    old_end = new_end = 0
    for block in Levenshtein.editops(old, new, score_hint=distance).as_matching_blocks():
        if (block.a, block.b) != (old_end, new_end):
            yield _Span(old_end, block.a, new_end, block.b)
        old_end, new_end = block.a + block.size, block.b + block.size
