"""Defines the draft: a bundle as the working tree has it, before it is pushed."""

from catalogctl.model.bundle import Bundle
from catalogctl.model.value import Value


class CanaryDefaults(Value):
    percent: float | None = None
    sticky_by: str | None = None
    sample_rate: float | None = None
    baseline_prompt_digest: str | None = None


class Draft(Value):
    """A bundle from the working tree, with the defaults for `promote`, which are not part of its digest."""

    id: str
    path: str
    bundle: Bundle
    cell: str | None = None
    cells: tuple[str, ...] = ()
    label: str | None = None
    canary: CanaryDefaults | None = None
    # These list the definitions (as KIND/ID) that were replaced by operators' versions, and who edited them.
    kept: tuple[str, ...] = ()
    editors: frozenset[str] = frozenset()
    # If there are any, the bundle goes only to these tenants, in every cell that it goes to.
    tenants: tuple[str, ...] = ()
