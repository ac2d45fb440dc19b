"""Turns views into routes. Each scope's bundle is checked against the worker, or it stays on its last known good."""

import copy
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from datetime import datetime

from catalogctl.fetch.product_reader import ProductReader
from catalogctl.model.digests import short
from catalogctl.model.errors import CatalogError, Held, NotFound, Unfit
from catalogctl.model.names import CANARY, split_scope
from catalogctl.model.record import Hold, ScopeMap, bucket
from catalogctl.model.refs import LabelRef
from catalogctl.model.value import Value, cached_property, replace
from catalogctl.runtime.canary.draw import Draw, is_compared
from catalogctl.runtime.canary.reports import Pairing
from catalogctl.runtime.canary.samples import bucket_of
from catalogctl.runtime.cell_views import CellView, read_view
from catalogctl.runtime.part_digests import part_digests
from catalogctl.runtime.release import PreparedBundle, Release, Source
from catalogctl.runtime.snapshot import RecordSource, ServedRecords
from catalogctl.runtime.worker_requirements import Worker
from catalogctl.verify.chain import Freshness, check_record
from catalogctl.verify.entries import Verdict
from catalogctl.verify.holds import Holds
from catalogctl.verify.what_is_served import LabelView, ScopeView, ViewOptions


class Route(Value, eq=False):
    """What one scope's requests get: a release, perhaps with a canary; or the error that they raise."""

    release: Release | None
    error: CatalogError | None = None
    canary: Release | None = None
    percent: float = 0
    # Why this worker cannot run the canary.
    canary_error: CatalogError | None = None

    @property
    def releases(self) -> list[Release]:
        return [release for release in (self.release, self.canary) if release]

    @cached_property
    def pairing(self) -> Pairing | None:
        release, canary = self.release, self.canary
        if release and canary and release.bundle_digest != canary.bundle_digest:
            return Pairing(release.product, release.bundle_digest, canary.bundle_digest)
        return None

    def drawn_by(self, sticky: str) -> Release:
        """Returns the canary or production, as a copy that knows how it was drawn. The route must have a canary."""
        assert self.release and self.canary
        place = bucket(self.release.product, sticky)
        is_candidate = place < self.percent
        own, other = (self.canary, self.release) if is_candidate else (self.release, self.canary)
        if self.pairing is None:
            return own
        key = (is_candidate, bucket_of(str(sticky)), is_compared(place, self.percent))
        if key not in self._drawn:
            self._drawn[key] = replace(own, _draw=Draw(self.pairing, *key, other._prepared.builder), _original=own)
        return self._drawn[key]

    @cached_property
    def _drawn(self) -> dict[tuple[bool, int, bool], Release]:
        return {}


