"""A label as one verified record has it: which bundle each scope gets, and whether it may."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from functools import partial

from catalogctl.fetch.chain import Chain, Wanted
from catalogctl.fetch.content import Content
from catalogctl.fetch.parallel import both
from catalogctl.model.bundle import Bundle
from catalogctl.model.errors import CatalogError, NotFound, VerificationError
from catalogctl.model.names import split_scope
from catalogctl.model.record import Change, Entry, Holds, Record, state_of
from catalogctl.model.refs import LabelRef
from catalogctl.model.tags import record_signature_tag
from catalogctl.model.value import Value, replace
from catalogctl.verify.decision import decide, refusal
from catalogctl.verify.facts import Case, Check, Edit, Evidence, SignedRecord
from catalogctl.verify.gates import gated_labels
from catalogctl.verify.records import setting_change

# These are fetched before the record that names them is verified, so there must not be many.
_MAX_PREFETCHED = 64
_MAX_EARLIER = 16


class Verdict(Value):
    """Every check of one scope's entry. `change` and `setter` are there once they are verified, `case` once read."""

    ref: LabelRef
    entry: Entry
    checks: tuple[Check, ...]
    change: Change | None = None
    setter: SignedRecord | None = None
    case: Case | None = None
    # The rollback that brought the bundle back.
    restorer: SignedRecord | None = None

    @property
    def error(self) -> CatalogError | None:
        return refusal(self.checks, str(self.ref))

    @property
    def bundle(self) -> Bundle:
        """The only way to the bundle of a label: it raises unless every check is ok."""
        if error := self.error:
            raise error
        assert self.case
        return self.case.bundle


