from typing import Annotated

import typer

from catalogctl.cli.options import Directory, Json, Registry, Trust
from catalogctl.cli.report import Document, Failure, Report
from catalogctl.cli.scopes import alike
from catalogctl.cli.terminal import FAILED, OK, Span, Terminal, counted
from catalogctl.cli.workspace import Workspace
from catalogctl.fetch.listing import Listing, list_published
from catalogctl.fetch.verify import Result
from catalogctl.model.digests import short

_MAX_UNLABELLED_SHOWN = 5


class LabelDocument(Document):
    ref: str
    ok: bool
    bundle_digest: str | None
    catalog_ver: str | None
    seq: int | None
    error: Failure | None


class BundleDocument(Document):
    product: str
    digest: str
    ref: str


class Output(Document):
    products: list[str]
    labels: list[LabelDocument]
    bundles: list[BundleDocument]


def command(
    ctx: typer.Context,
    products: Annotated[list[str] | None, typer.Argument(metavar="PRODUCT", help="Else all of them.")] = None,
    directory: Directory = None,
    registry: Registry = None,
    trust: Trust = None,
    as_json: Json = False,
) -> Report:
    """Each scope is verified, and marked if it fails. Bundles that no label holds are only named.

    Example:
      catalogctl list support-agent
    """
    workspace = Workspace(ctx)
    workspace.progress("Reading the registry")
    listings = list_published(workspace.reader, workspace.products(products))

    def show(out: Terminal) -> None:
        out.table(row for listing in listings for row in _rows(listing))
        if not listings:
            what = f"Nothing of {', '.join(products)}" if products else "Nothing"
            out.line(f"{what} is published in {workspace.store.location}. Run `catalogctl push`.")

    labels = [_label(result) for listing in listings for result in listing.scopes]
    bundles = [BundleDocument(it.product, digest, f"{it.product}@{digest}") for it in listings for digest in it.bundles]
    return Report(Output([listing.product for listing in listings], labels, bundles), show)


def _label(result: Result) -> LabelDocument:
    version = result.bundle.spec.catalog_ver if result.bundle and result.ok else None
    return LabelDocument(result.ref, result.ok, result.bundle_digest, version, result.seq, Failure.of(result.error))


def _rows(listing: Listing) -> list[list[Span]]:
    rows: list[list[Span]] = []
    labels = map(_label, listing.scopes)
    for name, label in alike(labels, lambda label: label.ref, lambda label: (label.bundle_digest, label.ok)):
        note: Span = (label.error.message, "red") if label.error else (label.catalog_ver or "", "dim")
        rows.append([OK if label.ok else FAILED, (name, "bold"), short(label.bundle_digest or ""), note])
    held = {result.bundle_digest for result in listing.scopes}
    others = [digest for digest in listing.bundles if digest not in held]
    rows += [[" ", listing.product, short(digest), ("on no label", "dim")] for digest in others[:_MAX_UNLABELLED_SHOWN]]
    if rest := others[_MAX_UNLABELLED_SHOWN:]:
        rows.append(
            [" ", listing.product, "", (f"and {counted(len(rest), 'more bundle')}; --json has them all", "dim")]
        )
    return rows
