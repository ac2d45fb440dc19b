"""The exports that run one bundle in another tool: `promptfoo` and `vllm`."""

import shlex
import sys
from typing import Annotated

import typer

from catalogctl.cli.commands.export import ExportOutput, OutputFile, exported
from catalogctl.cli.options import StoreSession
from catalogctl.cli.print_result import Report
from catalogctl.cluster.manifests import manifests_text
from catalogctl.cluster.vllm import (
    BundleEngine,
    DeploymentOptions,
    command_line,
    engine_manifests,
    engine_of,
    lacks_tool_parser,
    models_left_out,
    settings_left_out,
)
from catalogctl.model.bundle import Bundle
from catalogctl.model.digests import hex_of, short
from catalogctl.model.errors import Conflict, UsageError
from catalogctl.model.names import dns_label
from catalogctl.model.refs import DigestRef, DraftRef, parse_ref
from catalogctl.request.providers import PROVIDERS
from catalogctl.session.session import Session

_NO_PARSER = (
    "Tool calls will fail: the bundle has tools and names no parser for them, so the engine gets no tool flags. "
    "Add engine: {toolCallParser: NAME} to its serving config, with the parser that vLLM lists for the model."
)


def promptfoo_command(
    session: StoreSession,
    ref: Annotated[str, typer.Argument(metavar="REF", help="A bundle's id, or a published reference.")],
    output: OutputFile = None,
    url: Annotated[
        str | None, typer.Option(metavar="BASE", help="The API's base address; else the provider's public one.")
    ] = None,
    provider: Annotated[
        str | None, typer.Option(metavar="P", help=f"One of {', '.join(PROVIDERS)}; else the model's.")
    ] = None,
    prompt: Annotated[str | None, typer.Option(metavar="ID", help="Another of the bundle's prompts.")] = None,
    agent: Annotated[str | None, typer.Option(metavar="ID", help="One of the bundle's agents.")] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="What that API calls the bundle's model or weights.")
    ] = None,
    # The exported provider runs the command with this, and then writes a test case on each line of stdin.
    answer: Annotated[str | None, typer.Option(metavar="DIGEST", hidden=True)] = None,
) -> Report[ExportOutput]:
    """List the file under `providers` as file://bundle.cjs. It needs catalogctl on PATH when promptfoo runs.

    Example:
      catalogctl export promptfoo support-agent-us-east --url http://localhost:8000/v1 -o bundle.cjs
    """
    # This loads the template engines and re2, which `export vllm` does without.
    from catalogctl.publish.evals.promptfoo_provider import EvalTarget

    bundle, pinned = _bundle_named(session, ref)
    target = EvalTarget(bundle, provider, prompt, agent, model)
    if answer is None:
        if output and output.suffix not in (".cjs", ".js"):
            session.warn("The provider is JavaScript: promptfoo loads it only under a name that ends in .cjs or .js.")
        return exported(target.provider_file(pinned, url), output)
    if bundle.digest != answer:
        raise Conflict(
            f"the bundle has changed since the provider was exported: it was {answer}, and is {bundle.digest}",
            place=ref,
            hint="Run `catalogctl export promptfoo` again.",
        )
    for line in sys.stdin.buffer:
        print(target.answer(line), flush=True)
    return exported("", None)


def vllm_command(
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
    model: Annotated[
        str | None, typer.Option(metavar="ID", help="The model of a fallback, prompt or agent; else the bundle's.")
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
    bundle, _ = _bundle_named(session, ref)
    engine = engine_of(bundle, model)
    if shell:
        text = shlex.join(command_line(engine, shell, gpus)) + "\n"
    else:
        name = dns_label(name, "name") if name else _deployment_name(engine)
        for part in claim.split(".") if claim else ():
            dns_label(part, "claim")
        placing = DeploymentOptions(name, namespace and dns_label(namespace, "namespace"), claim, gpus, name_bundle)
        text = manifests_text(engine_manifests(engine, placing))
    if lacks_tool_parser(engine):
        session.warn(_NO_PARSER)
        text = text if shell else f"# {_NO_PARSER}\n{text}"
    if not model and (others := models_left_out(engine)):
        session.warn(f"This engine does not serve the models with other weights: {', '.join(others)}. Use --model ID.")
    if others := settings_left_out(engine):
        session.warn(f"These weights get one engine, without `engine` and `chatTemplate` of {', '.join(others)}.")
    return exported(text, output)


def _deployment_name(engine: BundleEngine) -> str:
    """Returns the default name. That of other weights has part of their digest, so it replaces no other engine."""
    product = engine.bundle.product
    if engine.weights == engine.bundle.weight_digest:
        return f"{product[:58]}-vllm"
    return f"{product[:45]}-vllm-{hex_of(short(engine.weights))}"


def _bundle_named(session: Session, text: str) -> tuple[Bundle, str]:
    """Returns the bundle, and a reference to it that stays true when a label moves."""
    ref = parse_ref(text)
    if isinstance(ref, DraftRef):
        return session.catalog_for_id(text).draft(ref.id).bundle, text
    bundle = session.published_bundle(ref)
    return bundle, str(DigestRef(bundle.product, bundle.digest))