class Label:
    def __init__(
        self,
        chain: Chain,
        record: Record | None,
        now: datetime,
        sibling: Callable[[str], Chain],
        edit_of: Callable[[Bundle, Sequence[Evidence]], Edit | None],
    ) -> None:
        self.chain = chain
        self.record = record
        self.state = state_of(record)
        self.now = now
        self._content = chain.content
        self._sibling = sibling
        self._edit_of = edit_of

    def ref(self, scope: str | None) -> LabelRef:
        return replace(self.chain.ref, scope=scope)

    def serving_scope(self, scope: str) -> str:
        """`scope` if it has an entry, else a tenant's cell. Only absence leads to the cell, never an error."""
        for candidate in (scope, split_scope(scope)[0]):
            if self.state.bundle(candidate):
                return candidate
        raise self.nothing_at(scope)

    def nothing_at(self, scope: str | None) -> NotFound:
        live = self.state.live_scopes
        if scope in self.state.entries or (self.record and not live):
            cause = "its entry was dropped" if scope else "all of its entries were dropped"
        else:
            cause = "nothing has been promoted there"
        others = f"The label has {', '.join(live[:8])}{' and more' * (len(live) > 8)}. " if live else ""
        hint = f"{others}Promote a bundle with `catalogctl promote REF --to {self.chain.label}`."
        return NotFound(cause, place=str(self.ref(scope)), hint=hint)

    def verdict(self, scope: str) -> Verdict:
        return self.verdicts([scope])[scope]

    def verdicts(self, scopes: Iterable[str]) -> dict[str, Verdict]:
        """For scopes that have a bundle. Those that moved together are judged together."""
        together: dict[Entry, list[str]] = {}
        for scope in scopes:
            together.setdefault(self.state.entries[scope], []).append(scope)
        judged = self._content.repository.gather(partial(self.judge, *group) for group in together.items())
        return {scope: verdict for verdicts in judged for scope, verdict in verdicts.items()}

    def judge(
        self, entry: Entry, scopes: Sequence[str], *, restoring: bool = False, more: Sequence[Evidence] = ()
    ) -> dict[str, Verdict]:
        """`entry` may be a past one; `restoring` judges it as a rollback that names `more` evidence would be."""
        assert entry.bundle and entry.changed_in
        try:
            self._content.prefetch(self._unread(entry))
            changer = self.chain.signed(self._content.brief_record(entry.changed_in))
            setter = self.chain.signed(self._content.brief_record(entry.set_by)) if entry.set_by else changer
        except VerificationError as error:
            return {scope: Verdict(self.ref(scope), entry, (Check.failed("scope", error),)) for scope in scopes}
        decided: dict[tuple[Change, Change], Verdict] = {}
        verdicts = {}
        for scope in scopes:
            try:
                change = setting_change(self._content.policy, scope, entry, setter, changer)
            except VerificationError as error:
                verdicts[scope] = Verdict(self.ref(scope), entry, (Check.failed("scope", error),))
                continue
            key = (change, changer.record.changes[scope])
            if key not in decided:
                decided[key] = self._decide(entry, setter, changer, *key, restoring, more)
            verdicts[scope] = replace(decided[key], ref=self.ref(scope))
        return verdicts

    def entries_of(self, scope: str) -> Iterator[Entry]:
        """The scope's present entry, then each that it had before. Moves of other scopes cost nothing."""
        entry = self.state.entries.get(scope)
        while entry:
            yield entry
            assert entry.changed_in
            entry = state_of(self.chain.previous(self._content.brief_record(entry.changed_in))).entries.get(scope)

    def restorable(self, scope: str, holds: Holds) -> Iterator[Entry]:
        """The past entries that a rollback may choose from, if they still pass: none held, current or break-glass."""
        barred = {None, self.state.bundle(scope), *(hold.bundle for held, hold in holds if held == scope)}
        for entry in self.entries_of(scope):
            assert entry.changed_in
            if entry.bundle not in barred:
                setter = self._content.brief_record(entry.set_by or entry.changed_in)
                if setter.header.action == "promote":
                    yield entry

    def _unread(self, entry: Entry) -> list[str]:
        head = self.record.digest if self.record else None
        return [reference for reference in _named_by(entry) if reference != head]

    def _decide(
        self,
        entry: Entry,
        setter: SignedRecord,
        changer: SignedRecord,
        change: Change,
        last_change: Change,
        restoring: bool,
        more: Sequence[Evidence],
    ) -> Verdict:
        content, record = self._content, setter.record
        assert entry.bundle
        set_by = f"{record.header.action} {record.seq} by {setter.signature.party}"
        restored = f", restored by rollback {changer.record.seq}" if entry.set_by else ""
        scope_check = Check("scope", f"set by {set_by}{restored}")
        named = dict.fromkeys(last_change.evidence, changer.record) | dict.fromkeys(change.evidence, record)
        try:
            bundle, _ = both(
                content.repository, partial(content.bundle, entry.bundle), partial(content.prefetch, named)
            )
            evidence = [self.chain.relied_on(content.evidence(digest), by) for digest, by in named.items()]
            case = Case(
                self.chain.label,
                bundle,
                (*evidence, *more),
                change,
                setter.signature.party,
                record.time,
                restored=restoring or entry.set_by is not None,
                edit=self._edit_of(bundle, (*evidence, *more)),
            )
            case = replace(case, earlier=earlier_promotions(self._content, case, self._sibling))
            checks = (scope_check, Check.intact(bundle), *decide(content.policy, case, self.now))
        except VerificationError as error:
            return Verdict(self.chain.ref, entry, (scope_check, Check.failed("content", error)), change, setter)
        return Verdict(self.chain.ref, entry, checks, change, setter, case, changer if entry.set_by else None)


def earlier_promotions(content: Content, case: Case, chain_of: Callable[[str], Chain]) -> tuple[Record, ...]:
    """The record that `after` names. A large canary has two such gates, so it may need what that one names in turn."""
    policy, digest = content.policy, case.change.after
    gates = (policy.gates(content.product, label) for label in gated_labels(policy, case))
    wanted = set() if case.restored else {item.after[0] for item in gates if item.after}
    found: list[Record] = []
    while digest and wanted and len(found) < _MAX_EARLIER:
        record = content.brief_record(digest)
        if record.header.label not in policy.labels:
            break
        found.append(chain_of(record.header.label).signed(record).record)
        wanted.discard(record.header.label)
        digest = next((item.after for item in record.changes.values() if item.bundle == case.bundle.digest), None)
    return tuple(found)


def wanting(scope: str | None) -> Wanted:
    """What judging `scope`, or every scope, will read first."""

    def wanted(record: Record) -> list[str]:
        entries = record.state.entries
        scopes = entries if scope is None else [name for name in {scope, split_scope(scope)[0]} if name in entries]
        references = {name for entry in {entries[name] for name in scopes} for name in _named_by(entry)}
        references.update(digest for name in scopes for digest in record.changes.get(name, Change()).evidence)
        return sorted(references - {record.digest, record_signature_tag(record.digest)})[:_MAX_PREFETCHED]

    return wanted


def _named_by(entry: Entry) -> list[str]:
    if not entry.bundle:
        return []
    records = [digest for digest in (entry.changed_in, entry.set_by) if digest]
    return [entry.bundle, *records, *map(record_signature_tag, records)]
