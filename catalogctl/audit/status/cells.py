"""A product's cells and tenants, each with its bundle."""

from catalogctl.audit.status.facts import Facts, canaries_beside
from catalogctl.audit.status.values import Canary, CellStatus, Hold, ScopeStatus, WorkerStatus
from catalogctl.fetch.label import Verdict
from catalogctl.model.names import split_scope
from catalogctl.model.times import format_instant


def cells_of(facts: Facts) -> list[CellStatus]:
    holds: dict[str, list[Hold]] = {}
    for scope, hold in sorted(facts.holds):
        holds.setdefault(scope, []).append(Hold(hold.bundle, hold.label, hold.seq))
    drift = {cell.placement.cell: cell for cell in facts.survey.cells}
    tenants: dict[str, list[ScopeStatus]] = {}
    for scope in sorted({*facts.target.scopes, *holds, *drift}):
        cell, tenant = split_scope(scope)
        tenants.setdefault(cell, []).extend([_scope(facts, scope, holds.get(scope, []))] if tenant else [])
    cells = []
    for cell in sorted(tenants):
        own, found = _scope(facts, cell, holds.get(cell, [])), drift.get(cell)
        cells.append(
            CellStatus(
                **{name: getattr(own, name) for name in own.__struct_fields__},
                tenants=tenants[cell],
                drift=found.state if found else "unknown",
                workers=list(map(WorkerStatus.of, found.workers if found else ())),
            )
        )
    return cells


def _scope(facts: Facts, scope: str, holds: list[Hold]) -> ScopeStatus:
    item, bundle = facts.target.scopes.get(scope), facts.target.bundles.get(scope)
    beside = canaries_beside(facts).get(scope)
    errors = [each.verdict.error for each in (item, beside) if each] if facts.target.label else [facts.target.error]
    expires = item.verdict.change.expires if item and item.verdict.change else None
    return ScopeStatus(
        scope=scope,
        bundle_digest=bundle.digest if bundle else None,
        catalog_ver=bundle.spec.catalog_ver if bundle else None,
        canary=_canary(beside.verdict) if bundle and beside and not beside.verdict.error else None,
        break_glass_until=format_instant(expires) if expires else None,
        holds=holds,
        failures=[str(error) for error in errors if error],
    )


def _canary(verdict: Verdict) -> Canary:
    terms = verdict.change.canary if verdict.change else None
    return Canary(verdict.bundle.digest, terms.percent if terms else None)
