"""From what a person typed to the wishes of a promotion: which bundle, label and scopes, and on what terms."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeVar

from catalogctl.fetch.parallel import both
from catalogctl.fetch.reader import Reader
from catalogctl.fetch.resolve import resolve
from catalogctl.model.errors import NotFound, UsageError
from catalogctl.model.names import CANARY, DEFAULT_CELL, is_dns_label, scope_of, split_scope
from catalogctl.model.refs import DigestRef, DraftRef, LabelRef, Ref
from catalogctl.model.validation import suggestion
from catalogctl.model.value import Value
from catalogctl.publish.ownership import as_pushed
from catalogctl.publish.promote import CanaryTerms, Wish
from catalogctl.source.catalog import Catalog
from catalogctl.source.draft import CanaryDefaults, Draft

T = TypeVar("T", bound=Hashable)


class Placement(Value):
    """What was asked for. The bundle's file and the catalog fill in the rest."""

    label: str | None = None
    cells: Sequence[str] = ()
    all_cells: bool = False
    tenant: str | None = None
    percent: float | None = None


class Target(Value):
    product: str
    label: str
    wish: Wish


def target_of(reader: Reader, catalog: Catalog | None, ref: Ref, placement: Placement) -> Target:
    if isinstance(ref, DraftRef):
        if catalog is None:
            raise NotFound(
                f"there is no catalog here, so {ref.id!r} cannot be a bundle's id",
                hint="Name the bundle as PRODUCT@sha256:..., or the catalog with -C DIR.",
            )
        draft = catalog.draft(ref.id)
        draft = both(reader.store, partial(as_pushed, reader, [draft]), partial(_read_ahead, reader, draft))[0][0]
        return target_of_draft(reader, catalog, draft, placement)
    if isinstance(ref, DigestRef):
        digest = reader.content(ref.product).published(ref.digest)
        return _Defaults(reader, catalog, ref.product, digest).target(placement)
    digest = resolve(reader, ref).bundle.digest
    return _Defaults(reader, catalog, ref.product, digest, source=ref).target(placement)


def _read_ahead(reader: Reader, draft: Draft) -> None:
    """What a promotion reads first, on the usual guess that no operator owns any of the bundle."""
    product = draft.bundle.product
    for label in reader.policy.labels:
        reader.store.expect(product, label)
    content, digests = reader.content(product), [draft.bundle.digest]
    # Asking for referrers also finds out whether this registry has that API.
    both(reader.store, partial(content.prefetch, digests), partial(content.repository.referrers, digests[0]))


def target_of_draft(reader: Reader, catalog: Catalog, draft: Draft, placement: Placement) -> Target:
    return _Defaults(reader, catalog, draft.bundle.product, draft.bundle.digest, draft).target(placement)


def drafts_of(catalog: Catalog, product: str) -> list[Draft]:
    from catalogctl.source.bundles import product_of

    sources = map(catalog.bundle_file, catalog.bundle_ids())
    return [source.draft() for source in sources if product_of(source) == product]


def products_of(catalog: Catalog) -> list[str]:
    """As far as its bundle files can be read: a broken draft must not stop an audit."""
    from catalogctl.source.bundles import product_of

    sources = (catalog.loader.by_id("bundle", bundle_id) for bundle_id in catalog.loader.ids("bundle"))
    products = (product_of(source) for source in sources if source)
    return sorted({product for product in products if isinstance(product, str) and is_dns_label(product)})


@dataclass
class _Defaults:
    reader: Reader
    catalog: Catalog | None
    product: str
    digest: str
    draft: Draft | None = None
    source: LabelRef | None = None

    def target(self, placement: Placement) -> Target:
        if placement.cells and placement.all_cells:
            raise UsageError("--cell and --all-cells exclude each other", hint="Use one of them.")
        label = placement.label or self._agreed(lambda draft: draft.label, "label", "--to LABEL")
        if not label:
            raise UsageError("no label is named", hint="Add --to LABEL.")
        self.reader.policy.gates(self.product, label)
        if placement.percent is not None and label != CANARY:
            raise UsageError("only a canary takes a percent", hint="Use --to canary, or leave --percent out.")
        tenant = placement.tenant
        if placement.cells:
            cells = [self._known(cell, label) for cell in placement.cells]
        elif self.source and self.source.scope and not placement.all_cells:
            cell, own_tenant = split_scope(self.source.scope)
            cells, tenant = [cell], own_tenant if tenant is None else tenant
        else:
            cells = list(self._cells(placement.all_cells))
        scopes = tuple(dict.fromkeys(scope_of(cell, tenant) for cell in cells))
        return Target(
            self.product, label, Wish(self.digest, scopes, self._canary(placement) if label == CANARY else None)
        )

    def _cells(self, all_cells: bool) -> Sequence[str]:
        def of(draft: Draft) -> tuple[str, ...]:
            return (draft.cell,) if draft.cell and not all_cells else draft.cells

        if own := self._agreed(of, "cells", "--cell CELL"):
            return own
        if self.catalog and (all_cells or len(self.catalog.settings.cells) == 1):
            return self.catalog.settings.cells
        if self.catalog is None and not all_cells and self._cells_in_use() <= {DEFAULT_CELL}:
            return [DEFAULT_CELL]
        hint = "Add --cell CELL, or --all-cells." if self.catalog else "Add --cell CELL, or name the catalog with -C."
        raise UsageError(f"nothing says which cells of {self.product} should move", hint=hint)

    def _known(self, cell: str, label: str) -> str:
        """A misspelt cell would succeed, and leave the real one where it was."""
        listed = self.catalog.settings.cells if self.catalog else (DEFAULT_CELL,)
        if cell in listed or listed == (DEFAULT_CELL,) or self.reader.label(self.product, label).state.bundle(cell):
            return cell
        raise UsageError(
            f"the catalog has no cell {scope_of(cell)}",
            hint=suggestion(cell, listed) or "Add it to `cells` in catalog.yaml.",
        )

    def _cells_in_use(self) -> set[str]:
        heads = self.reader.store.gather(
            partial(self.reader.head, self.product, label) for label in self.reader.policy.labels
        )
        return {split_scope(scope)[0] for head in heads for scope in head.state.live_scopes}

    def _canary(self, placement: Placement) -> CanaryTerms | None:
        written = self._agreed(lambda draft: draft.canary, "canary terms", "the bundle's id") or CanaryDefaults()
        percent = written.percent if placement.percent is None else placement.percent
        if percent is None:
            return None
        return CanaryTerms(percent, written.sticky_by, written.sample_rate, written.baseline_prompt_digest)

    def _agreed(self, read: Callable[[Draft], T], what: str, instead: str) -> T | None:
        values = {read(draft) for draft in self._drafts}
        if len(values) > 1:
            files = ", ".join(draft.path for draft in self._drafts)
            raise UsageError(
                f"the bundle files of {self.product} name different {what}", place=files, hint=f"Use {instead}."
            )
        return values.pop() if values else None

    @cached_property
    def _drafts(self) -> list[Draft]:
        """The files with this digest; if they have been edited since, all of the product's."""
        if self.draft or self.catalog is None:
            return [self.draft] if self.draft else []
        drafts = drafts_of(self.catalog, self.product)
        return [draft for draft in drafts if draft.bundle.digest == self.digest] or drafts
