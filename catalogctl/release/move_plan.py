"""Defines a move as it is planned, and how it came out for each scope."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from catalogctl.fetch.product_reader import Head
from catalogctl.model.bundle import Bundle
from catalogctl.model.errors import CatalogError
from catalogctl.model.record import Change, Header, RecordAction, ScopeHolds
from catalogctl.model.refs import LabelRef
from catalogctl.model.statement import RolloutPredicate
from catalogctl.model.tags import content_tag, evidence_tag
from catalogctl.model.value import Value, field
from catalogctl.verify.check_result import Check
from catalogctl.verify.signatures import Evidence

# The id of a rollback starts with this if the record only writes down what an expired break-glass had left served.
EXPIRY_MOVE = "expiry-"
# The id starts with this if a rollout's progress is stored beside the record, so that no other record costs a lookup.
ROLLOUT_MOVE = "rollout-"


class ScopeResult(Value, kw_only=True):
    ref: LabelRef
    action: RecordAction
    bundle_digest: str | None = None
    previous_digest: str | None = None
    changed: bool
    # The record that the scope's entry dates from. A dry run has none for a change.
    seq: int | None = None
    note: str | None = None
    # Why a scope that should have moved could not. The other scopes moved all the same.
    problem: CatalogError | None = None
    checks: tuple[Check, ...] = ()


class MovePlan(Value, kw_only=True):
    """All of one record that is fixed before the writer's first round."""

    ref: LabelRef
    action: RecordAction
    start: Head
    # When the gates were checked, and so the time that the record must give.
    time: datetime
    results: tuple[ScopeResult, ...] = ()
    changes: Mapping[str, Change] = field(default_factory=dict)
    lifts: ScopeHolds = frozenset()
    # If someone else changes one of these scopes meanwhile, the move is not made.
    watched: frozenset[str] = frozenset()
    # Whether a record is written although no scope changes.
    renews: bool = False
    # The manifests that the record relies on, by the tag that keeps each from garbage collection.
    kept: Mapping[str, str] = field(default_factory=dict)
    # This is used if the person gave no reason.
    default_reason: str | None = None
    # For a forward move: the holds that it was planned with. Any other is an undo that raced it.
    holds_seen: ScopeHolds | None = None
    ends_expired_break_glass: bool = False
    progress: RolloutPredicate | None = None
    # A record has one action and one label, so a few moves need another record first or afterwards.
    before: "MovePlan | None" = None
    after: "MovePlan | None" = None

    @property
    def id_prefix(self) -> str:
        if self.progress:
            return ROLLOUT_MOVE
        return EXPIRY_MOVE if self.ends_expired_break_glass else ""

    def records(self) -> Iterator["MovePlan"]:
        """Yields the plan of each record, in the order of writing."""
        yield from filter(None, (self.before, self, self.after))

    @property
    def all_results(self) -> list[ScopeResult]:
        return [result for plan in self.records() for result in plan.results]


def only_ended_a_break_glass(header: Header) -> bool:
    """Returns whether a rollback changed nothing that was served. It is then no undo of its own."""
    return header.action == "rollback" and header.move.startswith(EXPIRY_MOVE)


def tags_to_keep(bundle: Bundle, evidence: Sequence[Evidence]) -> dict[str, str]:
    """Returns the tag that each of these should have. Other tools copy and attach without them."""
    tags = {evidence_tag(item.attached_to, item.digest): item.digest for item in evidence}
    return {content_tag("bundle", bundle.digest): bundle.digest, **tags}
