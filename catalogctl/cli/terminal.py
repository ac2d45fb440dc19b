"""Writes text for people. Control characters are escaped, so that no text from a registry can act on a terminal."""

import os
import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, TextIO

from catalogctl.model.errors import CatalogError

if TYPE_CHECKING:
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

# A span is plain text, or text with a rich style.
Span = str | tuple[str, str]

OK: Span = ("✓", "green")
FAILED: Span = ("✗", "bold red")
UNCHANGED: Span = ("=", "dim")

# Without these, a stream that is not UTF-8 would show both a pass and a failure as "?".
_ASCII_MARKS = str.maketrans({"✓": "+", "✗": "x", "→": "->"})
_JOINERS = "\u200c\u200d"
_NARROWEST_PROSE = 32
_CONTINUATION = 5


def visible(text: str) -> str:
    """Returns the text with its control and formatting characters written as escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in _JOINERS else c.encode("unicode_escape").decode() for c in text)


def escape_ci_commands(text: str) -> str:
    """Escapes the marks that CI systems would run as a command, anywhere in a line of their log."""
    return text.replace("##[", "##\\[").replace("##vso[", "##vso\\[")


class Terminal:
    """Writes styled text to a terminal with rich. In a pipe or a log, it writes plain lines and never wraps them."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._console: Console | None = None
        self._live: Live | None = None
        self._styled = stream.isatty() or bool(os.environ.get("FORCE_COLOR"))
        # Several errors can have the same next step, which is shown once.
        self.steps_shown: set[str] = set()

    def line(self, *spans: Span) -> None:
        if self._styled:
            text = self._text(spans)
            # With FORCE_COLOR, styled lines go to a CI log too.
            self._rich().print(
                self._text(["\\", *spans]) if text.plain.lstrip().startswith("::") else text, soft_wrap=True
            )
        else:
            self._write("".join(visible(_plain(span)) for span in spans))

    def text(self, text: str, indent: str = "") -> None:
        """Writes text that may have several lines."""
        for line in text.split("\n"):
            self.line(indent, line.expandtabs(4))

    @property
    def can_redraw(self) -> bool:
        return self._stream.isatty() and self._rich().is_interactive

    @property
    def width(self) -> int:
        return self._rich().width

    def redraw(self, lines: Sequence[Sequence[Span]]) -> None:
        """Shows these lines below all else, in place of the last ones. Call it with none before the command ends."""
        if lines:
            from rich.console import Group
            from rich.live import Live

            self._live = self._live or Live(
                console=self._rich(), auto_refresh=False, transient=True, redirect_stdout=False, redirect_stderr=False
            )
            self._live.start()
            self._live.update(Group(*map(self._text, lines)), refresh=True)
        elif self._live:
            self._live.stop()
            self._live = None

    def verbatim(self, text: str) -> None:
        """Writes a generated file or report unchanged. Its writer must have escaped what the format needs."""
        self._stream.write(text if text.endswith("\n") or not text else f"{text}\n")

    def table(self, rows: Iterable[Sequence[Span]], header: Sequence[str] = (), indent: int = 0) -> None:
        cells = list(rows)
        if header:
            cells.insert(0, [(name, "dim") for name in header])
        if not cells:
            return
        if self._styled:
            texts = [[self._text([cell]) for cell in row] for row in cells]
            widths = [max(text.cell_len for text in column) for column in zip(*texts, strict=True)]
            with self._rich():
                for styled in texts:
                    self._fitted_row(styled, widths, indent)
            return
        plain = [[visible(_plain(cell)) for cell in row] for row in cells]
        widths = [max(len(row[column]) for row in plain) for column in range(len(plain[0]))]
        for row in plain:
            self._write(" " * indent + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)))

    def error(self, error: CatalogError, instead: str | None = None) -> None:
        message = instead or error.message
        causes = re.split(r"; (?![^()]*\))", message) if len(message) > 120 else [message]
        place = f"{error.place}: " if error.place and not message.startswith(f"{error.place} ") else ""
        self.line(("error: ", "bold red"), (place, "bold"), causes[0])
        for cause in causes[1:]:
            self.line("       ", cause)
        for step in re.split(r"(?<=\.) (?=Run `)", error.hint) if error.hint else ():
            if step not in self.steps_shown:
                self.steps_shown.add(step)
                self.line(("  next: ", "cyan"), step)

    def _write(self, line: str) -> None:
        # GitHub Actions would also run a line that starts with "::" as a command.
        line = escape_ci_commands(re.sub(r"^(\s*):(?=:)", r"\1\\:", line.rstrip()))
        encoding = self._stream.encoding or "utf-8"
        if not encoding.lower().startswith("utf"):
            line = line.translate(_ASCII_MARKS)
        self._stream.write(line.encode(encoding, "replace").decode(encoding) + "\n")

    def _rich(self) -> "Console":
        from rich.console import Console

        self._console = self._console or Console(file=self._stream, highlight=False, markup=False, emoji=False)
        return self._console

    def _text(self, spans: Iterable[Span]) -> "Text":
        from rich.text import Text

        styled = ((_plain(span), "" if isinstance(span, str) else span[1]) for span in spans)
        return Text.assemble(*((escape_ci_commands(visible(text)), style) for text, style in styled))

    def _fitted_row(self, row: Sequence["Text"], widths: Sequence[int], indent: int) -> None:
        """Writes a row. Only prose is wrapped; any other cell moves to the next line whole, so it can be copied."""
        from rich.text import Text

        console = self._rich()
        lines, start = [Text()], indent
        for cell, width in zip(row, widths, strict=True):
            prose = cell is row[-1] and " " in cell.plain
            needed = min(cell.cell_len, _NARROWEST_PROSE) if prose else cell.cell_len
            if needed and start + needed > console.width and lines[-1].cell_len > indent + _CONTINUATION:
                lines.append(Text())
                start, width = indent + _CONTINUATION, cell.cell_len
            room = max(console.width - start, *(len(word) for word in cell.plain.split(" ")), 1)
            for number, part in enumerate(cell.wrap(console, room) if prose else [cell]):
                if number:
                    lines.append(Text())
                lines[-1].append(" " * (start - lines[-1].cell_len)).append_text(part)
            start += width + 2
        for line in lines:
            line.rstrip()
            console.print(line, soft_wrap=True)


def _plain(span: Span) -> str:
    return span if isinstance(span, str) else span[0]
