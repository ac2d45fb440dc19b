"""A bundle as the working tree has it, with the defaults for `promote` that stay out of its digest."""

from catalogctl.model.bundle import Bundle
from catalogctl.model.value import Value


class CanaryDefaults(Value):
    percent: float | None = None
    sticky_by: str | None = None
    sample_rate: float | None = None
    baseline_prompt_digest: str | None = None


class Draft(Value):
    id: str
    path: str
    bundle: Bundle
    cell: str | None = None
    cells: tuple[str, ...] = ()
    label: str | None = None
    canary: CanaryDefaults | None = None
    # Once operators' versions have been put in: those definitions as KIND/ID, and who has edited them.
    kept: tuple[str, ...] = ()
    editors: frozenset[str] = frozenset()
    # If there are any, the bundle goes only to these tenants, in every cell that it goes to.
    tenants: tuple[str, ...] = ()
