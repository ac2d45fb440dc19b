"""What several exports read from the command line and the catalog."""

from collections.abc import Sequence

from catalogctl.cli.workspace import Workspace
from catalogctl.model.bundle import Bundle
from catalogctl.model.errors import NotFound
from catalogctl.model.refs import DigestRef, DraftRef, parse_ref
from catalogctl.store.location import RegistryLocation, parse_location


def registry_of(workspace: Workspace, named: str | None) -> RegistryLocation | None:
    """None for a directory. The registry is not contacted."""
    catalog = None if named else workspace.catalog
    written = catalog.settings.registry if catalog else named
    location = parse_location(written, catalog.root if catalog else None) if written else None
    return location if isinstance(location, RegistryLocation) else None


def products_named(workspace: Workspace, named: Sequence[str] | None) -> list[str]:
    """Else the catalog's, never the registry's: what is stored there must not decide who gets access."""
    from catalogctl.publish.targets import products_of

    if named:
        return workspace.products(named)
    if found := products_of(workspace.require_catalog(", and no --product")):
        return found
    raise NotFound("the catalog has no product", hint="Add a CatalogBundle to bundles/, or use --product.")


def bundle_named(workspace: Workspace, text: str) -> tuple[Bundle, str]:
    """The bundle, and a reference to it that no label's move changes."""
    ref = parse_ref(text)
    if isinstance(ref, DraftRef):
        return workspace.require_catalog(f", so {text!r} cannot be a bundle's id").draft(ref.id).bundle, text
    from catalogctl.fetch.resolve import resolve

    resolution = resolve(workspace.reader, ref)
    for note in resolution.notes:
        workspace.warn(note)
    return resolution.bundle, str(DigestRef(resolution.bundle.product, resolution.bundle.digest))
