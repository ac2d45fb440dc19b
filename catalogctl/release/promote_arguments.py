"""Turns what a person typed into an assignment: which bundle, label and scopes, and on what terms."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import TypeVar

from catalogctl.fetch.find_evidence import pushes_of
from catalogctl.fetch.reader import Reader
from catalogctl.fetch.resolve import resolve
from catalogctl.model.counts_and_lists import some_of
from catalogctl.model.digests import short
from catalogctl.model.errors import Denied, NotFound, UsageError
from catalogctl.model.names import CANARY, DEFAULT_CELL, cells_of, scope_of, split_scope
from catalogctl.model.parse_yaml_json import shown
from catalogctl.model.refs import DigestRef, DraftRef, LabelRef, Ref
from catalogctl.model.schema_validation import suggestion
from catalogctl.model.value import Value, replace
from catalogctl.release.hand_over import with_operator_versions
from catalogctl.release.promote_request import Assignment, CanaryTerms, Overrides, PromoteRequest
from catalogctl.source.catalog import Catalog
from catalogctl.source.draft import CanaryDefaults, Draft
from catalogctl.util.concurrency import both
from catalogctl.verify.policy import PUBLISHER

T = TypeVar("T", bound=Hashable)

_MAX_ENTRIES_SEARCHED = 100


class Destination(Value):
    """Where a person asked for a bundle to go. The bundle's file and the catalog fill in the rest."""

    label: str | None = None
    cells: Sequence[str] = ()
    all_cells: bool = False
    tenant: str | None = None
    percent: float | None = None

    def within(self, scopes: Sequence[str]) -> "Destination":
        """Returns the destination for a caller that knows the scopes already, and asks only for the other terms."""
        return replace(self, cells=cells_of(scopes), all_cells=False, tenant=split_scope(scopes[0])[1])


def request_for(
    reader: Reader, catalog: Catalog | None, ref: Ref, destination: Destination, overrides: Overrides | None = None
) -> PromoteRequest:
    """Returns the request that takes the referenced bundle to the destination."""
    if isinstance(ref, DraftRef):
        if catalog is None:
            raise NotFound(
                f"there is no catalog here, so {ref.id!r} cannot be a bundle's id",
                hint="Name the bundle as PRODUCT@sha256:..., or the catalog with -C DIR.",
            )
        drafts = [catalog.draft(ref.id)]
        merged = partial(with_operator_versions, reader, drafts)
        draft = both(reader.store, merged, partial(_read_ahead, reader, drafts[0]))[0][0]
        return request_for_draft(reader, catalog, draft, destination, overrides)
    if isinstance(ref, DigestRef):
        defaults = _Defaults(reader, catalog, ref.product, reader.product(ref.product).published(ref.digest))
    else:
        defaults = _Defaults(reader, catalog, ref.product, resolve(reader, ref).bundle.digest, source=ref)
    return defaults.request(destination, overrides or Overrides())


def request_for_draft(
    reader: Reader, catalog: Catalog, draft: Draft, destination: Destination, overrides: Overrides | None = None
) -> PromoteRequest:
    defaults = _Defaults(reader, catalog, draft.bundle.product, draft.bundle.digest, draft)
    return defaults.request(destination, overrides or Overrides())


def listed_cells(catalog: Catalog | None) -> tuple[str, ...]:
    """Returns the cells that catalog.yaml lists. The one that it has by default is not among them."""
    return catalog.settings.cells if catalog and catalog.settings.cells != (DEFAULT_CELL,) else ()


def canary_terms_of(written: CanaryDefaults | None, percent: float | None) -> CanaryTerms | None:
    """Returns the terms in a bundle's file, with `percent` in place of its own if that is given."""
    written = written or CanaryDefaults()
    percent = written.percent if percent is None else percent
    if percent is None:
        return None
    return CanaryTerms(percent, written.sticky_by, written.sample_rate, written.baseline_prompt_digest)


def _read_ahead(reader: Reader, draft: Draft) -> None:
    """Fetches what a promotion reads first, on the usual guess that no operator owns any of the bundle."""
    product, digest = reader.product(draft.bundle.product), draft.bundle.digest
    for label in reader.policy.labels:
        reader.store.expect(product.name, label)
    # Asking for referrers also finds out whether this registry has that API.
    both(reader.store, partial(product.downloads.prefetch, [digest]), partial(product.repository.referrers, digest))


