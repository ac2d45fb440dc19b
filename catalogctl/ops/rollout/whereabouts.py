"""What the labels give each cell of a rollout."""

from catalogctl.fetch.canary import scopes_named
from catalogctl.fetch.reader import Reader
from catalogctl.model.names import CANARY, PRODUCTION
from catalogctl.model.value import Value
from catalogctl.ops.rollout.route import Route


class Where(Value):
    cell: str
    production: str | None
    # Only one that is running.
    canary: str | None
    # Whether the rollout's bundle is held out of the cell.
    held: bool


def whereabouts(reader: Reader, route: Route) -> list[Where]:
    production = reader.label(route.product, PRODUCTION)
    running: dict[str, str | None] = {}
    if CANARY in reader.policy.labels:
        canaries = reader.label(route.product, CANARY)
        running = {scope: canaries.state.bundle(scope) for scope in scopes_named(canaries, None, lambda: production)}
    held = {(scope, hold.bundle) for scope, hold in reader.holds(route.product, PRODUCTION)}
    return [
        Where(cell, production.state.bundle(cell), running.get(cell), (cell, digest) in held)
        for cell, digest in route.bundles.items()
    ]
