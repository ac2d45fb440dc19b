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
from catalogctl.release.abort_retire_renew import plan_retire
from catalogctl.release.moves import write_moves


def command(
    session: SigningSession,
    ref: Annotated[str, typer.Argument(metavar="REF", help="A scope, or PRODUCT:LABEL for all of them.")],
    reason: Reason = None,
    expect: Expect = None,
    repair: Repair = None,
    dry_run: DryRun = False,
) -> Report[MovesOutput]:
    """A tenant then gets its cell's bundle, and a cell gets nothing. `rollback` brings the entry back.

    Example:
      catalogctl retire support-agent/us-east/acme:production
    """
    label = label_ref(ref)
    context = session.write_context(dry_run=dry_run, reason=reason, repair=repair)
    return moves_report(write_moves(context, [plan_retire(context, label, expect=expect)]), dry_run)
