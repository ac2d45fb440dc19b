"""Lists a product's cells and tenants, each with what it is served."""

from catalogctl.audit.status.documents import CanaryStatus, CellOverview, HoldStatus, ScopeStatus, WorkerStatus
from catalogctl.audit.status.facts import ProductFacts
from catalogctl.model.names import split_scope
from catalogctl.model.times import format_instant


def cells_of(facts: ProductFacts) -> list[CellOverview]:
    drift = {cell.placement.cell: cell for cell in facts.scan.cells}
    tenants: dict[str, list[ScopeStatus]] = {}
    for scope in sorted({*facts.target.scopes, *facts.holds.by_scope, *drift}):
        cell, tenant = split_scope(scope)
        tenants.setdefault(cell, [])
        if tenant:
            tenants[cell].append(_scope(facts, scope))
    cells = []
    for cell in sorted(tenants):
        own, found = _scope(facts, cell), drift.get(cell)
        cells.append(
            CellOverview(
                **{name: getattr(own, name) for name in own.__struct_fields__},
                tenants=tenants[cell],
                drift=found.state if found else "unknown",
                workers=list(map(WorkerStatus.of, found.workers if found else ())),
            )
        )
    return cells


def _scope(facts: ProductFacts, scope: str) -> ScopeStatus:
    label = facts.target.view
    # A tenant that is listed only for its holds gets just what its cell gets.
    view = label and (label.scopes.get(scope) or label.scopes.get(split_scope(scope)[0]))
    bundle, canary = (view.bundle, view.canary) if view else (None, None)
    errors = [view.error, view.canary_error] if view else [None if label else facts.target.error]
    expires = view.served.expires if view and view.served else None
    return ScopeStatus(
        scope=scope,
        bundle_digest=bundle.digest if bundle else None,
        catalog_ver=bundle.spec.catalog_ver if bundle else None,
        canary=CanaryStatus(canary.bundle.digest, canary.canary_terms.percent)
        if canary and canary.canary_terms
        else None,
        break_glass_until=format_instant(expires) if expires else None,
        holds=[HoldStatus(hold.bundle, hold.label, hold.seq) for hold in facts.holds.on(scope)],
        failures=[str(error) for error in errors if error],
    )
