import shlex
from typing import Annotated

import typer

from catalogctl.cli.commands.export import ExportOutput, OutputFile, exported
from catalogctl.cli.commands.export.inputs import bundle_named, registry_of, root_text
from catalogctl.cli.options import StoreSession
from catalogctl.cli.print_result import Report
from catalogctl.cluster.engine_pod import REGISTRY_SECRET, TOKEN_SECRET, PodOptions, engine_manifests
from catalogctl.cluster.images import Image
from catalogctl.cluster.manifests import manifests_text
from catalogctl.cluster.namespace_labels import Placement
from catalogctl.cluster.vllm import (
    BundleEngine,
    command_line,
    engine_of,
    lacks_tool_parser,
    models_left_out,
    settings_left_out,
)
from catalogctl.model.digests import hex_of, is_digest, short
from catalogctl.model.errors import UsageError
from catalogctl.model.names import CANARY, DEFAULT_CELL, PRODUCTION, dns_label, split_scope
from catalogctl.model.refs import DraftRef, LabelRef, parse_ref
from catalogctl.session.session import Session
from catalogctl.source.yaml_text import yaml_text
from catalogctl.store.location import RegistryLocation, parse_location

_NO_PARSER = (
    "Tool calls will fail: the bundle has tools and names no parser for them, so the engine gets no tool flags. "
    "Add engine: {toolCallParser: NAME} to its serving config, with the parser that vLLM lists for the model."
)


def vllm_command(
    session: StoreSession,
    ref: Annotated[str, typer.Argument(metavar="REF", help="A bundle's id, or a published reference.")],
    image: Annotated[
        str | None, typer.Option("--image", metavar="IMAGE", help="catalogctl's image, for the gateway and the checks.")
    ] = None,
    shell: Annotated[
        str | None, typer.Option(metavar="DIR", help="Print only the command line, for the weights in this folder.")
    ] = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="The deployment's and service's; else PRODUCT-vllm.")
    ] = None,
    namespace: Annotated[str | None, typer.Option(metavar="NAME", help="Else the one that kubectl uses.")] = None,
    serves: Annotated[
        str | None, typer.Option(metavar="CELL:LABEL", help="What the gateway follows, if REF does not say so.")
    ] = None,
    claim: Annotated[
        str | None, typer.Option(metavar="NAME", help="The volume claim with the weights; else weights-HEX.")
    ] = None,
    weights_image: Annotated[
        str | None, typer.Option(metavar="IMAGE", help="The weights as an OCI artifact; else the bundle's weightUri.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="ID", help="The model of a fallback, prompt or agent; else the bundle's.")
    ] = None,
    gpus: Annotated[int, typer.Option(metavar="N", min=0, max=1024, help="GPUs for each pod.")] = 1,
    gateway_registry: Annotated[
        str | None, typer.Option(metavar="HOST/PREFIX", help="Where the gateway reads the catalog; else the registry.")
    ] = None,
    registry_secret: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"A docker-registry secret for that; else {REGISTRY_SECRET}.")
    ] = None,
    token_secret: Annotated[
        str | None, typer.Option(metavar="NAME", help=f"The secret with the gateway's `token`; else {TOKEN_SECRET}.")
    ] = None,
    state_claim: Annotated[
        str | None, typer.Option(metavar="NAME", help="A volume claim that lets new pods start in a registry's outage.")
    ] = None,
    callers: Annotated[
        list[str] | None,
        typer.Option("--allow-from", metavar="NAMESPACE", help="It may reach the gateway too. May be repeated."),
    ] = None,
    name_bundle: Annotated[
        bool, typer.Option("--name-bundle", help="Add the annotation that Kyverno needs. Any change then restarts.")
    ] = False,
    output: OutputFile = None,
) -> Report[ExportOutput]:
    """A change of prompt or sampling leaves the output as it is, so it restarts nothing.

    Example:
      catalogctl export vllm support-agent/us-east:production --image "$IMAGE" --namespace serve-support
      catalogctl export vllm support-agent-us-east --shell /models/support
    """
    objects = {"claim": claim, "state claim": state_claim, "secret": registry_secret, "token's secret": token_secret}
    others_for_pods = (image, name, namespace, serves, weights_image, gateway_registry, callers, name_bundle)
    if shell and any((*others_for_pods, *objects.values())):
        raise UsageError("--shell takes only --model and --gpus", hint="Drop --shell for a deployment.")
    for what, text in objects.items():
        for part in text.split(".") if text else ():
            dns_label(part, what)
    if claim and claim == state_claim:
        raise UsageError("the gateway would write among the weights", hint="Give --state-claim a claim of its own.")
    engine = engine_of(bundle_named(session, ref)[0], model)
    if shell:
        text = shlex.join(command_line(engine, shell, gpus)) + "\n"
    else:
        gateway_image = _gateway_image(session, image)
        followed = _followed(session, engine.bundle.product, ref, serves)
        cell, tenant = split_scope(followed.scope or DEFAULT_CELL)
        options = PodOptions(
            name=_service_name(name or _default_name(engine, followed, tenant)),
            placement=Placement(followed.product, cell, followed.label),
            tenant=tenant,
            registry=_gateway_registry(session, gateway_registry),
            gateway_image=gateway_image,
            gpus=gpus,
            claim=claim,
            state_claim=state_claim,
            weights_image=_weights_image(engine, weights_image, claim),
            token_secret=token_secret or TOKEN_SECRET,
            registry_secret=registry_secret,
            settle=session.catalog.settings.settle if session.catalog else 0,
            names_bundle=name_bundle,
        )
        trust = root_text(session) if session.published_policy else yaml_text(session.policy.document)
        namespace = namespace and dns_label(namespace, "namespace")
        callers = [dns_label(each, "namespace") for each in callers or ()]
        text = manifests_text(engine_manifests(engine, options, trust, namespace, callers))
    if lacks_tool_parser(engine):
        session.warn(_NO_PARSER)
        text = text if shell else f"# {_NO_PARSER}\n{text}"
    if not model and (others := models_left_out(engine)):
        session.warn(f"This engine does not serve the models with other weights: {', '.join(others)}. Use --model ID.")
    if others := settings_left_out(engine):
        session.warn(f"These weights get one engine, without `engine` and `chatTemplate` of {', '.join(others)}.")
    return exported(text, output)


