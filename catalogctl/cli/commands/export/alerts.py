import json
from enum import StrEnum
from typing import Annotated

import typer

from catalogctl.cli.commands.export import ExportOutput, OutputFile, exported
from catalogctl.cli.report import Report
from catalogctl.cluster.install import dashboard, prometheus_rule, rule_file
from catalogctl.cluster.namespace_labels import CONTROLLER_NAMESPACE
from catalogctl.model.names import dns_label
from catalogctl.source.yaml_text import yaml_text


class AlertsFormat(StrEnum):
    rules = "rules"
    prometheus_rule = "prometheus-rule"
    dashboard = "dashboard"


def command(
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
