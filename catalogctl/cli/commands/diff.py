import os
from pathlib import Path
from typing import Annotated

import typer

from catalogctl.cli.options import StoreSession
from catalogctl.cli.print_result import Report
from catalogctl.cli.terminal import Terminal
from catalogctl.cli.views.diffs import diff_markdown, show_diff
from catalogctl.diff.since_commit import diff_since
from catalogctl.diff.two_arguments import Side, diff_sides, file_side, schema_uses
from catalogctl.model.counts_and_lists import counted
from catalogctl.model.errors import CatalogError, NotFound, UsageError
from catalogctl.model.parse_yaml_json import shown
from catalogctl.model.refs import DraftRef, parse_ref
from catalogctl.model.schema_validation import suggestion
from catalogctl.session.diff_documents import DiffDocument, diff_document
from catalogctl.session.session import Session
from catalogctl.source.file_kinds import KINDS

_FAILING_CLASSES = ("breaking", "privilege")
_FORMATS = ("text", "markdown")


def diff_command(
    session: StoreSession,
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="A B", help="Files, bundle ids, digests or labels. With --base, any paths to keep to."),
    ] = None,
    base: Annotated[str | None, typer.Option(metavar="REV", help="Compare the catalog with this Git revision.")] = None,
    kind: Annotated[str | None, typer.Option(metavar="K", help="Only this kind; or the kind of a loose file.")] = None,
    fail_on: Annotated[
        list[str] | None, typer.Option(metavar="CLASS", help="Exit 1 on `breaking` or `privilege`. May be repeated.")
    ] = None,
    format: Annotated[str | None, typer.Option(metavar="F", help="`text`, or `markdown` for a pull request.")] = None,
) -> Report[DiffDocument]:
    """A is the old side and B the new. Each change is breaking, privilege, compatible or wording.

    Example:
      catalogctl diff support-agent/us-east:production support-agent-us-east
      catalogctl diff --base origin/main --fail-on breaking --format markdown
    """
    failing = list(dict.fromkeys(name.strip() for written in fail_on or () for name in written.split(",")))
    for option, values, known in (
        ("--fail-on", failing, _FAILING_CLASSES),
        ("--format", [format], _FORMATS),
        ("--kind", [kind], tuple(KINDS)),
    ):
        for value in values:
            if value is not None and value not in known:
                hint = suggestion(value, known) or f"Use one of {', '.join(known)}."
                raise UsageError(f"{option} cannot be {shown(value)}", hint=hint)
    names = names or []
    if "" in names:
        raise UsageError("an argument is empty", hint="Give it a value. In a script, a variable may be unset.")
    session.show_progress("Comparing")
    if base is not None:
        diff = diff_since(
            session.require_catalog(), base, [session.path(Path(name)) for name in names], kind, session.warn
        )
    elif len(names) == 2:
        old, new = (_side(session, name, kind) for name in names)
        diff = diff_sides(old, new, kind, schema_uses(session.catalog, new, old))
    else:
        raise UsageError(
            "diff needs two things to compare, or --base", hint="Write `diff OLD NEW`, or `diff --base REV`."
        )

    found = [counted(count, f"{name} change") for name in failing if (count := diff.count(name))]
    error = CatalogError(f"found {' and '.join(found)}", hint="Undo them, or have them reviewed.") if found else None

    def show(out: Terminal) -> None:
        if format == "markdown":
            out.text(diff_markdown(diff).rstrip())
        else:
            show_diff(out, diff)

    return Report(diff_document(diff), show, error)


def _side(session: Session, name: str, kind: str | None) -> Side:
    path = session.path(Path(name))
    if os.path.isdir(path) and os.path.lexists(path / "SKILL.md"):  # noqa: PTH112
        path /= "SKILL.md"
    if os.path.lexists(path) and not os.path.isdir(path):  # noqa: PTH112
        return file_side(session.catalog, name, path, kind)
    is_draft = session.catalog and name in session.catalog.loader.ids("bundle")
    if not is_draft and os.path.lexists(path):
        raise UsageError("this is a folder", place=name, hint="Name a file, or use --base REV with the folder.")
    if not is_draft and not {":", "@"} & set(name) and any(each.suffix(f"/{name}") for each in KINDS.values()):
        raise NotFound("there is no such file", place=name, hint="Check the path.")
    ref = parse_ref(name)
    if isinstance(ref, DraftRef):
        return Side.of(name, session.catalog_for_id(name).bundle_file(ref.id))
    return Side(name, session.published_bundle(ref))
