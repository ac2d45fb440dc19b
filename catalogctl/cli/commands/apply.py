import os
from collections.abc import Iterator, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from catalogctl.cli.options import (
    DryRun,
    MovingSession,
    OverrideOptions,
    Reason,
    WorkerOptions,
)
from catalogctl.cli.print_result import Report
from catalogctl.cli.terminal import Terminal
from catalogctl.cli.views.diffs import markdown_comment
from catalogctl.cli.views.evals import evals_markdown, show_evals
from catalogctl.cli.views.markdown_text import markdown_code
from catalogctl.cli.views.moves import show_moves
from catalogctl.cli.views.scope_groups import group_by_result
from catalogctl.model.counts_and_lists import counted, some_of
from catalogctl.model.digests import short
from catalogctl.model.errors import CatalogError, NotFound
from catalogctl.model.refs import LabelRef
from catalogctl.model.value import replace
from catalogctl.release.apply import ApplyResult, apply_releases
from catalogctl.release.apply_plan import Waiting
from catalogctl.release.move_plan import ScopeResult
from catalogctl.release.promote_arguments import listed_cells
from catalogctl.release.write_context import WriteContext
from catalogctl.session.eval_documents import EvalsDocument
from catalogctl.session.json_documents import CommandFailure, JsonDocument, MoveDocument, move_documents
from catalogctl.session.read_evals import BoundFor, evals_documents
from catalogctl.session.session import Session
from catalogctl.session.unread_products import assume_new_products
from catalogctl.source.git_provenance import git_state
from catalogctl.source.releases_yaml import RELEASES_FILE, ReleasesFile, load_releases, uncommitted


class ApplyFormat(StrEnum):
    text = "text"
    markdown = "markdown"


class ApplyOutput(JsonDocument):
    # This lists every scope of the file. `bundle_digest` is the wanted one, also where the scope did not move.
    moves: list[MoveDocument]
    problems: list[CommandFailure]
    evals: list[EvalsDocument]
    dry_run: bool


def apply_command(
    session: MovingSession,
    overrides: OverrideOptions,
    workers: WorkerOptions,
    file: Annotated[
        Path | None, typer.Option("-f", "--file", metavar="FILE", help="Else the catalog's releases.yaml.")
    ] = None,
    format: Annotated[ApplyFormat, typer.Option(help="Markdown suits a pull request's comment.")] = ApplyFormat.text,
    reason: Reason = None,
    dry_run: DryRun = False,
) -> Report[ApplyOutput]:
    """All is planned first: a hold, a closed gate or an unpublished bundle changes nothing anywhere. What the file
    leaves out is left alone. A dry run needs no key, and takes bundles that are not pushed yet as pushed.

    Example:
      catalogctl apply --dry-run --format markdown
    """
    wanted = _load(session, file)
    evals: list[EvalsDocument] = []
    if wanted.problems:
        applied = ApplyResult((), wanted.problems, blocked=True, unpushed=frozenset())
    else:
        context = session.write_context(dry_run=dry_run, reason=reason, workers=workers)
        if dry_run:
            assume_new_products(session, (release.product for release in wanted.releases))
        if overrides.lift_hold:
            # The remark on uncommitted files must not pass for a person's reason.
            context.require_reason()
        context = _with_commit(context, session, wanted)
        session.show_progress(f"{'Planning' if dry_run else 'Applying'} {counted(len(wanted.releases), 'release')}")
        applied = apply_releases(context, wanted.releases, overrides, listed_cells(session.catalog))
        evals = evals_documents(context.reader, _on_their_way(applied, is_written=not (dry_run or applied.blocked)))
    moves, summary = _annotated(applied, wanted), _summary(applied, dry_run)

    def show(out: Terminal) -> None:
        if format is ApplyFormat.markdown:
            return out.verbatim(_markdown(moves, applied.problems, evals, summary, dry_run))
        show_evals(out, evals)
        show_moves(out, moves)
        for problem in applied.problems:
            out.error(problem)
        return out.line((summary, "dim"))

    problems = [failure for failure in map(CommandFailure.of, applied.problems) if failure]
    short_error = "nothing was changed" if applied.blocked or dry_run else "it did not move"
    error = applied.problems[0] if applied.problems else None
    return Report(ApplyOutput(move_documents(moves), problems, evals, dry_run), show, error, short_error)


