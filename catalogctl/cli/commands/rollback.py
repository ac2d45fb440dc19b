from typing import Annotated

import typer

from catalogctl.cli.options import (
    DryRun,
    Expect,
    Reason,
    Repair,
    SigningSession,
    WorkerOptions,
    label_ref,
)
from catalogctl.cli.report import Report
from catalogctl.cli.views.moves import MovesOutput, moves_report
from catalogctl.model.names import PRODUCTION, is_dns_label
from catalogctl.model.refs import LabelRef
from catalogctl.release.rollback import UndoRequest
from catalogctl.release.undo import undo, undo_everywhere


def command(
    session: SigningSession,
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
    is_product = only_from and is_dns_label(ref)
    label = LabelRef(ref, PRODUCTION) if is_product else label_ref(ref)
    request = UndoRequest(ref=label, only_from=only_from, to=to, expect=expect)
    context = session.write_context(dry_run=dry_run, reason=reason, repair=repair, workers=workers)
    session.show_progress(f"Rolling back {ref}")
    results = undo_everywhere(context, ref, only_from or "", to=to) if is_product else undo(context, request)
    return moves_report(results, dry_run)
