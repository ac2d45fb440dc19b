from typing import Annotated

import typer

from catalogctl.cli.commands.export import ExportOutput, OutputFile, exported
from catalogctl.cli.options import CatalogSession
from catalogctl.cli.report import Report
from catalogctl.cluster.install import rbac
from catalogctl.cluster.manifests import manifests_text
from catalogctl.model.errors import UsageError
from catalogctl.model.names import dns_label


def command(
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
