from typing import Annotated

import typer

from catalogctl.cli.moves import MovesOutput, moves_report
from catalogctl.cli.options import (
    Directory,
    DryRun,
    IdentityToken,
    Json,
    Key,
    Keyless,
    Reason,
    Registry,
    Repair,
    SigstoreConfig,
    Trust,
)
from catalogctl.cli.report import Report
from catalogctl.cli.workspace import Workspace, label_ref
from catalogctl.publish.commit import carry_out
from catalogctl.publish.drop import plan_renew

Output = MovesOutput


def command(
    ctx: typer.Context,
    ref: Annotated[str, typer.Argument(metavar="REF", help="PRODUCT:LABEL.")],
    reason: Reason = None,
    repair: Repair = None,
    directory: Directory = None,
    registry: Registry = None,
    trust: Trust = None,
    key: Key = None,
    keyless: Keyless = False,
    identity_token: IdentityToken = None,
    sigstore_config: SigstoreConfig = None,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> Report:
    """Run it on a schedule for a label with `maxAge`, and with --repair to go on past a record that fails.

    Example:
      catalogctl renew support-agent:production
    """
    label = label_ref(ref)
    mover = Workspace(ctx).mover
    return moves_report(carry_out(mover, [plan_renew(mover, label)]), dry_run)
