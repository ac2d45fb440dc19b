"""Finds control characters, with which a terminal hides or overwrites text that a model still reads."""

import re
from collections.abc import Iterator

from catalogctl.lint.finding import Finding, Severity, exception_hint, fingerprint_of
from catalogctl.lint.scanned_text import LineCounter

CONTROLS = r"\x00-\x08\x0b-\x1f\x7f-\x9f"
# A terminal's command is taken whole, so that an exception for one command covers no other. A carriage return counts
# only between two pieces of a line, where the second overwrites the first.
_RUN = (
    r"(?:(?:\x1b\[|\x9b)[0-?]{0,64}+[ -/]{0,4}+[@-~]|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f])++"
    r"|(?<=[^\r\n])\r++(?=[^\r\n])"
)
# UTF-8 begins each of U+0080 to U+009F with the byte C2.
_OTHER_BYTES = bytes(each for each in range(256) if each in b"\t\n" or (each >= 32 and each not in b"\x7f\xc2"))
_PAGE_BREAKS = "\x0b\x0c"
_BRIGHT_COLOURS = r"(?:\x1b\[(?:(?:0?[014]|[39][1-6]|39);?)*+m)++"
_CAN_HIDE = r"[\x08\r\x1b\x90\x98\x9b\x9d-\x9f]"
_PROSE_AND_SETTINGS = (".md", ".txt", ".json", ".yaml", ".yml", ".jinja", ".prompt", ".prompty")
_CHARACTER_CLASS = r"\[(?:[^\]\\\[]|\\.)*+\]"


def find_controls(path: str, text: str, first_line: int, written: str | None) -> Iterator[Finding]:
    """Yields the control characters in `text`.

    If `text` was decoded from a file, `written` is that file's text. What appears there unescaped is skipped, since the
    scan of the file itself reports it.
    """
    # Dropping all other bytes is many times quicker than the search.
    if not text.encode(errors="replace").translate(None, _OTHER_BYTES):
        return
    lines = LineCounter(text, first_line)
    verbatim: dict[str, bool] = {}
    for run in re.finditer(_RUN, text):
        line, column = lines.at(run.start())
        subject = "hidden text"
        if written is not None:
            if run[0] not in verbatim:
                verbatim[run[0]] = len(verbatim) < 100 and run[0] in written
            if verbatim[run[0]]:
                continue
            subject, line, column = "hidden text written as escapes", first_line, 0
        fingerprint = fingerprint_of("hidden-text", path, run[0])
        message = f"{subject}: a control character, which a terminal obeys and does not show (U+{ord(run[0][0]):04X})"
        hint = f"Remove it, and find out who put it there. If it is needed, {exception_hint(fingerprint)}"
        severity = _severity(path, run[0])
        yield Finding("hidden-text", severity, path, line, message, hint, fingerprint=fingerprint, column=column)


def without_character_classes(pattern: str) -> str:
    """Returns a schema's `pattern` without its classes, in which a range of control characters is usual."""
    return re.sub(_CHARACTER_CLASS, "", pattern)


def _severity(path: str, run: str) -> Severity:
    if not run.strip(_PAGE_BREAKS):  # Text that was pasted from a PDF has these, and they hide nothing.
        return "warning"
    if path.lower().endswith(_PROSE_AND_SETTINGS):
        return "error"
    # A skill's script may print in colour, and its data may have separators.
    return "error" if re.search(_CAN_HIDE, re.sub(_BRIGHT_COLOURS, "", run)) else "warning"
