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
from catalogctl.publish.drop import plan_retire

Output = MovesOutput


def command(
    ctx: typer.Context,
    ref: Annotated[str, typer.Argument(metavar="REF", help="A scope, or PRODUCT:LABEL for all of them.")],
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
    """A tenant then gets its cell's bundle, and a cell gets nothing. `rollback` brings the entry back.

    Example:
      catalogctl retire support-agent/us-east/acme:production
    """
    label = label_ref(ref)
    mover = Workspace(ctx).mover
    return moves_report(carry_out(mover, [plan_retire(mover, label, expect=expect)]), dry_run)
