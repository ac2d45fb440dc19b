from typing import Annotated

import typer

from catalogctl.cli.commands.export import ExportOutput, OutputFile, exported
from catalogctl.cli.options import PolicySession
from catalogctl.cli.report import Report
from catalogctl.cluster.manifests import manifests_text
from catalogctl.cluster.network_policy import EgressDestination, network_policies
from catalogctl.model.errors import UsageError
from catalogctl.model.names import dns_label


def command(
    session: PolicySession,
    namespace: Annotated[
        str | None, typer.Option(metavar="NAME", help="The tool runners' namespace; else the one that kubectl uses.")
    ] = None,
    dns_namespace: Annotated[str, typer.Option(metavar="NAME", help="Where the cluster's DNS runs.")] = "kube-system",
    dns_pods: Annotated[str, typer.Option(metavar="KEY=VALUE", help="A label of its pods.")] = "k8s-app=kube-dns",
    output: OutputFile = None,
) -> Report[ExportOutput]:
    """Apply them in each namespace that has tool runners. A runner's label tool.corp/class names its egress class.

    Example:
      catalogctl export network-policy --namespace tools
    """
    key, separator, value = dns_pods.partition("=")
    try:
        if not separator:
            raise ValueError("--dns-pods has no value")
        dns = EgressDestination({"kubernetes.io/metadata.name": dns_label(dns_namespace, "namespace")}, {key: value})
    except ValueError as error:
        raise UsageError(str(error), hint="Write --dns-pods KEY=VALUE.") from None
    policies = network_policies(session.policy, dns, namespace and dns_label(namespace, "namespace"), session.warn)
    return exported(manifests_text(policies), output)