def _load(session: Session, file: Path | None) -> ReleasesFile:
    path = session.path(file) if file else session.require_catalog().root / RELEASES_FILE
    shown_as = str(file or RELEASES_FILE)
    if not os.path.lexists(path):
        hint = "List the wanted labels there, as `releases: [{product, label, bundle, cells}]`, or name a file with -f."
        raise NotFound("there is no such file", place=shown_as, hint=hint)
    return load_releases(path, shown_as, session.catalog)


def _with_commit(context: WriteContext, session: Session, wanted: ReleasesFile) -> WriteContext:
    """Returns a context whose records name the Git commit, and say in their reason which files differ from it."""
    catalog = session.catalog
    if context.dry_run:
        return context
    git = session.git if catalog else git_state(wanted.path.absolute().parent)
    if git is None:
        return context
    reason = context.reason
    if differing := list(uncommitted(wanted, catalog, git)):
        remark = f"not as committed: {some_of(differing)}"
        reason = f"{reason} ({remark})" if reason else remark
        session.warn(f"Commit {git.commit[:12]} differs in {some_of(differing)}. Any record of this run says so.")
    return replace(context, reason=reason, commit=lambda: git.commit)


def _on_their_way(applied: ApplyResult, *, is_written: bool) -> Iterator[BoundFor]:
    """Yields the bundles that move or are kept from it. Once a scope has moved, there is nothing to compare with."""
    for move in applied.moves:
        is_new = move.changed or move.bundle_digest != move.previous_digest
        if is_new and move.bundle_digest and move.bundle_digest not in applied.unpushed:
            scopes = [] if is_written else [move.ref.scope or ""]
            yield BoundFor(move.ref.product, move.bundle_digest, move.ref.label, scopes)


def _annotated(applied: ApplyResult, wanted: ReleasesFile) -> list[ScopeResult]:
    """Returns the moves with notes that say why one waits or is blocked, or what share a canary gets."""
    percents = {
        LabelRef(each.product, each.label, scope): each.percent for each in wanted.releases for scope in each.scopes
    }

    def notes(move: ScopeResult, percent: float | None) -> Iterator[str]:
        if move.problem:
            yield "waiting" if isinstance(move.problem, Waiting) else f"blocked: {move.problem.code}"
        elif move.note:
            yield move.note
        elif percent and move.changed:
            yield f"{percent:g}%"
        if move.bundle_digest in applied.unpushed:
            yield "not pushed yet"

    return [replace(move, note="; ".join(notes(move, percents.get(move.ref))) or None) for move in applied.moves]


def _summary(applied: ApplyResult, dry_run: bool) -> str:
    moved = counted(sum(move.changed for move in applied.moves), "scope")
    if applied.blocked:
        outcome = "would keep the run from changing anything" if dry_run else "kept the run from changing anything"
        return f"{counted(len(applied.problems), 'problem')} {outcome}."
    waiting = sum(isinstance(move.problem, Waiting) for move in applied.moves)
    rest = f"; {waiting:,} must wait for a later run" if waiting else ""
    return f"Dry run: {moved} would move{rest}." if dry_run else f"{moved} moved{rest}."


def _markdown(
    moves: Sequence[ScopeResult],
    problems: Sequence[CatalogError],
    evals: Sequence[EvalsDocument],
    summary: str,
    dry_run: bool,
) -> str:
    """Returns the outcome as Markdown. Users' text is set as code, so it can add no link, image, mention or markup."""
    blocks = [f"**{summary}**"]
    for problem in problems:
        kind = "Waiting" if isinstance(problem, Waiting) else "Blocked"
        lines = [f"- **{kind}** {markdown_code(problem.place) if problem.place else ''}".rstrip()]
        lines += [f"  - {markdown_code(cause)}" for cause in problem.causes]
        lines += [f"  - Next: {markdown_code(step.text)}" for step in problem.steps]
        blocks.append("\n".join(lines))
    groups = group_by_result(moves, lambda move: str(move.ref), lambda move: _item(move, dry_run))
    for name, move in sorted(groups, key=lambda group: not (group[1].changed or group[1].problem)):
        blocks.append(f"- {markdown_code(name)}: {_item(move, dry_run)}")
    return markdown_comment([*blocks, *evals_markdown(evals)], "more item", "catalogctl apply --dry-run")


def _item(move: ScopeResult, dry_run: bool) -> str:
    before, after = (
        markdown_code(short(digest)) if digest else "nothing" for digest in (move.previous_digest, move.bundle_digest)
    )
    if move.changed:
        moved = f"**{'would move' if dry_run else 'moved'}** {before} → {after}"
        return f"{moved} ({move.note})" if move.note else moved
    return f"{after} ({move.note})" if move.note else f"{after}, unchanged"
