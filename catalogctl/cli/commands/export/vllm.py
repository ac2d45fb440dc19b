import shlex
from typing import Annotated

import typer

from catalogctl.cli.commands.export import ExportOutput, OutputFile, exported
from catalogctl.cli.commands.export.inputs import bundle_named
from catalogctl.cli.options import StoreSession
from catalogctl.cli.report import Report
from catalogctl.cluster.manifests import manifests_text
from catalogctl.cluster.vllm import (
    DeploymentOptions,
    command_line,
    engine_manifests,
    lacks_tool_parser,
    models_left_out,
)
from catalogctl.model.errors import UsageError
from catalogctl.model.names import dns_label

_NO_PARSER = (
    "Tool calls will fail: the bundle has tools and names no parser for them, so the engine gets no tool flags. "
    "Add engine: {toolCallParser: NAME} to its serving config, with the parser that vLLM lists for the model."
)


def command(
    session: StoreSession,
    ref: Annotated[str, typer.Argument(metavar="REF", help="A bundle's id, or a published reference.")],
    shell: Annotated[
        str | None, typer.Option(metavar="DIR", help="Print only the command line, for the weights in this folder.")
    ] = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="The deployment's name; else PRODUCT-vllm.")
    ] = None,
    namespace: Annotated[str | None, typer.Option(metavar="NAME", help="Else the one that kubectl uses.")] = None,
    claim: Annotated[
        str | None, typer.Option(metavar="NAME", help="The volume claim with the weights; else weights-HEX.")
    ] = None,
    gpus: Annotated[int, typer.Option(metavar="N", min=0, max=1024, help="GPUs for each pod.")] = 1,
    name_bundle: Annotated[
        bool, typer.Option("--name-bundle", help="Add the annotation that Kyverno needs. Any change then restarts.")
    ] = False,
    output: OutputFile = None,
) -> Report[ExportOutput]:
    """A change of prompt or sampling leaves the output as it is, so it restarts nothing.

    Example:
      catalogctl export vllm support-agent/us-east:production --namespace serve-support
      catalogctl export vllm support-agent-us-east --shell /models/support
    """
    if shell and (name or namespace or claim or name_bundle):
        raise UsageError("--name, --namespace, --claim and --name-bundle are for a deployment", hint="Drop --shell.")
    bundle, _ = bundle_named(session, ref)
    if shell:
        text = shlex.join(command_line(bundle, shell, gpus)) + "\n"
    else:
        name = dns_label(name, "name") if name else f"{bundle.product[:58]}-vllm"
        for part in claim.split(".") if claim else ():
            dns_label(part, "claim")
        placing = DeploymentOptions(name, namespace and dns_label(namespace, "namespace"), claim, gpus, name_bundle)
        text = manifests_text(engine_manifests(bundle, placing))
    if lacks_tool_parser(bundle):
        session.warn(_NO_PARSER)
        text = text if shell else f"# {_NO_PARSER}\n{text}"
    if others := models_left_out(bundle):
        session.warn(f"This engine does not serve the agents' models with other weights: {', '.join(others)}.")
    return exported(text, output)
