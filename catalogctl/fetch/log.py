"""A label's history, for people."""

from collections.abc import Iterator, Mapping

from catalogctl.fetch.chain import Chain
from catalogctl.fetch.history import walk
from catalogctl.fetch.reader import Reader
from catalogctl.model.errors import CatalogError, NotFound, VerificationError
from catalogctl.model.names import split_scope
from catalogctl.model.record import Change, Record
from catalogctl.model.refs import LabelRef
from catalogctl.model.value import Value


class LogEntry(Value):
    record: Record
    # Those that concern the reference.
    changes: Mapping[str, Change]
    # None if today's policy does not trust the record; `problem` says why. Later records still fix its bytes.
    signer: str | None
    problem: CatalogError | None = None

    @property
    def bundle_digest(self) -> str | None:
        """The bundle, if all of the changes name the same one."""
        bundles = {change.bundle for change in self.changes.values()}
        return bundles.pop() if len(bundles) == 1 else None


def log(reader: Reader, ref: LabelRef) -> Iterator[LogEntry]:
    """Newest first, and lazily. For a scope: the records that changed it, or the cell that a tenant was following."""
    label = reader.label_at(ref.product, ref.label, reader.head(ref.product, ref.label).record, reader.clock())
    if label.record is None:
        raise label.nothing_at(ref.scope)
    if ref.scope is None:
        return (_entry(reader, label.chain, record, record.changes) for record in walk(label.chain, label.record))
    scopes = (ref.scope, split_scope(ref.scope)[0])
    if not any(scope in label.state.entries for scope in scopes):
        raise NotFound(
            "this scope has never had an entry", place=str(ref), hint=f"See `catalogctl log {label.chain.ref}`."
        )
    return _scope_log(reader, label.chain, label.record, *scopes)


def _scope_log(reader: Reader, chain: Chain, head: Record, scope: str, cell: str) -> Iterator[LogEntry]:
    record: Record | None = head
    while record:
        entries = record.state.entries
        followed = [scope] if record.state.bundle(scope) else [name for name in {scope, cell} if name in entries]
        if not followed:
            return
        latest = max((entries[name] for name in followed), key=lambda entry: entry.seq)
        assert latest.changed_in
        record = chain.content.brief_record(latest.changed_in)
        changes = {name: record.changes[name] for name in followed if name in record.changes}
        yield _entry(reader, chain, record, changes)
        record = chain.previous(record)


def _entry(reader: Reader, chain: Chain, record: Record, changes: Mapping[str, Change]) -> LogEntry:
    reader.advance("records")
    try:
        return LogEntry(record, changes, str(chain.signed(record).signature.party))
    except VerificationError as error:
        return LogEntry(record, changes, None, error)
