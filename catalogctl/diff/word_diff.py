"""Compares two texts word by word, in time that is linear in their length."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from catalogctl.diff.change import DiffChange, WordEdit
from catalogctl.lint.secrets.scan import MASK, find_secrets, mask_secrets
from catalogctl.model.counts_and_lists import counted

_LINE = re.compile(r"[^\n]*\n|[^\n]+")
# Scripts that are written without spaces are compared by character.
_WORD = re.compile(re.escape(MASK) + r"|[^\W\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]+|\s+|.", re.DOTALL)
# Aligning costs the length times the number of edits. A stretch with more edits than this is shown as replaced whole.
_MOST_EDITS = 10_000
_LONG_STRETCH = 200_000
_CONTEXT = 40
_MOST_SHARED_SECRETS = 200


class _Region(NamedTuple):
    old_start: int
    old_end: int
    new_start: int
    new_end: int


def diff_text(path: str, old: str, new: str) -> list[DiffChange]:
    """Returns one `wording` change with the edits between the texts, or none if they are equal."""
    if old == new:
        return []
    edits = word_edits(*_masked(old, new))
    if not edits:
        return [DiffChange(path, "wording", "a secret's value changed")]
    removed = sum(len(edit.removed.split()) for edit in edits)
    added = sum(len(edit.added.split()) for edit in edits)
    counts = [f"{counted(count, 'word')} {verb}" for count, verb in ((removed, "removed"), (added, "added")) if count]
    return [DiffChange(path, "wording", ", ".join(counts) or "only white space changed", edits=edits)]


def word_edits(old: str, new: str) -> tuple[WordEdit, ...]:
    """Returns the edits from `old` to `new`. Lines are aligned first, and then the words of those that differ."""
    if old == new:
        return ()
    spans: list[_Region] = []
    for lines in _differing(old, new, _Region(0, len(old), 0, len(new)), _LINE):
        for span in _differing(old, new, lines, _WORD):
            span = _moved_past_full_stop(old, new, span, lines)
            if spans and new[spans[-1].new_end : span.new_start] in ("", " "):
                spans[-1] = spans[-1]._replace(old_end=span.old_end, new_end=span.new_end)
            else:
                spans.append(span)
    return tuple(_with_context(old, new, spans))


def _with_context(old: str, new: str, spans: list[_Region]) -> Iterator[WordEdit]:
    """Yields each changed region with the unchanged words on its line, none of which is shown twice."""
    line, counted_to, shown = 1, 0, 0
    for index, (old_start, old_end, start, end) in enumerate(spans):
        line += new.count("\n", counted_to, start)
        counted_to = start
        before = new[max(shown, start - _CONTEXT) : start].rpartition("\n")[2]
        if len(before) == _CONTEXT:
            before = before.partition(" ")[2] or before
        following = spans[index + 1].new_start if index + 1 < len(spans) else len(new)
        after = "" if new.endswith("\n", start, end) else new[end : min(following, end + _CONTEXT)].partition("\n")[0]
        if len(after) == _CONTEXT:
            after = after.rpartition(" ")[0] or after
        yield WordEdit(line, before=before, removed=old[old_start:old_end], added=new[start:end], after=after)
        shown = end + len(after)


def _moved_past_full_stop(old: str, new: str, span: _Region, lines: _Region) -> _Region:
    """Shifts an edit at the end of a sentence, since `a.{+ b.+}` reads better than `a{+. b+}.`."""
    removed, added = old[span.old_start : span.old_end], new[span.new_start : span.new_end]
    rest = old[span.old_end : lines.old_end] if lines.old_end - span.old_end <= 2 else ""
    is_at_the_end = bool(rest) and rest == new[span.new_end : lines.new_end]
    if is_at_the_end and not (removed and added) and rest[0] in ".!?" and (removed or added).startswith(rest[0]):
        return _Region(*(offset + 1 for offset in span))
    return span


def _masked(old: str, new: str) -> list[str]:
    """Masks both texts. A secret that is found on one side is masked on the other too, where its name may be gone."""
    values = dict.fromkeys(text[found.start : found.end] for text in (old, new) for found in find_secrets(text))
    if not values:
        return [old, new]
    texts = [mask_secrets(old), mask_secrets(new)]
    for value in list(values)[:_MOST_SHARED_SECRETS]:
        texts = [text.replace(value, MASK) for text in texts]
    return texts


def _differing(old: str, new: str, within: _Region, token: re.Pattern[str]) -> Iterator[_Region]:
    """Yields the regions inside `within` where the texts differ, when both are split into `token`s."""
    if within.old_start == within.old_end or within.new_start == within.new_end:
        yield within
        return
    old_tokens = token.findall(old, within.old_start, within.old_end)
    new_tokens = token.findall(new, within.new_start, within.new_end)
    old_at = list(accumulate(map(len, old_tokens), initial=within.old_start))
    new_at = list(accumulate(map(len, new_tokens), initial=within.new_start))
    for span in _aligned(old_tokens, new_tokens):
        yield _Region(old_at[span.old_start], old_at[span.old_end], new_at[span.new_start], new_at[span.new_end])


def _aligned(old_tokens: Sequence[str], new_tokens: Sequence[str]) -> Iterator[_Region]:
    """Yields the ranges of tokens that differ."""
    from rapidfuzz.distance import Levenshtein, Postfix, Prefix

    numbers: dict[str, int] = {}
    old, new = ([numbers.setdefault(token, len(numbers)) for token in tokens] for tokens in (old_tokens, new_tokens))
    most = _MOST_EDITS * _LONG_STRETCH // max(len(old), len(new), _LONG_STRETCH)
    distance = Levenshtein.distance(old, new, score_cutoff=most, score_hint=32)
    if distance > most:
        head = Prefix.similarity(old, new)
        tail = Postfix.similarity(old[head:], new[head:])
        yield _Region(head, len(old) - tail, head, len(new) - tail)
        return
    old_end = new_end = 0
    for block in Levenshtein.editops(old, new, score_hint=distance).as_matching_blocks():
        if (block.a, block.b) != (old_end, new_end):
            yield _Region(old_end, block.a, new_end, block.b)
        old_end, new_end = block.a + block.size, block.b + block.size
