"""Lists a label's history, for `catalogctl log` and the console."""

from collections.abc import Iterator, Mapping

from catalogctl.fetch.history import walk
from catalogctl.fetch.reader import Reader
from catalogctl.model.errors import CatalogError, NotFound, VerificationError
from catalogctl.model.names import split_scope
from catalogctl.model.record import Change, Record, RecordSummary
from catalogctl.model.refs import LabelRef
from catalogctl.model.value import Value
from catalogctl.verify.chain import previous_record, signed_record


class LogEntry(Value):
    record: RecordSummary
    # These are the record's changes that concern the reference.
    changes: Mapping[str, Change]
    # This is None if today's policy does not trust the record, and then `problem` says why.
    signer: str | None
    problem: CatalogError | None = None

    @property
    def bundle_digest(self) -> str | None:
        """The bundle, if all of the changes name the same one."""
        bundles = {change.bundle for change in self.changes.values()}
        return bundles.pop() if len(bundles) == 1 else None


def log(reader: Reader, ref: LabelRef) -> Iterator[LogEntry]:
    """Yields the records newest first. For a scope they are those that changed it, or the cell that it followed."""
    product, whole = reader.product(ref.product), LabelRef(ref.product, ref.label)
    head = product.head(ref.label).record
    if head is None:
        hint = f"Promote a bundle with `catalogctl promote REF --to {ref.label}`."
        raise NotFound("nothing has been promoted there", place=str(ref), hint=hint)
    if ref.scope is None:
        return (_entry(reader, head, record.summary, record.changes) for record in walk(product, head))
    cell = split_scope(ref.scope)[0]
    if ref.scope not in head.state.entries and cell not in head.state.entries:
        raise NotFound("this scope has never had an entry", place=str(ref), hint=f"See `catalogctl log {whole}`.")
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
        yield _entry(reader, head, move, {name: move.changes[name] for name in followed if name in move.changes})
        record = product.run(previous_record, move)


def _entry(reader: Reader, head: Record, record: RecordSummary, changes: Mapping[str, Change]) -> LogEntry:
    reader.advance("records")
    try:
        signed = reader.product(head.header.product).run(signed_record, head.header.label, record)
    except VerificationError as error:
        return LogEntry(record, changes, None, error)
    return LogEntry(record, changes, str(signed.signer))
