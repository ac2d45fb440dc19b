"""Check 25: which policy a past move had to meet, and whether it did.

A mover signs both the time of a move and the digest of its policy, so neither is believed alone. The policy of a move's
day is the newest of three versions: the one that it names, the one in force at its time, and the previous record's.
"""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import partial

from catalogctl.model.counts_and_lists import counted, some_of
from catalogctl.model.digests import short
from catalogctl.model.errors import GateClosed, VerificationError
from catalogctl.model.names import OWNERS
from catalogctl.model.record import Change, Entry, RecordSummary
from catalogctl.model.refs import LabelRef
from catalogctl.model.times import format_instant
from catalogctl.model.value import Value, replace
from catalogctl.verify.chain import MAX_CLOCK_SKEW, SignedRecord, signed_record
from catalogctl.verify.check_result import Check, CheckName
from catalogctl.verify.entries import Verdict, judge_entry
from catalogctl.verify.inputs import Inputs, together
from catalogctl.verify.published_policy import PolicyVersion

_MAX_MOVES_NAMED = 4


class MoveDay(Value):
    """Where a record stands in the policy's history."""

    record: RecordSummary
    # This is None for a move from before any published version.
    version: PolicyVersion | None
    # The revocations from before this time count. It is never earlier than the date of a record before it.
    time: datetime
    # Each of these says how the record's date or policy is at odds with the others.
    disagreements: tuple[str, ...]
    is_misdated: bool
    # A date in the future is surely wrong, and says nothing of later moves. They go by this day, which leaves it out.
    last_believed: "MoveDay | None" = None


class MoveVerdict(Value):
    """What one policy says of a record."""

    # This is None if the policy does not trust the record, and then `untrusted` says why.
    signed: SignedRecord | None
    untrusted: VerificationError | None
    # This has each change that sets a bundle. Scopes with the same change are judged once.
    entries: Mapping[Change, Verdict]
    # This says what the policy has against the move.
    failures: tuple[str, ...]
    # This says what it may have against the move, depending on what the mover could see.
    doubts: tuple[str, ...] = ()


def day_of(versions: Sequence[PolicyVersion], record: RecordSummary, before: MoveDay | None, now: datetime) -> MoveDay:
    """Returns the day of a record, given the published versions, oldest first, and the previous record's day."""
    before = before and (before.last_believed or before)
    in_force = next((each for each in reversed(versions) if each.in_force_at < record.time), None)
    expected = _newest(in_force, before.version if before else None)
    named = _named_version(versions, record, expected)
    wrong_dates = []
    if before and before.time - record.time > MAX_CLOCK_SKEW:
        wrong_dates.append(f"it is backdated, or an earlier record is dated too late ({format_instant(before.time)})")
    if is_in_the_future := record.time - now > MAX_CLOCK_SKEW:
        wrong_dates.append("it is dated in the future")
    wrong_policy = _policy_disagreement(record, named, expected)
    day = MoveDay(
        record=record,
        version=_newest(named, expected),
        time=max(record.time, before.time) if before else record.time,
        disagreements=(*wrong_dates, wrong_policy) if wrong_policy else tuple(wrong_dates),
        is_misdated=bool(wrong_dates),
    )
    return replace(day, last_believed=_without_its_date(versions, day, before)) if is_in_the_future else day


def _without_its_date(versions: Sequence[PolicyVersion], day: MoveDay, before: MoveDay | None) -> MoveDay:
    """The version that the record names still binds later moves. If several have its digest, the first one does."""
    floor = before.version if before else None
    since = (each for each in versions if not floor or each.number >= floor.number)
    named = next((each for each in since if each.policy.digest == day.record.header.policy), None)
    return replace(day, version=named or floor, time=before.time if before else datetime.min.replace(tzinfo=UTC))


def _newest(*versions: PolicyVersion | None) -> PolicyVersion | None:
    return max(filter(None, versions), key=lambda version: version.number, default=None)


def _named_version(
    versions: Sequence[PolicyVersion], record: RecordSummary, expected: PolicyVersion | None
) -> PolicyVersion | None:
    """Returns the version that a record names. A policy that was put back has the same digest in several versions."""
    same = [each for each in versions if each.policy.digest == record.header.policy]
    if expected in same:
        return expected
    published_by_then = [each for each in same if each.in_force_at <= record.time]
    return _newest(*published_by_then) or next(iter(same), None)


def _policy_disagreement(
    record: RecordSummary, named: PolicyVersion | None, expected: PolicyVersion | None
) -> str | None:
    if named is None:
        return f"its mover used a policy that was never published ({short(record.header.policy)})" if expected else None
    if expected and named.number < expected.number:
        return f"its mover used version {named.number} of the policy, when version {expected.number} was in force"
    # A team uses its policy as a file before it first publishes it.
    if named.number > 1 and named.in_force_at > record.time:
        since = format_instant(named.in_force_at)
        return f"its mover used version {named.number} of the policy, which came into force only at {since}"
    return None


def judge_move(inputs: Inputs, record: RecordSummary) -> MoveVerdict:
    """Runs check 3, and checks 6 to 17 for each bundle that a record sets. `inputs.now` must be the record's time."""
    label = record.header.label
    try:
        signed = signed_record(inputs, label, record)
    except VerificationError as error:
        return MoveVerdict(None, error, {}, (error.message,))
    if label == OWNERS:
        return MoveVerdict(signed, None, {}, ())
    if label not in inputs.policy.labels:
        return MoveVerdict(signed, None, {}, (f"the policy has no label {label}",))

    def judge(change: Change, scope: str) -> tuple[Change, Verdict]:
        entry = Entry(record.seq, change.bundle, record.digest, change.set_by)
        return change, judge_entry(inputs, LabelRef(inputs.product, label, scope), entry)

    scope_of = {change: scope for scope, change in record.changes.items() if change.bundle}
    verdicts = dict(together(partial(judge, change, scope) for change, scope in scope_of.items()))
    failures = (check.detail for each in verdicts.values() for check in each.checks if not check.ok)
    return MoveVerdict(signed, None, verdicts, tuple(dict.fromkeys(failures)))


def check_past_moves(moves: Sequence[tuple[MoveDay, MoveVerdict]]) -> Check:
    """Check 25: each move met the policy of its day. One from before any published version cannot fail it."""
    judged = [(day.record.seq, day.version.number, verdict.failures) for day, verdict in moves if day.version]
    failed = [
        f"record {seq} did not meet version {number} of the policy ({'; '.join(failures)})"
        for seq, number, failures in judged
        if failures
    ]
    if failed:
        hint = "A later move does not mend that. `catalogctl report` shows who made each, and what it changed."
        error = GateClosed(some_of(failed, _MAX_MOVES_NAMED), hint=hint)
        return Check.failed(CheckName.PAST_MOVES, error)
    detail = f"{counted(len(judged), 'record')} met the policy of the day"
    if earlier := len(moves) - len(judged):
        detail += f", and {earlier:,} came before any published version"
    return Check(CheckName.PAST_MOVES, detail)