class CellRoutes(Value, eq=False, kw_only=True):
    """What every tenant of one cell gets. It is built whole, and then only read."""

    records: ServedRecords
    cell: Route
    tenants: Mapping[str, Route] = {}
    # Why scopes are not on what the newest record gives them, by scope.
    failures: Mapping[str, CatalogError] = {}
    # Why the label's canary is not served.
    canary_failure: CatalogError | None = None
    # When time alone will next change these routes.
    changes_at: datetime | None = None
    # Only the controller keeps the view, which is large if there are many tenants. It is None if the record fails.
    view: CellView | None = None
    # The rest is what a worker needs of the view. `withheld` has each scope, with the canary that is held out of it.
    holds: Holds = Holds()
    withheld: Mapping[str, str | None] = {}
    wanted_digest: str | None = None
    freshness: Freshness | None = None
    break_glass_until: datetime | None = None
    notes: Sequence[str] = ()

    @property
    def routes(self) -> set[Route]:
        return {self.cell, *self.tenants.values()}

    @property
    def releases(self) -> list[Release]:
        return [release for route in self.routes for release in route.releases]

    @cached_property
    def digests(self) -> frozenset[str]:
        return frozenset(release.bundle_digest for release in self.releases)

    @cached_property
    def part_digests(self) -> dict[str, str]:
        bundles = {release.bundle_digest: release._prepared.bundle for release in self.releases}
        tenants = Counter(route.release.bundle_digest for route in self.tenants.values() if route.release)
        return part_digests(
            bundles[self.cell.release.bundle_digest] if self.cell.release else None,
            [(bundles[digest], count) for digest, count in tenants.items()],
            [bundles[route.canary.bundle_digest] for route in self.routes if route.canary],
        )

    def route(self, tenant: str | None) -> Route:
        return self.tenants.get(tenant or "", self.cell)

    def is_undone(self, digest: str, cell: str, tenant: str | None) -> bool:
        """Returns whether the bundle is held out of this scope, which is served something else now."""
        if any(each.bundle_digest == digest for each in self.route(tenant).releases):
            return False
        scope = f"{cell}/{tenant}" if tenant else cell
        return digest == self.withheld.get(scope, self.withheld.get(cell)) or digest in self.holds.reaching(scope)

    def with_each(self, change: Callable[[Route], Route]) -> "CellRoutes":
        """Returns a copy in which each route is changed. Scopes that shared a route still do."""
        new = {route: change(route) for route in self.routes}
        return replace(self, cell=new[self.cell], tenants={name: new[route] for name, route in self.tenants.items()})

    def unconfirmed(self) -> "CellRoutes":
        """Returns the same routes as they are given while the registry has not said that they still hold."""

        def marked(route: Route) -> Route:
            release, canary = (each and as_unconfirmed(each) for each in (route.release, route.canary))
            return replace(route, release=release, canary=canary)

        return self.with_each(marked)


def as_unconfirmed(release: Release) -> Release:
    if release.source != "published":
        return release
    shadow = release._shadow and (as_unconfirmed(release._shadow[0]), release._shadow[1])
    return replace(release, source="last-known-good", _shadow=shadow)


