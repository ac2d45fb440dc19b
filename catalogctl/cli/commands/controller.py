from pathlib import Path
from typing import Annotated

import typer

from catalogctl.cli.invocation import Invocation
from catalogctl.cli.options import ServiceSession
from catalogctl.cli.report import Report
from catalogctl.cli.server_setup import log_to_stderr, named_policy
from catalogctl.cli.terminal import OK
from catalogctl.cluster.label_cache import LabelCache
from catalogctl.model.errors import UsageError
from catalogctl.model.missing_extra import missing_extra
from catalogctl.server.address import Address, is_loopback
from catalogctl.session.json_documents import JsonDocument


class ControllerOutput(JsonDocument):
    webhook_url: str
    metrics_url: str


def command(
    invocation: Invocation,
    session: ServiceSession,
    kubeconfig: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The cluster; else the pod's service account.")
    ] = None,
    context: Annotated[str | None, typer.Option(metavar="NAME", help="A context of the kubeconfig.")] = None,
    ttl: Annotated[float, typer.Option(metavar="SECONDS", help="How often labels and policy are read again.")] = 10,
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="For the webhook. Off loopback it needs TLS.")
    ] = "127.0.0.1:8443",
    tls_cert: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The webhook's certificate, read again when it changes.")
    ] = None,
    tls_key: Annotated[Path | None, typer.Option(metavar="FILE", help="The certificate's key.")] = None,
    metrics_listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="For /metrics, /healthz and /readyz.")
    ] = "127.0.0.1:8471",
    worker_token_file: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The token that the workers' `serve` asks for.")
    ] = None,
) -> Report[ControllerOutput]:
    """It serves every namespace that has the label catalog.corp/product. Several replicas may run at once.

    Example:
      catalogctl controller --trust trust.yaml --kubeconfig ~/.kube/config --tls-cert tls.crt --tls-key tls.key
    """
    try:
        from catalogctl.cluster.controller import Controller
        from catalogctl.cluster.drift.fleet import checked_token
        from catalogctl.cluster.kube_client import connect
        from catalogctl.server.controller import Certificate, serve
    except ImportError:
        raise missing_extra("cluster", "the controller") from None

    address, metrics_address = Address.parse(listen), Address.parse(metrics_listen)
    trust = named_policy(session.locations.trust, ttl)
    if bool(tls_cert) != bool(tls_key):
        raise UsageError("--tls-cert and --tls-key go together", hint="Give both.")
    if not tls_cert and not is_loopback(address.host):
        raise UsageError(f"{address} is not on loopback, so it needs TLS", hint="Give --tls-cert and --tls-key.")
    token = checked_token(worker_token_file.read_text("utf-8-sig", "replace").strip() if worker_token_file else None)
    certificate = Certificate(tls_cert, tls_key) if tls_cert and tls_key else None
    labels = LabelCache(session.store, trust, session.memory, session.reader.settle)
    client = connect(kubeconfig, context)

    def announce(webhook: str, metrics: str) -> None:
        invocation.announce(f"Listening on {webhook}\nMetrics on {metrics}")

    log_to_stderr()
    controller = Controller(client, labels, ttl, token)
    try:
        urls = serve(controller, address, metrics_address, certificate, announce)
    finally:
        controller.stop()
    return Report(ControllerOutput(*urls), lambda out: out.line(OK, " Stopped."))
