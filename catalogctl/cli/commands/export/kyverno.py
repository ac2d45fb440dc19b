from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from catalogctl.cli.commands.export import ExportOutput, OutputFile, exported
from catalogctl.cli.commands.export.inputs import products_named, registry_of
from catalogctl.cli.options import Products, StoreSession
from catalogctl.cli.report import Report
from catalogctl.cluster.kyverno import KyvernoExport, Tuf, cluster_policies, image_validating_policies
from catalogctl.cluster.manifests import manifests_text
from catalogctl.model.document import parse_document
from catalogctl.model.errors import InvalidInput, UsageError
from catalogctl.model.limits import MAX_FILE_BYTES
from catalogctl.store.location import RegistryLocation

_NO_REGISTRY = RegistryLocation("replace-with-your-registry.invalid", "catalog")


class KyvernoKind(StrEnum):
    IMAGE_VALIDATING_POLICY = "ImageValidatingPolicy"
    CLUSTER_POLICY = "ClusterPolicy"


def command(
    session: StoreSession,
    kind: Annotated[
        KyvernoKind,
        typer.Option(case_sensitive=False, metavar="K", help="ImageValidatingPolicy, or the older ClusterPolicy."),
    ] = KyvernoKind.IMAGE_VALIDATING_POLICY,
    products: Products = None,
    sidecars: Annotated[
        list[str] | None,
        typer.Option("--sidecar", metavar="IMAGE", help="Allow this image too, by digest. May be repeated."),
    ] = None,
    tuf_mirror: Annotated[
        str | None, typer.Option(metavar="URL", help="Sigstore's TUF repository; else the public one.")
    ] = None,
    tuf_root: Annotated[Path | None, typer.Option(metavar="FILE", help="The root.json of that repository.")] = None,
    output: OutputFile = None,
) -> Report[ExportOutput]:
    """They do not check gates or labels: `export admission` does.

    Example:
      catalogctl export kyverno --registry registry.example.com/catalog
      catalogctl export kyverno --kind ClusterPolicy -o kyverno.yaml
    """
    if kind is KyvernoKind.CLUSTER_POLICY and (tuf_mirror or tuf_root):
        raise UsageError("a ClusterPolicy cannot name a TUF repository", hint="Set it where Kyverno is installed.")
    location = registry_of(session)
    export = KyvernoExport(
        session.policy,
        location or _NO_REGISTRY,
        products_named(session, products),
        complete=not products,
        sidecars=sidecars or (),
        tuf=_tuf(tuf_mirror, tuf_root),
        warn=session.warn,
    )
    text = manifests_text(
        cluster_policies(export) if kind is KyvernoKind.CLUSTER_POLICY else image_validating_policies(export)
    )
    legacy = session.catalog and session.catalog.settings.legacy_signatures
    if kind is KyvernoKind.CLUSTER_POLICY and export.uses_keys and not legacy:
        session.warn("A ClusterPolicy needs legacy tags. Set legacySignatures: true in catalog.yaml, and push again.")
    if location is None:
        note = f"{_NO_REGISTRY} is a placeholder: Kyverno needs an OCI registry. Name yours with --registry."
        session.warn(note)
        text = f"# {note}\n{text}"
    return exported(text, output)


def _tuf(mirror: str | None, root: Path | None) -> Tuf | None:
    if not (mirror or root):
        return None
    if not (mirror and root):
        raise UsageError("--tuf-mirror and --tuf-root go together", hint="Give both.")
    if not mirror.startswith(("https://", "http://")) or "@" in mirror or not mirror.isprintable():
        raise UsageError("--tuf-mirror is not a plain address", hint="Write https://HOST/PATH, with no password.")
    hint = "Name the root.json of the TUF repository."
    try:
        with root.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"cannot read it: {error.strerror}", path=str(root), hint=hint) from None
    # It is copied into the output, so a key file named by mistake must stop here.
    match parse_document(data, str(root)).value:
        case {"signed": {"_type": "root"}}:
            return Tuf(mirror, data)
    raise InvalidInput("this is no TUF root", path=str(root), hint=hint)
