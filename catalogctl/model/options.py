"""Sorts the fields that a serving config's `options` can add to a provider's request.

Lint, the request builder, diffs and the `toolReview` gate all ask here, so that they cannot disagree.
"""

from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

# A known option only tunes the answer. An unknown one is sent too, but takes a review. A refused one is never sent.
OptionClass = Literal["known", "unknown", "refused"]


class Option(NamedTuple):
    """One field of a request's body that `options` sets."""

    provider: str
    # The keys that lead to it in the body.
    path: tuple[str, ...]
    value: Any
    class_: OptionClass
    # For a refused option: why, and where the setting belongs if it has a place.
    reason: str | None = None


def classify_options(options: Mapping[str, Mapping[str, Any]]) -> Iterator[Option]:
    """Yields each field that `options` sets, with its class."""
    for provider, fields in options.items():
        for key, value in fields.items():
            yield Option(provider, (key,), value, "unknown")
