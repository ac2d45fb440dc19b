"""What every tenant of one cell gets. It is built whole, and then only read."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from functools import cache

from catalogctl.model.errors import CatalogError
from catalogctl.model.value import Value, replace
from catalogctl.runtime.release import Release
from catalogctl.runtime.snapshot import Basis


class Slot(Value, eq=False):
    """A release, perhaps with a canary; or the error that a request there raises."""

    release: Release | None
    error: CatalogError | None = None
    canary: Release | None = None
    percent: float = 0
    # For a last known good that is a break-glass.
    ends: datetime | None = None

    @property
    def releases(self) -> list[Release]:
        return [release for release in (self.release, self.canary) if release]


class Table(Value, eq=False):
    basis: Basis
    cell: Slot
    tenants: Mapping[str, Slot]
    # The bundle that the newest record gives the cell.
    wanted: str | None = None
    # Why scopes are not on what the newest record gives them, by scope.
    failures: Mapping[str, CatalogError] = {}
    # What is served as it should be, and still worth knowing.
    notes: tuple[str, ...] = ()
    # Why a canary that is verified is not served.
    canary_failure: CatalogError | None = None
    # When a break-glass ends, and when the label passes its maxAge.
    expires: datetime | None = None
    stale_at: datetime | None = None

    @property
    def slots(self) -> set[Slot]:
        return {self.cell, *self.tenants.values()}

    @property
    def releases(self) -> Iterator[Release]:
        return (release for slot in self.slots for release in slot.releases)

    def unconfirmed(self) -> "Table":
        """The same, for as long as the registry has not said that it still holds."""

        @cache
        def marked(slot: Slot) -> Slot:
            return replace(
                slot,
                release=slot.release and unconfirmed(slot.release),
                canary=slot.canary and unconfirmed(slot.canary),
            )

        return replace(
            self, cell=marked(self.cell), tenants={name: marked(slot) for name, slot in self.tenants.items()}
        )


def unconfirmed(release: Release) -> Release:
    if release.source != "published":
        return release
    shadow = release._shadow and (unconfirmed(release._shadow[0]), release._shadow[1])
    return replace(release, source="last-known-good", _shadow=shadow)
