"""Leaves out of the metrics of an engine's gateway what the pods of other engines serve.

The status still has it all, because the controller checks that those pods exist.
"""

from collections.abc import Collection, Mapping

from catalogctl.model.errors import OtherEngine
from catalogctl.model.names import scope_of
from catalogctl.model.value import replace
from catalogctl.runtime.scope_routes import CellRoutes

# For each product, cell and label that was preloaded only for some tenants, this has those tenants.
NamedTenants = Mapping[tuple[str, str, str], Collection[str]]


def without_other_engines(routes: CellRoutes, cell: str, tenants: Collection[str]) -> CellRoutes:
    """Drops each failure for want of another engine, unless it is that of `tenants` or, with none, of the cell."""
    own = {scope_of(cell, tenant) if tenant in routes.tenants else cell for tenant in tenants} or {cell}
    failures = {
        scope: error for scope, error in routes.failures.items() if scope in own or not isinstance(error, OtherEngine)
    }
    canary_failure = None if isinstance(routes.canary_failure, OtherEngine) else routes.canary_failure
    if len(failures) == len(routes.failures) and canary_failure is routes.canary_failure:
        return routes
    return replace(routes, failures=failures, canary_failure=canary_failure)
