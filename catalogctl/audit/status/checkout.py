"""Reads the working tree's definitions for `status`. A broken file stops nothing else."""

import threading

from catalogctl.audit.status.json_documents import Action, cause_of
from catalogctl.lint.secrets.scan import mask_secrets
from catalogctl.model.errors import InvalidInput, command_line
from catalogctl.model.member import Member
from catalogctl.model.names import is_dns_label
from catalogctl.release.destination import listed_cells
from catalogctl.source.build_values import product_of
from catalogctl.source.catalog import Catalog
from catalogctl.source.kinds import KINDS
from catalogctl.source.source_file import SourceFile


class Checkout:
    """Loads every file at the start, because several threads then read them."""

    def __init__(self, catalog: Catalog | None) -> None:
        self.catalog = catalog
        self.listed_cells = listed_cells(catalog)
        self._linting = threading.Lock()
        self.files: dict[tuple[str, str], SourceFile] = {}
        if catalog:
            sources = (catalog.loader.by_id(kind, id) for kind in KINDS for id in catalog.loader.ids(kind))
            self.files = {(source.kind, source.id): source for source in sources if source}
        self._bundles = [source for source in self.files.values() if source.kind == "bundle"]
        # These are the ids of bundle files that do not name a product.
        self.unreadable = {source.id for source in self._bundles if not _product_of(source)}
        # An unreadable bundle file may reference anything, so no definition is then called unbundled.
        bundled = {each for bundle in self._bundles for each in bundle.closure()}
        self.unbundled = [] if self.unreadable else [name for name, file in self.files.items() if file not in bundled]

    def bundles_of(self, product: str) -> list[SourceFile]:
        """Returns a product's bundle files, and those that name no product, which may be any product's."""
        return [source for source in self._bundles if _product_of(source) in (product, None)]

    def member(self, kind: str, id: str) -> Member | None:
        source = self.files.get((kind, id))
        return source.member() if source and source.value else None

    def lint_fault(self, bundle_id: str) -> Action | None:
        """Returns the fix for the first lint error that would stop `push`."""
        from catalogctl.lint.run import lint_drafts

        assert self.catalog
        with self._linting:
            findings = lint_drafts(self.catalog, [bundle_id])
        errors = (InvalidInput(it.message, path=it.path, line=it.line) for it in findings if it.severity == "error")
        return next(map(_fix, errors), None)


def fault_of(source: SourceFile) -> Action | None:
    try:
        source.check()
    except InvalidInput as error:
        return _fix(error)
    return None


def _fix(error: InvalidInput) -> Action:
    return Action("fix", mask_secrets(cause_of(error)), command_line("lint"))


def _product_of(source: SourceFile) -> str | None:
    product = product_of(source) if source.document.value else None
    return product if isinstance(product, str) and is_dns_label(product) else None
