import typer

from catalogctl.cli.commands.export import ExportOutput, OutputFile, exported
from catalogctl.cli.options import Directory, Json
from catalogctl.cli.report import Report
from catalogctl.cli.workspace import Workspace
from catalogctl.cluster.crds import crds
from catalogctl.cluster.manifests import manifests_text

Output = ExportOutput


def command(
    ctx: typer.Context, output: OutputFile = None, directory: Directory = None, as_json: Json = False
) -> Report:
    """CatalogBundle, PromptCatalog, ToolCatalog and ServingConfig. They are the same for every catalog.

    Example:
      catalogctl export crds | kubectl apply -f -
    """
    Workspace(ctx)
    return exported(manifests_text(crds()), output)
