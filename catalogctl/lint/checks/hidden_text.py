"""Finds characters that a model reads and a reviewer does not see."""

import codecs
import re
import unicodedata
from collections.abc import Iterator

from catalogctl.lint.checks.control_characters import CONTROLS, find_controls, without_character_classes
from catalogctl.lint.finding import Finding, Severity, exception_hint, fingerprint_of
from catalogctl.lint.scanned_text import LineCounter, ScannedText, unescaped
from catalogctl.source.source_file import SourceFile

_BIDI = "\u202a-\u202e\u2066-\u2069"
_TAGS = "\U000e0000-\U000e007f"
# This leaves out U+FE0E and U+FE0F, which choose between an emoji and its text form.
_SELECTORS = "\ufe00-\ufe0d\U000e0100-\U000e01ef"
_ZERO_WIDTH = "\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200d\u2060-\u2064\u206a-\u206f\u3164\ufeff\uffa0"
_OTHERS = "\xad\u061c\u200e\u200f\ufe0e\ufe0f\ufff9-\ufffb\U0001d173-\U0001d17a"
_RUN = re.compile(f"[{_BIDI}{_TAGS}{_SELECTORS}{_ZERO_WIDTH}{_OTHERS}]+")
_BIDI_CONTROL, _TAG, _SELECTOR, _BLANK = (re.compile(f"[{each}]") for each in (_BIDI, _TAGS, _SELECTORS, _ZERO_WIDTH))

_ASCII = bytes(range(128))
_BLACK_FLAG = "\U0001f3f4"
# The only tag sequences that Unicode recommends for interchange. Any other could spell a word.
_FLAGS = {"".join(chr(0xE0000 + ord(each)) for each in f"{code}\x7f") for code in ("gbeng", "gbsct", "gbwls")}
_LONGEST_NORMAL_RUN = 3
_MOST_STRAYS_A_LINE = 7
_TEMPLATE_TAG = re.compile(r"\{[{%][^{}]*+\}")
_PATTERN_FIELD = r'"pattern"\s*+:\s*+"(?:[^"\\]|\\.)*+"'
# Jinja reads these escapes besides those of JSON and YAML.
_PYTHON_ESCAPE = r"\\(?:[0-3]?[0-7]{1,2}|[ab\\])"


def check_hidden_text(text: ScannedText) -> Iterator[Finding]:
    if text.binary:
        return
    yield from _scan(text.path, text.content, 1, written=None)
    if not text.packed:
        yield from find_controls(text.path, text.content, 1, written=None)
    for key, string, line in text.rewritten:
        yield from _scan(text.path, string, line, text.content)
        prose = without_character_classes(string) if key == "pattern" else string
        yield from find_controls(text.path, prose, line, text.content)


def check_hidden_escapes(source: SourceFile) -> Iterator[Finding]:
    """Checks the escapes that are decoded after parsing: in a template's strings, and in JSON text in a header."""
    written = source.text or ""
    if "\\" not in written:
        return
    if source.document.get("syntax") == "jinja" or source.path.lower().endswith((".jinja", ".prompty")):
        for passage in source.passages:
            lines = LineCounter(passage.text, passage.line)
            for tag in _TEMPLATE_TAG.finditer(passage.text):
                if "\\" in tag[0]:
                    line = lines.at(tag.start())[0]
                    yield from _scan(source.path, unescaped(tag[0]), line, written)
                    decoded = re.sub(_PYTHON_ESCAPE, lambda escape: codecs.decode(escape[0], "unicode-escape"), tag[0])
                    yield from find_controls(source.path, unescaped(decoded), line, written)
    if isinstance(schema := source.document.get("jsonSchema"), str):
        line = source.document.line(["jsonSchema"])
        yield from _scan(source.path, unescaped(schema), line, written)
        prose = re.sub(_PATTERN_FIELD, lambda field: without_character_classes(field[0]), schema)
        yield from find_controls(source.path, unescaped(prose), line, written)


def with_visible_code_points(text: str) -> str:
    """Returns `text` with each run of invisible characters replaced by its first code point and its length."""

    def describe(run: re.Match[str]) -> str:
        more = f" and {len(run[0]) - 1} more" if len(run[0]) > 1 else ""
        return f"<U+{ord(run[0][0]):04X}{more}>"

    return re.sub(f"[{CONTROLS}]+", describe, _RUN.sub(describe, text))


def _scan(path: str, text: str, first_line: int, written: str | None) -> Iterator[Finding]:
    """Yields the hidden text in `text`.

    If `text` was decoded from a file, `written` is that file's text. What appears there unescaped is skipped, since the
    scan of the file itself reports it.
    """
    # Dropping ASCII first is many times quicker than the search.
    if text.isascii() or not _RUN.search(text.encode(errors="replace").translate(None, _ASCII).decode()):
        return
    lines, strays, stray_line = LineCounter(text, first_line), 0, 0
    verbatim: dict[str, bool] = {}
    for run in _RUN.finditer(text):
        before, after = text[max(0, run.start() - 1) : run.start()], text[run.end() : run.end() + 1]
        what = _hiding_technique(before, run[0])
        is_stray = (before + after).isascii() and _BLANK.search(run[0])
        if not what and not is_stray:
            continue
        if written is not None:
            context = before + run[0] + after
            if context not in verbatim:
                verbatim[context] = len(verbatim) < 100 and context in written
            if verbatim[context]:
                continue
        line, column = lines.at(run.start())
        severity: Severity = "error"
        if not what:
            strays = strays + 1 if line == stray_line else 1
            stray_line = line
            if strays == _MOST_STRAYS_A_LINE + 1:
                what = "zero-width characters spread through the line"
            elif strays == 1 and before.isalnum() and after.isalnum():
                what, severity = "a zero-width character inside a word", "warning"
            else:
                continue
        fingerprint = fingerprint_of("hidden-text", path, run[0])
        first = f"U+{ord(run[0][0]):04X} {unicodedata.name(run[0][0], '').lower()}".strip()
        subject = "hidden text" if written is None else "hidden text written as escapes"
        message = f"{subject}: {what} ({first})"
        hint = f"Remove it, and find out who put it there. If it is needed, {exception_hint(fingerprint)}"
        if written is not None:
            line, column = first_line, 0
        yield Finding("hidden-text", severity, path, line, message, hint, fingerprint=fingerprint, column=column)


def _hiding_technique(before: str, run: str) -> str | None:
    """Describes how a run of invisible characters hides something, or returns None if it may be harmless."""
    if _BIDI_CONTROL.search(run):
        return "a bidi control, which changes the order in which text is shown"
    if _TAG.search(run):
        is_flag = before == _BLACK_FLAG and run[:6] in _FLAGS and run[6:] in ("", "\ufe0f", "\u200d", "\u200b")
        return None if is_flag else "tag characters, which spell text that is not shown"
    if len(run) > _LONGEST_NORMAL_RUN:
        return f"a run of {len(run):,} invisible characters"
    selectors = _SELECTOR.findall(run)
    if len(selectors) > 1 or (selectors and not _selector_fits(before, selectors[0])):
        return "variation selectors that select nothing"
    return None


def _selector_fits(base: str, selector: str) -> bool:
    """Returns whether a variation selector can apply to the character before it."""
    if selector >= "\U000e0100":
        return bool(base) and unicodedata.name(base, "").startswith("CJK")
    return not base.isascii() or base == "0"