@dataclass
class _Defaults:
    reader: Reader
    catalog: Catalog | None
    product: str
    digest: str
    draft: Draft | None = None
    source: LabelRef | None = None

    def request(self, destination: Destination, overrides: Overrides) -> PromoteRequest:
        if destination.cells and destination.all_cells:
            raise UsageError("--cell and --all-cells exclude each other", hint="Use one of them.")
        label = destination.label or self._agreed(lambda draft: draft.label, "label", "--to LABEL")
        if not label:
            raise UsageError("no label is named", hint="Add --to LABEL.")
        self.reader.policy.gates(self.product, label)
        if destination.percent is not None and label != CANARY:
            raise UsageError("only a canary takes a percent", hint="Use --to canary, or leave --percent out.")
        canary = None
        if label == CANARY:
            written = self._agreed(lambda draft: draft.canary, "canary terms", "the bundle's id")
            canary = canary_terms_of(written, destination.percent)
        return PromoteRequest(
            product=self.product,
            label=label,
            assignments=(Assignment(self.digest, self._scopes(destination, label), canary),),
            overrides=overrides,
            listed_cells=listed_cells(self.catalog),
        )

    def _scopes(self, destination: Destination, label: str) -> tuple[str, ...]:
        source_scope = self.source.scope if self.source else None
        tenant = destination.tenant
        if destination.cells:
            cells = [self._checked_cell(cell, label) for cell in destination.cells]
        elif source_scope and not destination.all_cells:
            cell, own_tenant = split_scope(source_scope)
            cells, tenant = [cell], own_tenant if tenant is None else tenant
        else:
            cells = list(self._cells(destination.all_cells))
        tenants: Sequence[str | None] = [tenant] if tenant is not None else self._tenants() or (None,)
        if None in tenants:
            self._check_is_for_whole_cells()
        return tuple(dict.fromkeys(scope_of(cell, each) for cell in cells for each in tenants))

    def _tenants(self) -> tuple[str, ...]:
        """Returns the tenants that the bundle's file restricts it to. If that is in doubt, it raises."""
        if not (self.draft.tenants if self.draft else self.catalog and self.catalog.lists_tenants(self.product)):
            return ()
        if self._own_drafts[0].bundle.digest != self.digest and self._was_given_to_a_whole_cell():
            # The files speak of a newer bundle. An on-call who goes back to this one must reach everybody.
            return ()
        listed = {draft.tenants for draft in self._own_drafts}
        if len(listed) > 1:
            files = ", ".join(draft.path for draft in self._own_drafts)
            hint = "Name the bundle by its id, or use --tenant."
            raise UsageError(f"the bundle files of {self.product} name different tenants", place=files, hint=hint)
        return listed.pop() if listed else ()

    def _check_is_for_whole_cells(self) -> None:
        """Raises if no file has the bundle, and it was pushed only for some tenants and has reached nobody else."""
        if any(draft.bundle.digest == self.digest for draft in self._drafts):
            return
        if self.source and split_scope(self.source.scope or "")[1] is None:
            return
        pushes = []
        # An operator's edit has no provenance, and the search for it ends in a list of tags, which may be denied.
        with suppress(Denied):
            pushes = pushes_of(self.reader.product(self.product), self.digest)
        by_publishers = (
            push for signer, push in pushes if self.reader.policy.has_role(signer, self.product, PUBLISHER)
        )
        listed = [push.tenants.get(self.digest, ()) for push in by_publishers]
        if listed and all(listed) and not self._was_given_to_a_whole_cell():
            tenants = some_of(sorted({shown(tenant) for each in listed for tenant in each}))
            raise UsageError(
                f"{short(self.digest)} was pushed only for some tenants ({tenants}), and would go to whole cells",
                hint="Add --tenant NAME. To give it to everybody, promote it from a file without `tenants`.",
            )

    def _was_given_to_a_whole_cell(self) -> bool:
        product = self.reader.product(self.product)
        return any(
            entry.bundle == self.digest
            for head in product.passing_heads(self.reader.policy.labels).values()
            for scope in head.state.entries
            if split_scope(scope)[1] is None
            for entry in islice(product.entries_of(head.record, scope), _MAX_ENTRIES_SEARCHED)
        )

    def _cells(self, all_cells: bool) -> Sequence[str]:
        def cells_in(draft: Draft) -> tuple[str, ...]:
            return (draft.cell,) if draft.cell and not all_cells else draft.cells

        if own := self._agreed(cells_in, "cells", "--cell CELL"):
            return own
        if self.catalog and (all_cells or len(self.catalog.settings.cells) == 1):
            return self.catalog.settings.cells
        if self.catalog is None and not all_cells and self._cells_in_use() <= {DEFAULT_CELL}:
            return [DEFAULT_CELL]
        hint = "Add --cell CELL, or --all-cells." if self.catalog else "Add --cell CELL, or name the catalog with -C."
        raise UsageError(f"nothing says which cells of {self.product} should move", hint=hint)

    def _checked_cell(self, cell: str, label: str) -> str:
        """Holds a named cell to the catalog's list. Where there is none, the preconditions hold it to the labels."""
        listed = listed_cells(self.catalog)
        if not listed or cell in listed or self.reader.head(self.product, label).state.bundle(cell):
            return cell
        hint = suggestion(cell, listed) or "Add it to `cells` in catalog.yaml."
        raise UsageError(f"the catalog has no cell {scope_of(cell)}", hint=hint)

    def _cells_in_use(self) -> set[str]:
        labels = self.reader.policy.labels
        heads = self.reader.store.gather(partial(self.reader.head, self.product, label) for label in labels)
        return {split_scope(scope)[0] for head in heads for scope in head.state.live_scopes}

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
        """The files that have this digest, or all of the product's if they have been edited since."""
        if self.draft or self.catalog is None:
            return [self.draft] if self.draft else []
        drafts = self.catalog.drafts_of(self.product)
        return [draft for draft in drafts if draft.bundle.digest == self.digest] or drafts

    @cached_property
    def _own_drafts(self) -> list[Draft]:
        """The files that have this digest or, if they have been edited since, that reference the same definitions."""
        if self._drafts[0].bundle.digest == self.digest:
            return self._drafts
        names = self.reader.product(self.product).bundle(self.digest).definition_names
        return [draft for draft in self._drafts if draft.bundle.definition_names == names] or self._drafts
