"""Defines the events that `watch` sends. `schemas/event.schema.json` is made from these classes."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal
from urllib.parse import quote

from catalogctl.model.digests import digest_of, hex_of
from catalogctl.model.errors import CatalogError, Rewound
from catalogctl.model.refs import LabelRef
from catalogctl.model.times import Instant
from catalogctl.model.value import Value
from catalogctl.session.json_documents import CommandFailure, JsonDocument
from catalogctl.session.log_documents import PolicyEventDocument, RecordDocument

# Keys may be added to the data of a type. Any other change needs a type with a new number.
EventType = Literal[
    "corp.catalog.label.moved.v1",
    "corp.catalog.break-glass.started.v1",
    "corp.catalog.break-glass.expired.v1",
    "corp.catalog.policy.published.v1",
    "corp.catalog.digest.revoked.v1",
    "corp.catalog.verification.failed.v1",
    "corp.catalog.history.rewound.v1",
    "corp.catalog.label.unsettled.v1",
    "corp.catalog.event.refused.v1",
]
_ID_LENGTH = 32


class MoveData(JsonDocument):
    """A verified record, as `log --json` shows it, and the bundles that the label named for its scopes before."""

    record: RecordDocument
    previous_digests: list[str]


class ExpiryData(JsonDocument):
    """The record that broke the glass, and what each of its scopes gets after it. Null is no bundle that passes."""

    seq: int
    digest: str
    served: dict[str, str | None]


class PolicyData(JsonDocument):
    """A version or a revocation, as `policy log --json` shows it, what a version changes, and where either counts."""

    record: PolicyEventDocument
    changes: list[str]
    products: list[str]


class EventData(JsonDocument):
    """At most one of `move`, `expiry`, `policy`, `error` and `refused_id` is not null."""

    summary: str
    warnings: Sequence[str] = ()
    move: MoveData | None = None
    expiry: ExpiryData | None = None
    policy: PolicyData | None = None
    error: CommandFailure | None = None
    refused_id: str | None = None
    # Whether the receiver refused this event at first, so that newer ones of its label may have come before it.
    late: bool = False


class WatchEvent(JsonDocument):
    """A CloudEvent 1.0 in its JSON format."""

    specversion: Literal["1.0"]
    id: str
    source: str
    type: EventType
    subject: str
    time: Instant
    datacontenttype: Literal["application/json"]
    data: EventData


class EventSource(Value):
    """Makes the events of one label, or of the policy."""

    domain: str
    ref: LabelRef

    def event(self, kind: EventType, key: str, time: datetime, data: EventData) -> WatchEvent:
        """The same `key` gives the same id on any machine and from any mirror, so that a receiver can drop repeats."""
        name = event_id(self.domain, str(self.ref), kind, key)
        source = f"/catalogctl/{quote(self.domain, safe='')}"
        return WatchEvent("1.0", name, source, kind, str(self.ref), time, "application/json", data)

    def failure(self, error: CatalogError, key: str, now: datetime) -> WatchEvent:
        """Returns the event for something that does not verify. It repeats nothing that the record claims as fact."""
        if isinstance(error, Rewound):
            data = EventData(f"The history of {self.ref} was rewound", error=CommandFailure.of(error))
            return self.event("corp.catalog.history.rewound.v1", key, now, data)
        data = EventData(f"{self.ref} fails verification", error=CommandFailure.of(error))
        return self.event("corp.catalog.verification.failed.v1", key, now, data)


def event_id(*parts: str) -> str:
    return hex_of(digest_of("\n".join(parts).encode(errors="backslashreplace")))[:_ID_LENGTH]
