"""Shows changes as text, and as Markdown for a pull request."""

import html
import re
from collections.abc import Iterator, Sequence

from catalogctl.cli.terminal import UNCHANGED, Span, Terminal, visible
from catalogctl.cli.views.markdown_text import markdown_code, shortened
from catalogctl.diff.change import Diff, DiffChange, WordEdit
from catalogctl.model.counts_and_lists import counted, some_of

_STYLES = {"breaking": "bold red", "privilege": "bold yellow", "compatible": "green", "wording": "cyan"}
_NEEDS = {
    "nothing": "nothing: no digest changes",
    "reload": "a reload",
    "restart": "a restart of the serving engine",
    "image": "an application image with the new handlers first",
}
# GitHub refuses a comment of more than 65,536 characters.
_LONGEST_MARKDOWN = 60_000
_LONGEST_MARKDOWN_WORDS = 12_000


def show_diff(out: Terminal, diff: Diff) -> None:
    if not diff.changes:
        out.line(UNCHANGED, " No changes.")
        return
    for change in diff.changes:
        out.line((change.class_.ljust(12), _STYLES[change.class_]), (change.path, "bold"), ": ", change.summary)
        for edit in change.edits:
            for number, spans in enumerate(_edit_lines(edit)):
                out.line((f"{'' if number else edit.line:>10} | ", "dim"), *spans)
    out.line()
    out.line(_totals(diff))
    for name, ids in (("Bundles", diff.bundles), ("Agents", diff.agents)):
        if ids:
            out.line(f"{name}: {some_of(ids, 20)}")


def diff_markdown(diff: Diff) -> str:
    """Returns the diff as Markdown. Users' text is set as code, so it can add no link, image, mention or markup."""
    if not diff.changes:
        return "No changes.\n"
    blocks = [f"**{_totals(diff)}**"]
    for name, ids in (("Bundles", diff.bundles), ("Agents", diff.agents)):
        if ids:
            blocks.append(f"{name}: {markdown_code(some_of(ids, 20))}")
    return markdown_comment([*blocks, *map(_markdown_item, diff.changes)], "more change", "catalogctl diff")


def markdown_comment(blocks: Sequence[str], noun: str, command: str) -> str:
    """Joins as many blocks as fit a pull request's comment. The rest are counted, with the command that shows them."""
    room = _LONGEST_MARKDOWN
    for index, block in enumerate(blocks):
        room -= len(block) + 2
        if room < 0:
            blocks = [*blocks[:index], f"{counted(len(blocks) - index, noun)} did not fit. Run `{command}`."]
            break
    return "\n\n".join(blocks) + "\n"


def _totals(diff: Diff) -> str:
    classes = ", ".join(f"{count:,} {name}" for name in _STYLES if (count := diff.count(name)))
    needs = _NEEDS[diff.needs]
    if diff.needs == "image" and any(change.needs == "restart" for change in diff.changes):
        needs += f", and {_NEEDS['restart']}"
    return f"{counted(len(diff.changes), 'change')}: {classes}. Needs {needs}."


def _edit_lines(edit: WordEdit) -> Iterator[list[Span]]:
    removed, added = edit.removed and f"[-{edit.removed}-]", edit.added and f"{{+{edit.added}+}}"
    line: list[Span] = []
    for text, style in ((edit.before, ""), (removed, "red"), (added, "green"), (edit.after, "")):
        # The closing mark stays on the line that it ends.
        first, *rest = re.split(r"\n(?!(?:-\]|\+\})\Z)", text)
        line.append((first, style))
        for part in rest:
            yield line
            line = [(part, style)]
    yield line


def _markdown_item(change: DiffChange) -> str:
    label = f"**{change.class_}**" if change.class_ in ("breaking", "privilege") else change.class_
    item = f"- {label} {markdown_code(change.path)}: {markdown_code(change.summary)}"
    rows, room = [], _LONGEST_MARKDOWN_WORDS
    for index, edit in enumerate(change.edits):
        marked = (f"<{tag}>{_html(text)}</{tag}>" for tag, text in (("del", edit.removed), ("ins", edit.added)) if text)
        row = f"{edit.line}: {_html(edit.before)}{''.join(marked)}{_html(edit.after)}"
        room -= len(row)
        if room < 0:
            rows.append(f"… {counted(len(change.edits) - index, 'more edit')}")
            break
        rows.append(row)
    return f"{item}\n  <pre>{'<br>'.join(rows)}</pre>" if rows else item


def _html(text: str) -> str:
    lines = shortened(text).split("\n")
    return "<br>".join(html.escape(visible(line), quote=False).replace("[", "&#91;") for line in lines)
