from typing import Annotated

import typer

from catalogctl.cli.invocation import Invocation
from catalogctl.cli.options import (
    DryRun,
    Reason,
    Repair,
    SigningOptions,
    StoreOptions,
    label_ref,
)
from catalogctl.cli.report import Report
from catalogctl.cli.views.moves import MovesOutput, moves_report
from catalogctl.publish.commit import carry_out
from catalogctl.publish.drop import plan_renew


def command(
    invocation: Invocation,
    locations: StoreOptions,
    signing: SigningOptions,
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
    session = invocation.open_session(locations, signing)
    mover = session.mover(dry_run=dry_run, reason=reason, repair=repair)
    return moves_report(carry_out(mover, [plan_renew(mover, label)]), dry_run)
