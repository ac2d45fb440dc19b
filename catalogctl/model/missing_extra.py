"""Words the error for an optional dependency that is not installed."""

from catalogctl.model.errors import UsageError


def missing_extra(name: str, purpose: str) -> UsageError:
    return UsageError(
        f"{purpose} needs the extra `{name}`, which is not installed",
        hint=f"Install catalogctl again with it, such as `pip install '.[{name}]'` in a clone; `all` has every extra.",
    )
