from typing import Annotated

import typer

from catalogctl.cli.options import (
    AllCells,
    Cells,
    DryRun,
    Expect,
    OverrideOptions,
    Percent,
    Reason,
    Repair,
    SigningSession,
    Tenant,
    WorkerOptions,
)
from catalogctl.cli.report import Report
from catalogctl.cli.views.moves import MovesOutput, moves_report
from catalogctl.model.refs import parse_ref
from catalogctl.model.times import parse_duration
from catalogctl.model.value import replace


def command(
    session: SigningSession,
    overrides: OverrideOptions,
    workers: WorkerOptions,
    ref: Annotated[str, typer.Argument(metavar="REF", help="A bundle's id, PRODUCT@DIGEST, or a label that holds it.")],
    to: Annotated[
        str | None, typer.Option(metavar="LABEL", help="The label; else the bundle's `prompt.label`.")
    ] = None,
    cells: Cells = None,
    all_cells: AllCells = False,
    tenant: Tenant = None,
    percent: Percent = None,
    reason: Reason = None,
    expect: Expect = None,
    break_glass: Annotated[
        str | None, typer.Option(metavar="DURATION", help="As on-call, skip the gates for this long; 24h at most.")
    ] = None,
    repair: Repair = None,
    dry_run: DryRun = False,
) -> Report[MovesOutput]:
    """All of the cells move in one signed record, or none does. A closed gate lists all that is missing. With
    workers or a cluster named, it refuses a bundle that needs a handler which they lack.

    Example:
      catalogctl promote support-agent/us-east:staging --to production --reason "Shorter refund answers"
    """
    parsed = parse_ref(ref)
    duration = None if break_glass is None else parse_duration(break_glass)
    # Decrypting a key is slow by design, so it starts now and runs while the code below is imported.
    session.require_signer(dry_run=dry_run)
    from catalogctl.release.moves import write_moves
    from catalogctl.release.promote import plan_promotion
    from catalogctl.release.targets import Destination, request_for

    context = session.write_context(dry_run=dry_run, reason=reason, repair=repair, workers=workers)
    session.show_progress(f"Promoting {ref}")
    destination = Destination(to, cells or (), all_cells, tenant, percent)
    request = request_for(context.reader, session.catalog, parsed, destination, overrides)
    plan = plan_promotion(context, replace(request, expect=expect, break_glass=duration))
    return moves_report(write_moves(context, [plan]), dry_run)