def _gateway_image(session: Session, image: str | None) -> str:
    if image is None:
        raise UsageError(
            "the engine's pod has a gateway and a check of the weights, which need catalogctl's image",
            hint="Add --image REPOSITORY@sha256:HEX. Callers then use the gateway, with a token: "
            "see docs/reference/exports.md.",
        )
    if not Image.is_valid(image):
        raise UsageError(f"{image!r} is not an image", hint="Write REPOSITORY@sha256: and 64 hexadecimal digits.")
    if not is_digest(Image.parse(image).digest):
        session.warn(f"{image} has no digest, so whoever can move its tag controls the gateway. Add @sha256:DIGEST.")
    return image


def _weights_image(engine: BundleEngine, named: str | None, claim: str | None) -> str | None:
    if named and not (Image.is_valid(named) and Image.parse(named).digest == engine.weights):
        raise UsageError("--weights-image does not name these weights", hint=f"Write REPOSITORY@{engine.weights}.")
    if claim and (named or engine.weights_image):
        raise UsageError(
            "the weights' digest is an OCI artifact's, so the files on a claim cannot be checked against it",
            hint="Leave out --claim, and the artifact is mounted as an image volume.",
        )
    return named


def _gateway_registry(session: Session, named: str | None) -> str:
    location = parse_location(named) if named else registry_of(session)
    if not isinstance(location, RegistryLocation):
        raise UsageError(
            "the registry is a directory, which the gateway cannot read from its pod",
            hint="Run `catalogctl copy --to HOST/PREFIX`, and add --gateway-registry HOST/PREFIX.",
        )
    return str(location)


def _followed(session: Session, product: str, text: str, serves: str | None) -> LabelRef:
    """Returns what the gateway follows: what --serves says, or else the reference or the bundle's file."""
    if serves:
        text = f"{product}/{serves}" if ":" in serves else f"{product}/{serves}:{PRODUCTION}"
    ref = parse_ref(text)
    if isinstance(ref, LabelRef):
        return ref
    if isinstance(ref, DraftRef):
        draft = session.catalog_for_id(text).draft(ref.id)
        cells = {*draft.cells, *([draft.cell] if draft.cell else ())}
        if len(cells) == 1 and not draft.tenants:
            return LabelRef(product, PRODUCTION, cells.pop())
    raise UsageError(
        f"{text} does not name one cell or tenant for the gateway to follow",
        hint="Add --serves CELL, or --serves CELL/TENANT:LABEL. The label is production if left out.",
    )


def _default_name(engine: BundleEngine, followed: LabelRef, tenant: str | None) -> str:
    """Returns a name under which the engine of a canary, a tenant or another model does not replace the cell's."""
    ending = "-vllm" if engine.is_main and not tenant else f"-vllm-{hex_of(short(engine.weights))}"
    ending += "-canary" if followed.label == CANARY else ""
    return followed.product[: 63 - len(ending)] + ending


def _service_name(name: str) -> str:
    if not dns_label(name, "name")[0].isalpha():
        raise UsageError(f"{name} cannot be a Service's name", hint="Give a --name that starts with a letter.")
    return name
