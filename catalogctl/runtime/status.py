"""Builds the status that a worker reports. Controllers and `catalogctl drift` read it, so it only ever gains fields."""

import time
from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from functools import cache

from catalogctl.model.bundle_format import FIRST_FORMAT, NEWEST_FORMAT
from catalogctl.model.canonical_json import canonical
from catalogctl.model.digests import digest_of
from catalogctl.model.errors import (
    CatalogError,
    Expired,
    InvalidInput,
    Malformed,
    OtherEngine,
    OtherEngineSettings,
    Unfit,
)
from catalogctl.model.names import PRODUCTION
from catalogctl.model.refs import LabelRef
from catalogctl.model.times import utc_now
from catalogctl.model.value import Value, replace
from catalogctl.runtime.canary.reports import CanaryReport
from catalogctl.runtime.canary.tally import CanaryTally, Comparison
from catalogctl.runtime.refresh_attempt import EVERY_CELL
from catalogctl.runtime.release import Source
from catalogctl.runtime.scope_routes import CellRoutes
from catalogctl.runtime.worker_requirements import Worker
from catalogctl.verify.policy import Policy

_MAX_PROBLEMS = 10
# A message with one of these codes can quote a file, or what the application's `on_activate` raised.
_CODES_THAT_QUOTE = (InvalidInput.code, Malformed.code, Unfit.code)
# This stands among the settings in `engine_mismatch` when a bundle was refused for its weights or its image.
OTHER_WEIGHTS_OR_IMAGE = "weights or image"
# This stands there when an undo has restored a bundle, and the engine still has the settings of the one that went.
OTHER_ENGINE_DIGEST = "engine digest"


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
    # For production: the newest record of the label canary that the worker has verified, or 0.
    canary_label_seq: int | None = None
    # The digests of those two records. After a restore from a backup, a number can stand for two records.
    record_digest: str | None = None
    canary_record_digest: str | None = None
    # For each served bundle that recent requests did not fit, so that they got the release before it: why not.
    unfit_requests: list[str] = []
    # For each kind of part, such as `prompt`, a short digest of all that the cell, its tenants and canaries have of it.
    part_digests: dict[str, str] | None = None
    # Whether `serve --preload` names only tenants of the cell.
    only_for_tenants: bool = False

    @property
    def is_ready(self) -> bool:
        """Returns whether the cell itself has a release. Its tenants count only if the label gives it nothing."""
        return bool(self.bundle_digest or (self.tenants and not self.wanted_digest))


class Status(Value):
    """What a worker serves in each cell and what has gone wrong, from `Resolver.status()` or over HTTP.

    Example:
        problems = [problem.message for cell in resolver.status().cells for problem in cell.problems]
    """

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
    # The variables that the application supplies, if it says so.
    variables: list[str] | None = None
    # The newest format of bundles that the worker reads.
    bundle_format: int = FIRST_FORMAT
    # Whether it serves a working tree. `registry` is then that folder, and `policy_digest` is empty.
    serves_drafts: bool = False
    # Whether it was given a trust root, and so follows the published policy. If not, it has a policy file.
    follows_policy: bool = False
    # The published version that it has in force, and the newest record of the policy's chain that it has read.
    policy_version: int | None = None
    policy_seq: int | None = None
    # How much `catalogctl revoke` has added to that version, and a digest of it, which is None if it is nothing.
    revocations_count: int = 0
    revocations_digest: str | None = None
    # Why its policy may not be the newest.
    policy_problems: list[Problem] = []
    # Release 0.1 does not report this.
    catalogctl_version: str | None = None
    # What it has counted about each running canary. It is None from release 0.1, which has only `comparisons`.
    canaries: list[CanaryReport] | None = None
    # The digest of its engine's settings and the weights that it is about, if it was given those.
    engine_digest: str | None = None
    engine_weights: str | None = None

    @property
    def policy_doubt(self) -> Problem | None:
        """Returns why the worker may lack the newest policy. One past its maxAge is the publishers' problem."""
        return next((each for each in self.policy_problems if each.code != Expired.code), None)

    def redacted(self) -> "Status":
        """Returns the status without the messages that could quote a prompt, for a caller with the status token."""

        def shown(problem: Problem) -> Problem:
            may_quote = self.serves_drafts or problem.code in _CODES_THAT_QUOTE
            return Problem(problem.code, f"{problem.code}; the worker's own status says more") if may_quote else problem

        return replace(self, cells=[replace(cell, problems=list(map(shown, cell.problems))) for cell in self.cells])


