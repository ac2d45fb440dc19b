"""Which bundle goes to which cell, in which wave."""

from collections.abc import Mapping, Sequence
from datetime import timedelta

from catalogctl.fetch.reader import Reader
from catalogctl.model.digests import short
from catalogctl.model.errors import InvalidInput, UsageError
from catalogctl.model.names import CANARY, PRODUCTION, split_scope
from catalogctl.model.refs import Ref
from catalogctl.model.times import parse_duration
from catalogctl.model.validation import suggestion
from catalogctl.model.value import Value, field, replace
from catalogctl.publish.promote import CanaryTerms
from catalogctl.publish.targets import Placement, Target, target_of
from catalogctl.source.catalog import Catalog
from catalogctl.source.settings import SETTINGS_FILE, Settings, Wave


class Leg(Value):
    """A wave of catalog.yaml, with the bundle for each of its cells that has one."""

    number: int
    bundles: Mapping[str, str]
    soak: timedelta = timedelta(0)
    # By cell. Empty if the wave has no percent.
    terms: Mapping[str, CanaryTerms] = field(default_factory=dict)

    @property
    def percent(self) -> float | None:
        return next((terms.percent for terms in self.terms.values()), None)

    def by_bundle(self, cells: Sequence[str]) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for cell in cells:
            groups.setdefault(self.bundles[cell], []).append(cell)
        return groups


class Route(Value):
    product: str
    legs: Sequence[Leg]
    # Cells that a bundle is for, and that no wave has.
    uncovered: Sequence[str] = ()

    @property
    def bundles(self) -> dict[str, str]:
        return {cell: digest for leg in self.legs for cell, digest in leg.bundles.items()}


def route_of(reader: Reader, catalog: Catalog, refs: Sequence[Ref], soak: timedelta | None = None) -> Route:
    """`soak` replaces each wave's own."""
    _check_waves(catalog.settings)
    targets = {ref: _target(reader, catalog, ref, alone=len(set(refs)) == 1) for ref in refs}
    product, *others = sorted({target.product for target in targets.values()})
    if others:
        raise UsageError(f"the bundles are of {product} and of {others[0]}", hint="Roll out one product at a time.")
    sources = _sources(targets)
    waves = catalog.settings.waves or (Wave(tuple(sources)),)
    legs = []
    for number, wave in enumerate(waves, 1):
        if not (cells := [cell for cell in wave.cells if cell in sources]):
            continue
        terms: dict[str, CanaryTerms] = {}
        for ref in dict.fromkeys(sources[cell] for cell in cells) if wave.percent else ():
            own = [cell for cell in cells if sources[cell] == ref]
            if canary := target_of(reader, catalog, ref, Placement(CANARY, own, percent=wave.percent)).wish.canary:
                terms |= dict.fromkeys(own, canary)
        bundles = {cell: targets[sources[cell]].wish.digest for cell in cells}
        legs.append(Leg(number, bundles, parse_duration(wave.soak or "0s") if soak is None else soak, terms))
    if not legs:
        raise InvalidInput(
            f"no wave has any of the cells {', '.join(sources)}", path=SETTINGS_FILE, hint="Add them to `waves`."
        )
    route = Route(product, legs)
    return replace(route, uncovered=sorted(sources.keys() - route.bundles.keys()))


def _target(reader: Reader, catalog: Catalog, ref: Ref, *, alone: bool) -> Target:
    widest = target_of(reader, catalog, ref, Placement(PRODUCTION, all_cells=True))
    if alone or widest.wish.scopes != catalog.settings.cells:
        return widest
    try:
        return target_of(reader, catalog, ref, Placement(PRODUCTION))
    except UsageError as error:
        error.hint = "Give each bundle's file its own `cells`, and name the bundles by id."
        raise


def _sources(targets: Mapping[Ref, Target]) -> dict[str, Ref]:
    sources: dict[str, Ref] = {}
    for ref, target in targets.items():
        for scope in target.wish.scopes:
            if split_scope(scope)[1]:
                raise UsageError(f"{ref} is a tenant, and a rollout moves cells", hint="Use `catalogctl promote`.")
            first = targets[sources.setdefault(scope, ref)].wish.digest
            if first != target.wish.digest:
                raise UsageError(
                    f"both {short(first)} and {short(target.wish.digest)} would go to {scope}",
                    hint="Name one bundle, or give each its own cells.",
                )
    return sources


def _check_waves(settings: Settings) -> None:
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
