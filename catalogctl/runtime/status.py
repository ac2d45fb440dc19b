"""What a worker says about itself. Controllers and `catalogctl drift` read this, so it only ever gains fields."""

import time
from collections import Counter
from collections.abc import Iterable
from datetime import datetime

from catalogctl.model.canonical import canonical
from catalogctl.model.digests import digest_of
from catalogctl.model.errors import CatalogError
from catalogctl.model.value import Value
from catalogctl.runtime.comparison import Comparison
from catalogctl.runtime.release import Source
from catalogctl.runtime.table import Table
from catalogctl.runtime.watch import Watch
from catalogctl.runtime.worker import OtherEngine, Worker

_MAX_PROBLEMS = 10


class Problem(Value):
    code: str
    message: str


class CellStatus(Value):
    product: str
    cell: str
    label: str
    # The newest record that the worker has verified.
    seq: int
    # What a request with no tenant and no sticky key gets. These are None if it gets an error.
    source: Source | None
    bundle_digest: str | None
    catalog_ver: str | None
    prompt_digest: str | None
    toolset_digest: str | None
    serving_config_digest: str | None
    # What that record gives the cell.
    wanted_digest: str | None
    canary_digest: str | None
    canary_percent: float | None
    canary_seq: int | None
    # How many tenants with an entry of their own get each bundle.
    tenants: dict[str, int]
    # The scopes that are not on what that record gives them.
    behind: int
    # None if the registry has never confirmed it.
    seconds_since_confirmed: float | None
    break_glass_until: datetime | None
    max_age_until: datetime | None
    # Settings in which the worker's engine differs from the bundle's.
    engine_mismatch: list[str]
    problems: list[Problem]
    notes: list[str]
    # For each bundle that is some tenants' canary, a digest of those tenants and their percents.
    tenant_canaries: dict[str, str] = {}


class Status(Value):
    # Whether a release is loaded for all that was preloaded, and at least one is.
    ready: bool
    registry: str
    policy_digest: str
    ttl: float
    app_image: str | None
    handlers: list[str] | None
    weight_digest: str | None
    serving_image: str | None
    cells: list[CellStatus]
    comparisons: list[Comparison]


def cell_status(watch: Watch, cell: str, table: Table, worker: Worker) -> CellStatus:
    release, canary = table.cell.release, table.cell.canary
    errors = [error for error in (watch.error, *table.failures.values(), table.canary_failure) if error]
    mismatch = worker.engine_differences(release._prepared.bundle) if release else []
    mismatch += ["weights or image"] * any(isinstance(error, OtherEngine) for error in errors)
    return CellStatus(
        product=watch.ref.product,
        cell=cell,
        label=watch.ref.label,
        seq=table.basis.seq,
        source=release.source if release else None,
        bundle_digest=release.bundle_digest if release else None,
        catalog_ver=release.catalog_ver if release else None,
        prompt_digest=release.prompt_digest if release else None,
        toolset_digest=release.toolset_digest if release else None,
        serving_config_digest=release.serving_config_digest if release else None,
        wanted_digest=table.wanted,
        canary_digest=canary.bundle_digest if canary else None,
        canary_percent=table.cell.percent if canary else None,
        canary_seq=canary.seq if canary else None,
        tenants=dict(Counter(slot.release.bundle_digest for slot in table.tenants.values() if slot.release)),
        behind=len(table.failures),
        seconds_since_confirmed=None if watch.confirmed_at is None else round(time.monotonic() - watch.confirmed_at, 3),
        break_glass_until=table.expires,
        max_age_until=table.stale_at,
        engine_mismatch=mismatch,
        problems=list(dict.fromkeys(map(_problem, errors[:_MAX_PROBLEMS]))),
        notes=list(table.notes[:_MAX_PROBLEMS]),
        tenant_canaries=canary_summary(
            (tenant, slot.canary.bundle_digest, slot.percent) for tenant, slot in table.tenants.items() if slot.canary
        ),
    )


def canary_summary(canaries: Iterable[tuple[str, str, float]]) -> dict[str, str]:
    """From each tenant, its canary and the percent. It stays small however many tenants there are."""
    shares: dict[str, dict[str, float]] = {}
    for tenant, bundle, percent in canaries:
        shares.setdefault(bundle, {})[tenant] = percent
    return {bundle: digest_of(canonical(percents)) for bundle, percents in shares.items()}


def _problem(error: CatalogError) -> Problem:
    return Problem(error.code, str(error))
