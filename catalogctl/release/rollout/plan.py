"""Works out which bundle goes to which scope, in which wave."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta

from catalogctl.fetch.reader import Reader
from catalogctl.model.digests import short
from catalogctl.model.errors import InvalidInput, UsageError
from catalogctl.model.names import CANARY, PRODUCTION, cells_of, split_scope
from catalogctl.model.refs import DraftRef, Ref
from catalogctl.model.schema_validation import suggestion
from catalogctl.model.times import parse_duration
from catalogctl.model.value import Value, replace
from catalogctl.release.promote_arguments import Destination, listed_cells, request_for
from catalogctl.release.promote_request import Assignment, CanaryTerms, Overrides, PromoteRequest
from catalogctl.source.catalog import SETTINGS_FILE, Catalog, CatalogSettings, Wave


class PlannedWave(Value):
    """A wave of catalog.yaml, with the bundle for each of its cells and tenants that has one."""

    number: int
    bundles: Mapping[str, str]
    soak: timedelta = timedelta(0)
    # The canary's terms in each scope. It is empty if the wave has no percent.
    terms: Mapping[str, CanaryTerms] = {}

    @property
    def percent(self) -> float | None:
        return next((terms.percent for terms in self.terms.values()), None)

    def by_bundle(self, scopes: Iterable[str]) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for scope in scopes:
            groups.setdefault(self.bundles[scope], []).append(scope)
        return groups


class RolloutPlan(Value):
    product: str
    waves: Sequence[PlannedWave]
    # The scopes that a bundle is for, and that no wave has.
    uncovered: Sequence[str] = ()
    overrides: Overrides = Overrides()
    listed_cells: tuple[str, ...] = ()

    @property
    def bundles(self) -> dict[str, str]:
        return {scope: digest for wave in self.waves for scope, digest in wave.bundles.items()}

    def request(self, label: str, scopes: Iterable[str]) -> PromoteRequest:
        """Returns the request that gives these scopes their bundles in canary or in production."""
        bundles, terms = self.bundles, {scope: each for wave in self.waves for scope, each in wave.terms.items()}
        groups: dict[tuple[str, CanaryTerms | None], list[str]] = {}
        for scope in scopes:
            groups.setdefault((bundles[scope], terms[scope] if label == CANARY else None), []).append(scope)
        return PromoteRequest(
            product=self.product,
            label=label,
            assignments=tuple(Assignment(digest, tuple(own), canary) for (digest, canary), own in groups.items()),
            overrides=self.overrides,
            listed_cells=self.listed_cells,
        )


def plan_rollout(
    reader: Reader,
    catalog: Catalog,
    refs: Sequence[Ref],
    soak: timedelta | None,
    overrides: Overrides,
    scopes_of: Mapping[Ref, tuple[str, ...]] | None = None,
) -> RolloutPlan:
    """Plans the rollout of one product's bundles. `soak` replaces each wave's own.

    `scopes_of` gives each bundle's scopes, in place of all that its file allows.
    """
    _check_waves(catalog.settings)
    if scopes_of:
        requests = {ref: _request_in(reader, catalog, ref, scopes_of[ref]) for ref in refs}
    else:
        requests = _requests(reader, catalog, list(dict.fromkeys(refs)))
    [product] = {request.product for request in requests.values()}
    sources = _sources(requests)
    waves = []
    for number, wave in enumerate(catalog.settings.waves or (Wave(tuple(cells_of(sources))),), 1):
        scopes = [scope for cell in wave.cells for scope in sources if split_scope(scope)[0] == cell]
        terms: dict[str, CanaryTerms] = {}
        for ref in dict.fromkeys(sources[scope] for scope in scopes if wave.percent):
            own = [scope for scope in scopes if sources[scope] == ref]
            as_canary = request_for(reader, catalog, ref, Destination(CANARY, percent=wave.percent).within(own))
            if canary := as_canary.assignments[0].canary:
                terms |= dict.fromkeys(own, canary)
        if scopes:
            bundles = {scope: requests[sources[scope]].assignments[0].digest for scope in scopes}
            waves.append(
                PlannedWave(number, bundles, parse_duration(wave.soak or "0s") if soak is None else soak, terms)
            )
    if not waves:
        message = f"no wave has any of the cells {', '.join(cells_of(sources))}"
        raise InvalidInput(message, path=SETTINGS_FILE, hint="Add them to `waves`.")
    plan = RolloutPlan(product, waves, overrides=overrides, listed_cells=listed_cells(catalog))
    return replace(plan, uncovered=sorted(sources.keys() - plan.bundles.keys()))


def refs_by_product(catalog: Catalog, refs: Sequence[Ref]) -> dict[str, list[Ref]]:
    groups: dict[str, list[Ref]] = {}
    for ref in refs:
        product = catalog.draft(ref.id).bundle.product if isinstance(ref, DraftRef) else ref.product
        groups.setdefault(product, []).append(ref)
    return groups


def _request_in(reader: Reader, catalog: Catalog, ref: Ref, scopes: tuple[str, ...]) -> PromoteRequest:
    request = request_for(reader, catalog, ref, Destination(PRODUCTION).within(scopes))
    return replace(request, assignments=(Assignment(request.assignments[0].digest, scopes),))


def _requests(reader: Reader, catalog: Catalog, refs: Sequence[Ref]) -> dict[Ref, PromoteRequest]:
    """A bundle goes to its `cells`, else to all of the catalog's. Several for everyone must each have their own."""
    widest = {ref: request_for(reader, catalog, ref, Destination(PRODUCTION, all_cells=True)) for ref in refs}
    for_everyone = [ref for ref in refs if cells_of(widest[ref].scopes) == widest[ref].scopes]
    for ref in for_everyone:
        if len(for_everyone) > 1 and tuple(widest[ref].scopes) == catalog.settings.cells:
            try:
                widest[ref] = request_for(reader, catalog, ref, Destination(PRODUCTION))
            except UsageError as error:
                error.hint = "Give each bundle's file its own `cells`, and name the bundles by id."
                raise
    return widest


def _sources(requests: Mapping[Ref, PromoteRequest]) -> dict[str, Ref]:
    """Returns the reference whose bundle each scope gets."""
    sources: dict[str, Ref] = {}
    for ref, request in requests.items():
        digest = request.assignments[0].digest
        for scope in request.scopes:
            first = requests[sources.setdefault(scope, ref)].assignments[0].digest
            if first != digest:
                hint = "Name one bundle, or give each its own cells."
                raise UsageError(f"both {short(first)} and {short(digest)} would go to {scope}", hint=hint)
    return sources


def _check_waves(settings: CatalogSettings) -> None:
    first: dict[str, int] = {}
    for number, wave in enumerate(settings.waves, 1):
        for cell in wave.cells:
            if cell not in settings.cells:
                hint = suggestion(cell, settings.cells) or "Add it to `cells`."
                raise InvalidInput(f"wave {number} has {cell}, which is not a cell", path=SETTINGS_FILE, hint=hint)
            if first.setdefault(cell, number) != number:
                raise InvalidInput(
                    f"{cell} is in wave {first[cell]} and in wave {number}",
                    path=SETTINGS_FILE,
                    hint="A wave ends in production, so list each cell once.",
                )
