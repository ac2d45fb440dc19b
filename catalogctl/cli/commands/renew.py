from typing import Annotated

import typer

from catalogctl.cli.options import (
    DryRun,
    Reason,
    Repair,
    SigningSession,
    label_ref,
)
from catalogctl.cli.report import Report
from catalogctl.cli.views.moves import MovesOutput, moves_report
from catalogctl.release.abort_retire_renew import plan_renew
from catalogctl.release.moves import write_moves


def command(
    session: SigningSession,
    ref: Annotated[str, typer.Argument(metavar="REF", help="PRODUCT:LABEL.")],
    reason: Reason = None,
    repair: Repair = None,
    dry_run: DryRun = False,
) -> Report[MovesOutput]:
    """Run it on a schedule for a label with `maxAge`, and with --repair to go on past a record that fails.

    Example:
      catalogctl renew support-agent:production
    """
    label = label_ref(ref)
    context = session.write_context(dry_run=dry_run, reason=reason, repair=repair)
    return moves_report(write_moves(context, [plan_renew(context, label)]), dry_run)
