from collections.abc import Sequence
from typing import Annotated

import typer

from catalogctl.cli.invocation import Invocation
from catalogctl.cli.options import (
    DryRun,
    Expect,
    Reason,
    Repair,
    SigningOptions,
    StoreOptions,
    WorkerOptions,
    label_ref,
)
from catalogctl.cli.report import Report
from catalogctl.cli.views.moves import MovesOutput, moves_report
from catalogctl.model.digests import short
from catalogctl.model.errors import UsageError
from catalogctl.model.names import is_dns_label
from catalogctl.model.refs import LabelRef
from catalogctl.model.text import some_of
from catalogctl.publish.move import Moved
from catalogctl.publish.rollback import rollback, rollback_from
from catalogctl.session.session import Session


def command(
    invocation: Invocation,
    locations: StoreOptions,
    signing: SigningOptions,
    workers: WorkerOptions,
    ref: Annotated[str, typer.Argument(metavar="REF", help="A scope or a whole label; with --from, also a product.")],
    only_from: Annotated[
        str | None, typer.Option("--from", metavar="DIGEST", help="Move just the scopes that hold this bundle.")
    ] = None,
    to: Annotated[
        str | None, typer.Option(metavar="DIGEST", help="Go back to this bundle, which it once held.")
    ] = None,
    reason: Reason = None,
    expect: Expect = None,
    repair: Repair = None,
    dry_run: DryRun = False,
) -> Report[MovesOutput]:
    """It needs no checkout and no new evidence, and running it twice is safe. The bundle that goes is held, so that
    no pipeline brings it back.

    Example:
      catalogctl rollback support-agent/us-east:production --reason "Refunds doubled"
      catalogctl rollback support-agent --from sha256:4f1c09aa27d3
    """
    session = invocation.open_session(locations, signing, workers)
    if only_from and expect:
        raise UsageError("--from already says which bundle to expect", hint="Leave --expect out.")
    label = None if only_from and is_dns_label(ref) else label_ref(ref)
    mover = session.mover(dry_run=dry_run, reason=reason, repair=repair)
    invocation.show_progress(f"Rolling back {ref}")
    if label:
        moves = rollback(mover, label, to=to, only_from=only_from, expect=expect)
        _warn_of_other_scopes(session, label, moves)
        return moves_report(moves, dry_run)
    return moves_report(rollback_from(mover, ref, only_from or "", to=to), dry_run)


def _warn_of_other_scopes(session: Session, label: LabelRef, moves: Sequence[Moved]) -> None:
    """Warns if other scopes still hold the bundle. It uses the record that is already read, so it cannot fail."""
    head = session.reader.heads_read(label.product).get(label.label)
    if head is None:
        return
    moved = [move for move in moves if move.changed]
    others = sorted(set(head.state.live_scopes) - {move.ref.scope for move in moved})
    for digest in sorted({move.previous_digest for move in moved if move.previous_digest}):
        if holding := [scope for scope in others if head.state.bundle(scope) == digest]:
            session.warn(
                f"{short(digest)} is still {label.label} in {some_of(holding)}. To take it out everywhere, run "
                f"`catalogctl rollback {label.product} --from {short(digest)}`."
            )
