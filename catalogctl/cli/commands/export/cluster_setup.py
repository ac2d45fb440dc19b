"""The exports that are the same for every catalog: `crds`, `kustomize`, `rbac` and `alerts`."""

import json
from enum import StrEnum
from typing import Annotated

import typer

from catalogctl.cli.commands.export import ExportOutput, OutputFile, exported
from catalogctl.cli.options import CatalogSession, Directory
from catalogctl.cli.print_result import Report
from catalogctl.cluster.install_manifests import (
    crds,
    dashboard,
    namespace_transformer,
    prometheus_rule,
    rbac,
    rule_file,
)
from catalogctl.cluster.manifests import manifests_text
from catalogctl.cluster.namespace_labels import CONTROLLER_NAMESPACE
from catalogctl.model.errors import UsageError
from catalogctl.model.names import dns_label
from catalogctl.source.yaml_text import yaml_text


def crds_command(
    output: OutputFile = None,
    # Scripts pass -C to every export, so this one accepts it although it reads no catalog.
    _directory: Directory = None,
) -> Report[ExportOutput]:
    """The definitions of CatalogBundle and our other custom resources. They are the same for every catalog.

    Example:
      catalogctl export crds | kubectl apply -f -
    """
    return exported(manifests_text(crds()), output)


def kustomize_command(output: OutputFile = None, _directory: Directory = None) -> Report[ExportOutput]:
    """Kustomize's `namespace:` does not reach the webhook's certificate, its authority or the exempt namespace. List
    this file under `transformers:`, in the kustomization that sets `namespace:`.

    Example:
      catalogctl export kustomize -o follow-namespace.yaml
    """
    return exported(manifests_text(namespace_transformer()), output)


def rbac_command(
    session: CatalogSession,
    namespaces: Annotated[
        list[str] | None, typer.Option("--namespace", metavar="NAME", help="A product's namespace. May be repeated.")
    ] = None,
    accounts: Annotated[
        list[str] | None,
        typer.Option("--serving-account", metavar="NAME", help="Only this account reads there. May be repeated."),
    ] = None,
    release_group: Annotated[str, typer.Option(metavar="NAME", help="The group that may write.")] = "catalog-release",
    output: OutputFile = None,
) -> Report[ExportOutput]:
    """The release group writes, and a namespace's service accounts read that namespace and no other. The
    controller's role is in `export admission`.

    Example:
      catalogctl export rbac --namespace serve-support --namespace serve-search
    """
    if release_group.startswith("system:"):
        raise UsageError(
            f"{release_group} is one of Kubernetes' own groups, which may hold serving accounts",
            hint="Name a group that only your release pipeline has.",
        )
    if not namespaces:
        session.warn("No serving account may read anything. Name each product's namespace with --namespace.")
    made = rbac(
        [dns_label(name, "namespace") for name in namespaces or ()],
        [dns_label(name, "service account") for name in accounts or ()],
        release_group,
    )
    return exported(manifests_text(made), output)


class AlertsFormat(StrEnum):
    rules = "rules"
    prometheus_rule = "prometheus-rule"
    dashboard = "dashboard"


def alerts_command(
    format: Annotated[
        AlertsFormat, typer.Option(help="A rule file, the Prometheus Operator's resource, or Grafana's JSON.")
    ] = AlertsFormat.rules,
    namespace: Annotated[str, typer.Option(metavar="NAME", help="For prometheus-rule.")] = CONTROLLER_NAMESPACE,
    output: OutputFile = None,
) -> Report[ExportOutput]:
    """Drift and silent workers page after two minutes. The rules cover every product, so they need no catalog.

    Example:
      catalogctl export alerts -o catalogctl.rules.yaml
      catalogctl export alerts --format dashboard -o dashboard.json
    """
    if format is AlertsFormat.dashboard:
        return exported(json.dumps(dashboard(), indent=2) + "\n", output)
    document = rule_file() if format is AlertsFormat.rules else prometheus_rule(dns_label(namespace, "namespace"))
    return exported(yaml_text(document), output)
