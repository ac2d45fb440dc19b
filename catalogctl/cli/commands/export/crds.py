from catalogctl.cli.commands.export import ExportOutput, OutputFile, exported
from catalogctl.cli.options import Directory
from catalogctl.cli.report import Report
from catalogctl.cluster.install import crds
from catalogctl.cluster.manifests import manifests_text


def command(
    output: OutputFile = None,
    # Scripts pass -C to every export, so this one accepts it although it reads no catalog.
    _directory: Directory = None,
) -> Report[ExportOutput]:
    """CatalogBundle, PromptCatalog, ToolCatalog and ServingConfig. They are the same for every catalog.

    Example:
      catalogctl export crds | kubectl apply -f -
    """
    return exported(manifests_text(crds()), output)
