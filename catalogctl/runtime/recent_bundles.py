"""Follows which bundles this process has given a cell's scopes, to tell which of them a rollback went back past.

`verify/served_before.py` tells that from the signed history. This is for the answers that read nothing: those of
`held`, and those that are given while the registry is down.
"""

from collections.abc import Mapping

from catalogctl.model.value import Value, cached_property
from catalogctl.runtime.scope_routes import CellRoutes

# For each scope, this many bundles of either kind are remembered.
_MAX_KEPT = 64


class _ScopePast(Value):
    # Both are newest first.
    replaced: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()

    def after(self, old: str, new: str, *, is_rollback: bool) -> "_ScopePast":
        replaced, skipped = (old, *self.replaced), self.skipped
        if is_rollback:
            # If this process never gave the restored bundle, it takes all that it has given to be newer.
            position = replaced.index(new) if new in replaced else len(replaced)
            replaced, skipped = replaced[position:], (*replaced[:position], *skipped)
        return _ScopePast(replaced[:_MAX_KEPT], tuple(each for each in skipped if each != new)[:_MAX_KEPT])


_NO_PAST = _ScopePast()


class RecentBundles(Value, eq=False):
    # The cell is under None. A tenant that is not listed has had what the cell had.
    by_tenant: Mapping[str | None, _ScopePast] = {}

    def skipped(self, tenant: str | None) -> tuple[str, ...]:
        return self._past(tenant).skipped

    @cached_property
    def skipped_anywhere(self) -> set[str]:
        return {digest for past in set(self.by_tenant.values()) for digest in past.skipped}

    def after(self, before: CellRoutes, now: CellRoutes, cell: str, label: str) -> "RecentBundles":
        """Returns what is known once the routes `now` have replaced those `before`."""
        pasts = {}
        # Thousands of tenants may move alike, and then share one past.
        moved: dict[tuple[int, str, str, bool], _ScopePast] = {}
        for tenant in {None, *self.by_tenant, *before.tenants, *now.tenants}:
            past, old, new = self._past(tenant), before.route(tenant).release, now.route(tenant).release
            if old and new and old.bundle_digest != new.bundle_digest:
                holds = [*now.holds.on(f"{cell}/{tenant}"), *now.holds.on(cell)] if tenant else now.holds.on(cell)
                # The hold need not be on `old`: the move that was rolled back may have come between two refreshes.
                is_rollback = any(hold.label == label and hold.seq > (old.seq or 0) for hold in holds)
                key = (id(past), old.bundle_digest, new.bundle_digest, is_rollback)
                if key not in moved:
                    moved[key] = past.after(old.bundle_digest, new.bundle_digest, is_rollback=is_rollback)
                past = moved[key]
            pasts[tenant] = past
        return RecentBundles(pasts)

    def _past(self, tenant: str | None) -> _ScopePast:
        return self.by_tenant.get(tenant or None) or self.by_tenant.get(None) or _NO_PAST