class RouteBuilder:
    """Builds routes once. Each bundle is prepared, checked and activated once, however many scopes get it.

    Routes keep copies of errors: a traceback would keep this build alive, and through it every build before.
    """

    def __init__(
        self,
        ref: LabelRef,
        worker: Worker | None,
        serving: Mapping[str, CellRoutes],
        rollback_targets: Mapping[str, PreparedBundle],
        at_hand: ProductReader,
        live: ProductReader | None = None,
    ) -> None:
        """Without a `worker` it builds only views. `at_hand` reads saved objects, and `live` reads the registry."""
        self._ref, self._worker, self.at_hand, self._live = ref, worker, at_hand, live
        self._active = {each.bundle_digest: each._prepared for cell in serving.values() for each in cell.releases}
        self._serving, self._rollback_targets = serving, rollback_targets
        self._refused: dict[tuple[str, bool], CatalogError] = {}
        self._routes: dict[tuple[object, ...], Route] = {}

    def build(self, cell: str, view: CellView, records: ServedRecords, earlier: ServedRecords | None) -> CellRoutes:
        """Returns a cell's routes. A scope that fails goes back to the record that `earlier` served it from."""
        routes: dict[str, Route] = {}
        failures: dict[str, CatalogError] = {}
        kept: dict[str, RecordSource] = {}
        canary_failure = view.label.canary_error
        source: Source = "code" if records.head and records.head.from_code else "published"
        for name, scope in view.scopes.items():
            routes[name] = route = self._route(view.label, scope, source)
            if route.error is None:
                canary_failure = canary_failure or route.canary_error or scope.canary_error
            elif scope.served:
                failures[name] = route.error
                origin = earlier.kept.get(name, earlier.head) if earlier else None
                if origin and (last_good := self._last_known_good(origin, view.label, scope, records)):
                    routes[name], kept[name] = last_good, origin
        ends = [view.changes_at, *(release._until for name in kept if (release := routes[name].release))]
        return CellRoutes(
            records=replace(records, kept=kept),
            cell=routes.pop(cell) if cell in routes else Route(None, view.label.nothing_at(cell)),
            tenants={scope.partition("/")[2]: route for scope, route in routes.items()},
            failures=failures,
            canary_failure=copy.copy(canary_failure),
            changes_at=min(filter(None, ends), default=None),
            view=None if self._worker else view,
            holds=view.label.holds,
            withheld={name: scope.withheld for name, scope in view.scopes.items()},
            wanted_digest=view.scopes[cell].digest if cell in view.scopes else None,
            freshness=view.label.freshness,
            break_glass_until=view.break_glass_until,
            notes=view.notes,
        )

    def without_withdrawn(
        self, cell: str, view: CellView, routes: CellRoutes, marked: Collection[Hold], undone: Collection[str]
    ) -> CellRoutes:
        """Takes out of routes from an old copy what the state folder knows to have been retired or rolled back.

        It knows that from a later record or, where none could be saved, from the `marked` holds. The bundles that were
        `undone` in other labels are taken out only as canaries and shadows.
        """

        def without_undone_canary(route: Route) -> Route:
            if route.release and route.canary and route.canary.bundle_digest in undone:
                return Route(replace(route.release, _shadow=None))
            return route

        routes = routes.with_each(without_undone_canary)
        later, seq = self._later_map(routes.records)
        holds, anywhere = Holds.of([later]), {hold.bundle for hold in marked if hold.seq > seq}
        by_scope = {cell: routes.cell} | {f"{cell}/{tenant}": route for tenant, route in routes.tenants.items()}
        following = {scope: routes.cell for scope in holds.by_scope if split_scope(scope)[0] == cell}
        withdrawn: dict[str, CatalogError] = {}
        for scope, route in (following | by_scope).items():
            place, had_entry = str(replace(self._ref, scope=scope)), view.label.state.bundle(scope)
            if had_entry and scope in later.entries and not later.bundle(scope):
                withdrawn[scope] = NotFound("its entry was dropped", place=place, hint="Check the registry.")
            elif route.release and route.release.bundle_digest in holds.bundles(scope) | anywhere:
                message = f"the only copy at hand is {short(route.release.bundle_digest)}, which was rolled back"
                withdrawn[scope] = Held(message, place=place, hint="Check the registry.")
        by_scope |= {scope: Route(None, error) for scope, error in withdrawn.items()}
        return replace(
            routes,
            cell=by_scope.pop(cell),
            tenants={scope.partition("/")[2]: route for scope, route in by_scope.items()},
            failures={**routes.failures, **withdrawn},
        )

    def _later_map(self, records: ServedRecords) -> tuple[ScopeMap, int]:
        """Returns the map of a later record that is at hand, and the newest round that is known in full."""
        if records.later:
            with suppress(CatalogError):
                record = self.at_hand.record(records.later)
                self.at_hand.run(check_record, self._ref.label, record)
                return record.state, record.seq
        return ScopeMap(), records.seq

    def _route(self, label: LabelView, scope: ScopeView, source: Source) -> Route:
        """Returns the scope's route. Scopes that fare alike share one."""
        served, canary = scope.served, scope.canary
        if served is None:
            return Route(None, label.nothing_at(scope.ref.scope))
        if not served.ok:
            return Route(None, served.error)
        if self._worker is None:
            return Route(None)
        beside = (canary.entry.bundle, canary.canary_terms, canary.expires) if canary else None
        key = (label.record, served.entry.bundle, served.expires, beside, source)
        if key not in self._routes:
            self._routes[key] = self._new_route(label, served, canary, source)
        return self._routes[key]

    def _new_route(self, label: LabelView, served: Verdict, canary: Verdict | None, source: Source) -> Route:
        assert label.record
        try:
            release = self._release(served, label.record.seq, source)
        except CatalogError as error:
            return Route(None, copy.copy(error))
        if not (canary and canary.canary_terms and label.canary_record):
            return Route(release)
        try:
            other, terms = self._release(canary, label.canary_record.seq, source), canary.canary_terms
        except CatalogError as error:
            return Route(release, canary_error=copy.copy(error))
        if terms.shadow_sample_rate:
            release = replace(release, _shadow=(replace(other, is_shadow=True), terms.shadow_sample_rate * 100))
        return Route(release, canary=other, percent=terms.percent)

    def _release(self, verdict: Verdict, seq: int, source: Source, any_engine: bool = False) -> Release:
        assert self._worker
        bundle, worker = verdict.bundle, replace(self._worker, engine_digest=None) if any_engine else self._worker
        if refusal := self._refused.get((bundle.digest, any_engine)):
            raise refusal
        try:
            prepared = self._active.get(bundle.digest) or self._rollback_targets.get(bundle.digest)
            release = worker.release_of(verdict, seq, source, prepared)
            if bundle.digest not in self._active:
                worker.activate(release if self._live else as_unconfirmed(release))
        except CatalogError as error:
            self._refused[bundle.digest, any_engine] = error
            raise
        self._active[bundle.digest] = release._prepared
        return release

    def _last_known_good(
        self, origin: RecordSource, label: LabelView, scope: ScopeView, records: ServedRecords
    ) -> Route | None:
        """Returns the route from an earlier record, if today's policy and clock allow it. A canary has none."""
        if self._ref.label == CANARY or self._worker is None:
            return None
        name = scope.ref.scope or ""
        try:
            then = read_view(self.at_hand, self._ref.label, ViewOptions(scopes=[name]), ServedRecords(origin, 0))
        except CatalogError:
            return None
        # A tenant whose own entry fails never gets its cell's bundle.
        if scope.has_own_entry and not then.scopes[name].has_own_entry:
            return None
        had = then.scopes[name].digest
        was_undone = had != scope.digest and any(hold.bundle == had for hold in scope.holds)
        if was_undone:
            if previous := self._previous(name, records):
                return previous
            # A worker may stay on what was undone, but a new pod must not take it over from another's state.
            if self._worker.has_shared_state and not self._is_serving(name):
                return None
            # A scope that this worker could not serve before the undo belongs to other pods.
            if self._worker.engine_digest and (self._is_serving(name) or self._could_serve(then.scopes[name])):
                # If only the engine's settings are in the way, the prompt, the tools and the sampling go back at once.
                # The scope still fails until the engine follows.
                restored = self._previous(name, records, any_engine=True)
                if restored := restored or self._stand_in(label, scope.served, any_engine=True):
                    return restored
        route = self._route(then, then.scopes[name], "code" if origin.from_code else "last-known-good")
        return route if route.release else None

    def _is_serving(self, scope: str) -> bool:
        cell, tenant = split_scope(scope)
        return cell in self._serving and self._serving[cell].route(tenant).release is not None

    def _could_serve(self, scope: ScopeView) -> bool:
        if self._worker and scope.served and scope.served.ok:
            with suppress(Unfit):
                self._worker.check(scope.served.bundle)
                return True
        return False

    def _previous(self, scope: str, records: ServedRecords, *, any_engine: bool = False) -> Route | None:
        """Returns the route to what a rollback restored, for a worker that missed it and cannot run what followed."""
        with suppress(CatalogError):
            view = read_view(
                self._live or self.at_hand, self._ref.label, ViewOptions(scopes=[scope], previous=True), records
            )
            return self._stand_in(view, view.scopes[scope].previous, any_engine)
        return None

    def _stand_in(self, label: LabelView, served: Verdict | None, any_engine: bool) -> Route | None:
        """Returns a route to this bundle as a last known good, with no canary, or None if it cannot be served."""
        if not (served and served.ok and label.record):
            return None
        key = (label.record, served.entry.bundle, served.expires, any_engine)
        with suppress(CatalogError):
            if key not in self._routes:
                self._routes[key] = Route(self._release(served, label.record.seq, "last-known-good", any_engine))
            return self._routes[key]
        return None
