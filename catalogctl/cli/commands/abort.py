from typing import Annotated

import typer

from catalogctl.cli.moves import MovesOutput, moves_report
from catalogctl.cli.options import (
    Directory,
    DryRun,
    Expect,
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
from catalogctl.publish.drop import plan_abort

Output = MovesOutput


def command(
    ctx: typer.Context,
    ref: Annotated[str, typer.Argument(metavar="REF", help="A canary's scope, or PRODUCT:canary for all.")],
    reason: Reason = None,
    expect: Expect = None,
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
    """Its keys go back to production, and no pipeline can bring the bundle back until the hold is lifted.

    Example:
      catalogctl abort support-agent/us-east:canary --reason "Quality fell"
    """
    label = label_ref(ref)
    mover = Workspace(ctx).mover
    return moves_report(carry_out(mover, [plan_abort(mover, label, expect=expect)]), dry_run)
