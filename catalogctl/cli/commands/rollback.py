from collections.abc import Sequence
from typing import Annotated

import typer

from catalogctl.cli.moves import MovesOutput, moves_report
from catalogctl.cli.options import (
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
    Reason,
    Registry,
    Repair,
    SigstoreConfig,
    Trust,
    Workers,
)
from catalogctl.cli.report import Report
from catalogctl.cli.terminal import some_of
from catalogctl.cli.workspace import Workspace, label_ref
from catalogctl.model.digests import short
from catalogctl.model.errors import UsageError
from catalogctl.model.names import is_dns_label
from catalogctl.model.refs import LabelRef
from catalogctl.publish.move import Moved
from catalogctl.publish.rollback import rollback, rollback_from

Output = MovesOutput


def command(
    ctx: typer.Context,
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
    """It needs no checkout and no new evidence, and running it twice is safe. The bundle that goes is held, so that
    no pipeline brings it back.

    Example:
      catalogctl rollback support-agent/us-east:production --reason "Refunds doubled"
      catalogctl rollback support-agent --from sha256:4f1c09aa27d3
    """
    workspace = Workspace(ctx)
    if only_from and expect:
        raise UsageError("--from already says which bundle to expect", hint="Leave --expect out.")
    label = None if only_from and is_dns_label(ref) else label_ref(ref)
    mover = workspace.mover
    workspace.progress(f"Rolling back {ref}")
    if label:
        moves = rollback(mover, label, to=to, only_from=only_from, expect=expect)
        _warn_of_other_scopes(workspace, label, moves)
        return moves_report(moves, dry_run)
    return moves_report(rollback_from(mover, ref, only_from or "", to=to), dry_run)


def _warn_of_other_scopes(workspace: Workspace, label: LabelRef, moves: Sequence[Moved]) -> None:
    """It goes by the record that the rollback has read, so it sends no request that could fail."""
    head = workspace.reader.heads_read(label.product).get(label.label)
    if head is None:
        return
    moved = [move for move in moves if move.changed]
    others = sorted(set(head.state.live_scopes) - {move.ref.scope for move in moved})
    for digest in sorted({move.previous_digest for move in moved if move.previous_digest}):
        if holding := [scope for scope in others if head.state.bundle(scope) == digest]:
            workspace.warn(
                f"{short(digest)} is still {label.label} in {some_of(holding)}. To take it out everywhere, run "
                f"`catalogctl rollback {label.product} --from {short(digest)}`."
            )