def worker_status(
    worker: Worker,
    cells: list[CellStatus],
    *,
    preloaded: set[tuple[str, str, str]],
    tally: CanaryTally,
    registry: str,
    policy_digest: str,
    ttl: float,
) -> Status:
    serving = {(item.product, item.cell, item.label) for item in cells if item.is_ready}
    serving |= {(product, EVERY_CELL, label) for product, _, label in serving}
    return Status(
        ready=any(item.bundle_digest or item.tenants for item in cells) and preloaded <= serving,
        registry=registry,
        policy_digest=policy_digest,
        ttl=ttl,
        app_image=worker.app_image,
        handlers=None if worker.handlers is None else sorted(worker.handlers),
        weight_digest=worker.weight_digest,
        serving_image=worker.serving_image,
        engine_digest=worker.engine_digest,
        engine_weights=worker.engine_weights,
        cells=cells,
        comparisons=tally.comparisons(),
        variables=None if worker.variables is None else sorted(worker.variables),
        bundle_format=NEWEST_FORMAT,
        catalogctl_version=_own_version(),
        canaries=tally.reports(),
    )


def with_published_policy(status: Status, policy: Policy, seq: int | None, errors: Iterable[CatalogError]) -> Status:
    """Adds what a worker with a trust root reports."""
    return replace(
        status,
        follows_policy=True,
        policy_version=policy.version,
        policy_seq=seq,
        revocations_count=revocations_count(policy),
        revocations_digest=revocations_digest(policy),
        policy_problems=[Problem(error.code, str(error)) for error in errors],
    )


@cache
def _own_version() -> str | None:
    # This library is slow to import, and many processes are never asked for their status.
    from importlib.metadata import PackageNotFoundError, version

    try:
        return version("catalogctl")
    except PackageNotFoundError:
        # The package was copied into the application without its metadata.
        return None


def revocations_count(policy: Policy) -> int:
    """Counts what `revoke` has added to a policy, once for each product. Within one version it only grows."""
    return sum(map(len, policy.revocations.values()))


def revocations_digest(policy: Policy) -> str | None:
    """Sums up what `revoke` has added to a policy. The result stays small however much that is."""
    added = {product: sorted(digests) for product, digests in policy.revocations.items() if digests}
    return digest_of(canonical(added)) if added else None


def cell_status(
    ref: LabelRef,
    routes: CellRoutes,
    worker: Worker,
    failures: Iterable[CatalogError | None],
    confirmed_at: float | None,
) -> CellStatus:
    """Returns the status of the cell that `ref` names. `failures` and `confirmed_at` are those of its last refresh."""
    assert ref.scope
    release, canary, freshness, now = routes.cell.release, routes.cell.canary, routes.freshness, utc_now()
    stale = freshness.check(now).error if freshness else None
    errors = [error for error in (*failures, *routes.failures.values(), routes.canary_failure, stale) if error]
    mismatch = worker.engine_differences(release._prepared.bundle) if release else []
    if any(isinstance(error, OtherEngine) and not isinstance(error, OtherEngineSettings) for error in errors):
        mismatch.append(OTHER_WEIGHTS_OR_IMAGE)
    if routes.failures and any(worker.has_other_engine_digest(each._prepared.bundle) for each in routes.releases):
        mismatch.append(OTHER_ENGINE_DIGEST)
    return CellStatus(
        product=ref.product,
        cell=ref.scope,
        label=ref.label,
        seq=routes.records.seq,
        source=release.source if release else None,
        bundle_digest=release.bundle_digest if release else None,
        catalog_ver=release.catalog_ver if release else None,
        prompt_digest=release.prompt_digest if release else None,
        toolset_digest=release.toolset_digest if release else None,
        serving_config_digest=release.serving_config_digest if release else None,
        wanted_digest=routes.wanted_digest,
        canary_digest=canary.bundle_digest if canary else None,
        canary_percent=routes.cell.percent if canary else None,
        canary_seq=canary.seq if canary else None,
        tenants=dict(Counter(route.release.bundle_digest for route in routes.tenants.values() if route.release)),
        behind=len(routes.failures),
        seconds_since_confirmed=None if confirmed_at is None else round(time.monotonic() - confirmed_at, 3),
        break_glass_until=routes.break_glass_until,
        max_age_until=freshness.until(now) if freshness else None,
        engine_mismatch=mismatch,
        problems=list(dict.fromkeys(Problem(error.code, str(error)) for error in errors[:_MAX_PROBLEMS])),
        notes=list(routes.notes[:_MAX_PROBLEMS]),
        tenant_canaries=canary_summary(
            (tenant, route.canary.bundle_digest, route.percent)
            for tenant, route in routes.tenants.items()
            if route.canary
        ),
        canary_label_seq=routes.records.other_seq if ref.label == PRODUCTION else None,
        record_digest=routes.records.head.record if routes.records.head else None,
        canary_record_digest=routes.records.other if ref.label == PRODUCTION else None,
        part_digests=dict(routes.part_digests),
    )


def canary_summary(canaries: Iterable[tuple[str, str, float]]) -> dict[str, str]:
    """Sums up each tenant's canary and percent. The result stays small however many tenants there are."""
    shares: dict[str, dict[str, float]] = {}
    for tenant, bundle, percent in canaries:
        shares.setdefault(bundle, {})[tenant] = percent
    return {bundle: digest_of(canonical(percents)) for bundle, percents in shares.items()}
