"""Lists a label's history, or searches all histories, for `catalogctl log` and the console."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from heapq import merge
from itertools import islice

from catalogctl.audit.find_signed import SignedStatement, find_signed
from catalogctl.audit.past_policies import PastPolicies
from catalogctl.fetch.history import walk
from catalogctl.fetch.reader import Reader
from catalogctl.model.canary_signals import CanaryVerdict
from catalogctl.model.errors import CatalogError, NotFound, VerificationError
from catalogctl.model.names import split_scope
from catalogctl.model.record import Change, Record, RecordSummary
from catalogctl.model.refs import LabelRef
from catalogctl.model.times import DateRange
from catalogctl.model.value import Value, replace
from catalogctl.release.rollout.progress import progress_of
from catalogctl.verify.chain import previous_record, signed_record
from catalogctl.verify.missing_scope import missing_scope_hint
from catalogctl.verify.past_moves import day_of
from catalogctl.verify.policy import Policy


class LogEntry(Value):
    product: str
    record: RecordSummary
    # These are the record's changes that concern the reference.
    changes: Mapping[str, Change]
    # This is None if today's policy does not trust the record, and then `problem` says why.
    signer: str | None
    problem: CatalogError | None = None
    # Who signed a record that is not trusted today, by the published policy of its date.
    former_signer: str | None = None

    @property
    def bundle_digest(self) -> str | None:
        """The bundle, if all of the changes name the same one."""
        bundles = {change.bundle for change in self.changes.values()}
        return bundles.pop() if len(bundles) == 1 else None


class LogQuery(Value, kw_only=True):
    """What to list. Each field that is set narrows the list."""

    label: LabelRef | None = None
    period: DateRange = DateRange()
    # These are the digests of the bundles that a record must set, or that a statement must be about.
    bundles: frozenset[str] | None = None
    # These come from `trusting_only`.
    signer: Sequence[Policy] = ()
    limit: int | None = None

    def narrowed(self, entries: Iterable[LogEntry]) -> Iterator[LogEntry]:
        for entry in entries:
            if entry.record.time not in self.period:
                continue
            if self.bundles is None:
                yield entry
            elif changes := {scope: each for scope, each in entry.changes.items() if each.bundle in self.bundles}:
                yield replace(entry, changes=changes)


def search_log(reader: Reader, products: Sequence[str], policies: PastPolicies, query: LogQuery) -> list[LogEntry]:
    """Returns the records of these products that fit the query, newest first, also of labels that are gone."""

    def of_label(ref: LabelRef) -> list[LogEntry]:
        of_its_label = policies.reader_of(reader, ref.label)
        if not (query.label or of_its_label.head(ref.product, ref.label).record):
            return []
        return list(islice(query.narrowed(log(of_its_label, ref)), query.limit))

    labels = policies.labels(reader.policy)
    refs = [query.label] if query.label else [LabelRef(product, label) for product in products for label in labels]
    chains = reader.store.gather(partial(of_label, ref) for ref in refs)
    # Each chain keeps its own order, whatever its signers' clocks said.
    return list(islice(merge(*chains, key=lambda entry: entry.record.time, reverse=True), query.limit))


def search_signed(
    reader: Reader, products: Sequence[str], query: LogQuery
) -> tuple[list[LogEntry], list[SignedStatement]]:
    """Returns the records and the other statements of the query's signer, each newest first.

    A statement that has no date is listed for any period.
    """
    ref = query.label
    entries: list[LogEntry] = []
    statements: list[SignedStatement] = []
    for found in reader.store.gather(partial(find_signed, reader.product(name), query.signer) for name in products):
        statements += found.statements
        for record in found.records:
            changes = record.changes
            if ref and ref.scope:
                followed = (ref.scope, split_scope(ref.scope)[0])
                changes = {scope: change for scope, change in changes.items() if scope in followed}
            if ref is None or (record.header.label == ref.label and (changes or not ref.scope)):
                entries.append(_entry(reader, found.product, record.header.label, record, changes))
    entries.sort(key=lambda entry: (entry.record.time, entry.record.seq), reverse=True)
    wanted = [
        each
        for each in ([] if ref else statements)
        if (each.time is None or each.time in query.period)
        and (query.bundles is None or not query.bundles.isdisjoint(each.bundles))
    ]
    wanted.sort(key=lambda each: (each.time.timestamp() if each.time else 0, each.product, each.bundles), reverse=True)
    return list(islice(query.narrowed(entries), query.limit)), wanted[: query.limit]


def with_former_signer(reader: Reader, entry: LogEntry, policies: PastPolicies) -> LogEntry:
    """Names the signer of a record that today's policy does not trust, if the policy of its date did."""
    record = entry.record
    if entry.problem and (policy := policies.policy_of(day_of(policies.versions, record, None, reader.clock()))):
        with suppress(VerificationError):
            signed = reader.product(entry.product).under(policy).run(signed_record, record.header.label, record)
            return replace(entry, former_signer=str(signed.signer))
    return entry


def canary_verdicts(reader: Reader, entry: LogEntry) -> Sequence[CanaryVerdict]:
    """Returns what a rollout signed about its canaries beside the record, if today's policy trusts it."""
    with suppress(VerificationError):
        if not entry.problem and (progress := progress_of(reader.product(entry.product), entry.record)):
            return progress.canaries
    return ()


def log(reader: Reader, ref: LabelRef) -> Iterator[LogEntry]:
    """Yields the records newest first. For a scope they are those that changed it, or the cell that it followed."""
    product = reader.product(ref.product)
    head = product.head(ref.label).record
    if head is None:
        hint = f"Promote a bundle with `catalogctl promote REF --to {ref.label}`."
        raise NotFound("nothing has been promoted there", place=str(ref), hint=hint)
    if ref.scope is None:
        return (_entry(reader, ref.product, ref.label, each.summary, each.changes) for each in walk(product, head))
    cell = split_scope(ref.scope)[0]
    if ref.scope not in head.state.entries and cell not in head.state.entries:
        raise NotFound("this scope has never had an entry", place=str(ref), hint=missing_scope_hint(ref, head.state))
    return _scope_log(reader, head, ref.scope, cell)


def _scope_log(reader: Reader, head: Record, scope: str, cell: str) -> Iterator[LogEntry]:
    product = reader.product(head.header.product)
    record: Record | None = head
    while record:
        entries = record.state.entries
        followed = [scope] if record.state.bundle(scope) else [name for name in {scope, cell} if name in entries]
        if not followed:
            return
        latest = max((entries[name] for name in followed), key=lambda entry: entry.seq)
        move = product.summary(latest.last_change)
        changes = {name: move.changes[name] for name in followed if name in move.changes}
        yield _entry(reader, product.name, head.header.label, move, changes)
        record = product.run(previous_record, move)


def _entry(reader: Reader, product: str, label: str, record: RecordSummary, changes: Mapping[str, Change]) -> LogEntry:
    reader.advance("records")
    try:
        signed = reader.product(product).run(signed_record, label, record)
    except VerificationError as error:
        return LogEntry(product, record, changes, None, error)
    return LogEntry(product, record, changes, str(signed.signer))
