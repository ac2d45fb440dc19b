"""The working tree's side of a status. A file that is broken stops nothing else."""

import threading

from catalogctl.audit.status.actions import fix_draft
from catalogctl.audit.status.documents import Action
from catalogctl.model.errors import InvalidInput
from catalogctl.model.member import Member
from catalogctl.model.names import is_dns_label
from catalogctl.release.targets import listed_cells
from catalogctl.source.build_draft import product_of
from catalogctl.source.catalog import Catalog
from catalogctl.source.kinds import KINDS
from catalogctl.source.source_file import SourceFile


class Checkout:
    """Reads every file at once, since products are then worked on in threads."""

    def __init__(self, catalog: Catalog | None) -> None:
        self.catalog = catalog
        self.listed_cells = listed_cells(catalog)
        self._linting = threading.Lock()
        loader = catalog.loader if catalog else None
        sources = (loader.by_id(kind, id) for kind in KINDS for id in loader.ids(kind)) if loader else ()
        self.files = {(source.kind, source.id): source for source in sources if source}
        self._bundles = [source for source in self.files.values() if source.kind == "bundle"]
        taken_in = {each for bundle in self._bundles for each in bundle.closure()}
        # The ids of bundle files that do not say whose they are.
        self.unreadable = {source.id for source in self._bundles if not _product_of(source)}
        knows_all = not self.unreadable
        self.unbundled = [name for name, source in self.files.items() if knows_all and source not in taken_in]

    def bundles_of(self, product: str) -> list[SourceFile]:
        """A file that does not say whose it is may be any product's."""
        return [source for source in self._bundles if _product_of(source) in (product, None)]

    def member(self, kind: str, id: str) -> Member | None:
        source = self.files.get((kind, id))
        return source.member() if source and source.value else None

    def lint_fault(self, bundle_id: str) -> Action | None:
        """What would stop `push`."""
        from catalogctl.lint.run import lint_drafts

        assert self.catalog
        with self._linting:
            findings = lint_drafts(self.catalog, [bundle_id])
        errors = (InvalidInput(it.message, path=it.path, line=it.line) for it in findings if it.severity == "error")
        return next(map(fix_draft, errors), None)


def fault_of(source: SourceFile) -> Action | None:
    try:
        source.check()
    except InvalidInput as error:
        return fix_draft(error)
    return None


def _product_of(source: SourceFile) -> str | None:
    product = product_of(source) if source.document.value else None
    return product if isinstance(product, str) and is_dns_label(product) else None
