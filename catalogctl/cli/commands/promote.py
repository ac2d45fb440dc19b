from typing import Annotated

import typer

from catalogctl.cli.moves import MovesOutput, moves_report
from catalogctl.cli.options import (
    AllCells,
    Cells,
    Directory,
    DryRun,
    Expect,
    IdentityToken,
    InCluster,
    Json,
    Key,
    Keyless,
    Kubeconfig,
    KubeContext,
    Percent,
    Reason,
    Registry,
    Repair,
    SigstoreConfig,
    Tenant,
    Trust,
    Workers,
)
from catalogctl.cli.report import Report
from catalogctl.cli.workspace import Workspace
from catalogctl.model.refs import parse_ref
from catalogctl.model.times import parse_duration

Output = MovesOutput


def command(
    ctx: typer.Context,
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
    lift_hold: Annotated[bool, typer.Option("--lift-hold", help="Promote a bundle that was rolled back.")] = False,
    repair: Repair = None,
    workers: Workers = None,
    cluster: InCluster = False,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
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
    """All of the cells move in one signed record, or none does. A closed gate lists all that is missing. With
    workers or a cluster named, it refuses a bundle that needs a handler which they lack.

    Example:
      catalogctl promote support-agent/us-east:staging --to production --reason "Shorter refund answers"
    """
    workspace = Workspace(ctx)
    parsed, duration = parse_ref(ref), None if break_glass is None else parse_duration(break_glass)
    _ = workspace.signer  # The key opens while the rest is imported.
    from catalogctl.publish.commit import carry_out
    from catalogctl.publish.promote import Promotion, plan_promotion
    from catalogctl.publish.targets import Placement, target_of

    mover = workspace.mover
    workspace.progress(f"Promoting {ref}")
    target = target_of(mover.reader, workspace.catalog, parsed, Placement(to, cells or (), all_cells, tenant, percent))
    promotion = Promotion(target.product, target.label, (target.wish,), expect, duration, lift_hold)
    return moves_report(carry_out(mover, [plan_promotion(mover, promotion)]), dry_run)
