"""Defines what `doctor` reports."""

from typing import Literal

from catalogctl.model.errors import CatalogError, Denied, Unreachable
from catalogctl.model.value import Value

# A product's name cannot have an underscore, so no command takes this repository for a product.
SCRATCH_NAME = "catalogctl_doctor"

ProbeStatus = Literal["ok", "warning", "failed", "skipped"]


class ProbeResult(Value):
    """The outcome of one check. A warning means that releases work, and a failure that they do not."""

    name: str
    status: ProbeStatus
    detail: str
    hint: str | None = None
    # The check failed because the store could not be reached, or denied access.
    cause: Unreachable | None = None


class Diagnosis(Value):
    scratch: str
    results: list[ProbeResult]
    # Each item names something that the run wrote and did not remove.
    left_behind: list[str]
    retention: str

    @property
    def error(self) -> CatalogError | None:
        """Returns the error that sums up the failed checks, with the exit code that a release would get."""
        failed = [result for result in self.results if result.status == "failed"]
        if not failed:
            return None
        first = failed[0]
        kind: type[CatalogError] = CatalogError
        if first.cause:
            kind = Denied if isinstance(first.cause, Denied) else Unreachable
        names = ", ".join(result.name for result in failed)
        return kind(f"releases would not work here ({names}): {first.detail}", place=self.scratch, hint=first.hint)


def failure(name: str, error: CatalogError, hint: str | None = None) -> ProbeResult:
    cause = error if isinstance(error, Unreachable) else None
    return ProbeResult(name, "failed", error.message, hint or error.hint, cause)
