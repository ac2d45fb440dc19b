from typing import Annotated

import typer

from catalogctl.cli.options import Directory, Json, Registry, Trust
from catalogctl.cli.report import Document, Report
from catalogctl.cli.terminal import OK, Terminal
from catalogctl.cli.workspace import Workspace
from catalogctl.reader.resolve import Resolution, resolve


class Output(Document):
    ref: str
    product: str
    catalog_ver: str | None
    bundle_digest: str
    prompt_digest: str
    toolset_digest: str
    serving_config_digest: str
    weight_digest: str | None
    serving_image: str | None
    agent_digests: dict[str, str]
    skill_digests: dict[str, str]
    model: str | None
    provider: str | None
    eval_dataset: str | None
    app_image: str | None
    label: str | None
    seq: int | None
    source: str


def command(
    ctx: typer.Context,
    ref: Annotated[str, typer.Argument(metavar="REF", help="A scope of a label, a digest or a bundle's id.")],
    sticky: Annotated[str | None, typer.Option(metavar="KEY", help="The key that decides on a canary.")] = None,
    directory: Directory = None,
    registry: Registry = None,
    trust: Trust = None,
    as_json: Json = False,
) -> Report:
    """A tenant with no entry of its own gets its cell's bundle.

    Example:
      catalogctl resolve support-agent/us-east/acme:production --json
    """
    workspace = Workspace(ctx)
    resolution = resolve(workspace.reader, workspace.ref(ref), sticky=sticky)
    for note in resolution.notes:
        workspace.warn(note)
    output = _output(resolution)

    def show(out: Terminal) -> None:
        out.line(OK, " ", (output.ref, "bold"))
        fields = ((name, getattr(output, name)) for name in Output.__struct_fields__[2:])
        out.table([((name, "dim"), _text(value)) for name, value in fields if value], indent=4)

    return Report(output, show)


def _output(resolution: Resolution) -> Output:
    bundle = resolution.bundle
    spec, model = bundle.spec, bundle.model
    return Output(
        ref=str(resolution.verdict.ref) if resolution.verdict else f"{bundle.product}@{bundle.digest}",
        product=bundle.product,
        catalog_ver=spec.catalog_ver,
        bundle_digest=bundle.digest,
        prompt_digest=spec.prompt.digest,
        toolset_digest=spec.toolset.digest,
        serving_config_digest=spec.serving_config.digest,
        weight_digest=bundle.weight_digest,
        serving_image=bundle.serving_image,
        agent_digests={member.id: member.digest for member in bundle.members if member.kind == "agent"},
        skill_digests={member.id: member.digest for member in bundle.members if member.kind == "skill"},
        model=model.name if model else None,
        provider=model.provider if model else None,
        eval_dataset=spec.eval_dataset,
        app_image=None,
        label=resolution.label,
        seq=resolution.seq,
        source="published",
    )


def _text(value: object) -> str:
    return ", ".join(f"{key} {item}" for key, item in value.items()) if isinstance(value, dict) else str(value)
