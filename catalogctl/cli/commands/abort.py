from typing import Annotated

import typer

from catalogctl.cli.options import (
    DryRun,
    Expect,
    Reason,
    Repair,
    SigningSession,
    label_ref,
)
from catalogctl.cli.report import Report
from catalogctl.cli.views.moves import MovesOutput, moves_report
from catalogctl.release.rollback import UndoRequest
from catalogctl.release.undo import abort


def command(
    session: SigningSession,
    ref: Annotated[str, typer.Argument(metavar="REF", help="A canary's scope, or PRODUCT:canary for all.")],
    reason: Reason = None,
    expect: Expect = None,
    repair: Repair = None,
    dry_run: DryRun = False,
) -> Report[MovesOutput]:
    """Its keys go back to production, and no pipeline can bring the bundle back until the hold is lifted.

    Example:
      catalogctl abort support-agent/us-east:canary --reason "Quality fell"
    """
    label = label_ref(ref)
    context = session.write_context(dry_run=dry_run, reason=reason, repair=repair)
    return moves_report(abort(context, UndoRequest(ref=label, expect=expect)), dry_run)
