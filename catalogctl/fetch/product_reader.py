"""Reads one product: finds its labels' newest records, and runs the verifier until it lacks nothing."""

import copy
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any, Concatenate, ParamSpec, TypeVar

from catalogctl.fetch.downloads import Downloader
from catalogctl.fetch.rounds import RawRecord, Rounds
from catalogctl.fetch.seen_records import SeenRecords
from catalogctl.model.bundle import Bundle
from catalogctl.model.digests import is_digest
from catalogctl.model.errors import Denied, NotFound, Unreachable, Untrusted, UsageError, VerificationError
from catalogctl.model.names import OWNERS, split_scope
from catalogctl.model.record import Change, Entry, Pointer, Record, RecordSummary, ScopeHolds, ScopeMap, state_of
from catalogctl.model.tags import content_tag, record_signature_tag
from catalogctl.model.times import utc_now
from catalogctl.model.value import Value, replace
from catalogctl.store.lag import MIN_SETTLE_SECONDS, LagWatch
from catalogctl.store.store import ReadRepository
from catalogctl.util.concurrency import Memo, both
from catalogctl.verify import chain
from catalogctl.verify.entries import manifests_behind
from catalogctl.verify.inputs import Inputs, Missing, Need, Tip, TipOf
from catalogctl.verify.policy import Policy
from catalogctl.verify.what_is_served import LabelView, ViewOptions, label_view

T = TypeVar("T")
P = ParamSpec("P")

# These are fetched before the record that names them is verified, so there must not be many.
_MAX_PREFETCHED = 64
_NO_SCOPES = ViewOptions(scopes=())


@dataclass(kw_only=True)
class ReadSettings:
    memory: SeenRecords | None = None
    # How many seconds this registry's reads may lag behind its writes.
    settle: float = 0
    clock: Callable[[], datetime] = utc_now
    # What the whole command knows of the lag. If it is given, it takes the place of `settle`.
    lag: LagWatch | None = None
    warn: Callable[[str], None] = lambda message: None
    # What the tags of some labels held a moment ago. Each saves one request: a tag only says where to start looking.
    early_tags: dict[str, bytes | None] = field(default_factory=dict)


class Head(Value):
    """A label's newest record, verified. It is None if the label has never moved."""

    record: Record | None
    # The last round that has a door.
    top: int
    # Whether every later writer is sure to build on this record.
    settled: bool
    # Whether the tag LABEL points at this record.
    hinted: bool = False

    @property
    def state(self) -> ScopeMap:
        return state_of(self.record)

    @property
    def seq(self) -> int:
        return self.record.seq if self.record else 0


class UnverifiedHead(Value):
    tip: Tip
    top: int
    settled: bool
    hinted: bool = False

    @property
    def seq(self) -> int:
        return self.tip.seq or 0


class ProductReader:
    """Keeps all that it reads, so that one command sees one state. Safe to share between threads.

    With no repository it has only `cached`, such as the objects of a snapshot, and all else is absent.
    """

    def __init__(
        self,
        name: str,
        repository: ReadRepository | None,
        policy: Policy,
        settings: ReadSettings | None = None,
        cached: Mapping[str, bytes] | None = None,
    ) -> None:
        self.name = name
        self.policy = policy
        self.settings = settings or ReadSettings()
        self.lag = self.settings.lag or LagWatch(self.settings.settle)
        self.downloads = Downloader(name, repository, cached or {}, self.lag)
        # Statements that only a simulation has, by their subject.
        self.unstored_evidence: dict[str, list[str]] = {}
        # If the store denies one of these labels, it counts as a label that fails verification. An undo sets them.
        self.optional_labels: Collection[str] = ()
        self.denied_labels: dict[str, Denied] = {}
        self._repository = repository
        self._signature_cache: dict[Hashable, Any] = {}
        self._found: dict[str, UnverifiedHead] = {}
        self._finding: Memo[UnverifiedHead] = Memo()
        self._seen: dict[str, Pointer | None] = {}

    def under(self, policy: Policy) -> "ProductReader":
        """Returns a reader with another policy. It shares the downloads, and goes on from the heads read so far."""
        other = copy.copy(self)
        other.policy, other._signature_cache, other.unstored_evidence = policy, {}, {}
        other._found, other._finding = dict(self._found), Memo()
        return other

    def reuse(self, earlier: "ProductReader") -> None:
        """Takes what an earlier reader has read, parsed and verified, but none of its heads."""
        if earlier.policy is self.policy:
            self._signature_cache |= earlier._signature_cache.copy()
        self.downloads.objects.copy_from(earlier.downloads.objects)

    @property
    def repository(self) -> ReadRepository:
        assert self._repository
        return self._repository

    def run(self, check: Callable[Concatenate[Inputs, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Calls a function of `catalogctl.verify` with today's heads and the present time."""
        return self.run_with(lambda inputs: check(inputs, *args, **kwargs))

    def run_with(
        self,
        check: Callable[[Inputs], T],
        *,
        now: datetime | None = None,
        tips: Callable[[str], Tip | None] | None = None,
        saved_holds: ScopeHolds = frozenset(),
        expecting: ViewOptions = _NO_SCOPES,
        verdicts: dict[Hashable, Any] | None = None,
    ) -> T:
        """Calls `check`, fetches at once all that it says is missing, and repeats that until it has an answer.

        `tips` may name another record of a label than the newest. `expecting` only says what is worth prefetching.
        Calls with the same `now`, between which no label moves, may share their work through `verdicts`.
        """
        known = {} if tips else {label: found.tip for label, found in self._found.copy().items()}
        inputs = Inputs(
            objects=self.downloads.objects,
            policy=self.policy,
            tips=known,
            now=now or self.settings.clock(),
            saved_holds=saved_holds,
            signature_cache=self._signature_cache,
            verdict_cache={} if verdicts is None else verdicts,
        )

        def supply(need: Need) -> None:
            if isinstance(need, TipOf):
                known[need.label] = (tips and tips(need.label)) or self._find_once(need.label, expecting).tip
            else:
                self.downloads.supply(need)

        while True:
            try:
                return check(inputs)
            except Missing as missing:
                needs = missing.needs
            self.downloads.gather(partial(supply, need) for need in needs)

    def view(self, label: str, options: ViewOptions | None = None, *, now: datetime | None = None) -> LabelView:
        """Returns what the label's scopes get. Raises if its own record fails."""
        options = options or ViewOptions()
        return self.run_with(partial(label_view, label=label, options=options), now=now, expecting=options)

    def head(self, label: str, expecting: ViewOptions | None = None) -> Head:
        if label != OWNERS:
            self.policy.gates(self.name, label)  # This raises unless the policy lists the label.
        return self.verify_head(label, self._find_once(label, expecting or _NO_SCOPES))

    def has_read(self, label: str) -> bool:
        return label in self._found

    def passing_heads(self, labels: Collection[str] | None = None) -> dict[str, Head]:
        """Returns the heads of these labels, or else of those read so far. A label that fails is left out."""

        def head(label: str) -> Head | None:
            with suppress(VerificationError):
                return self.head(label)
            return None

        names = list(self._found.copy() if labels is None else labels)
        heads = self.downloads.gather(partial(head, name) for name in names) if labels else map(head, names)
        return {name: found for name, found in zip(names, heads, strict=True) if found}

    def verify_head(self, label: str, found: UnverifiedHead) -> Head:
        record = self.run_with(partial(chain.head, label=label), tips=lambda name: found.tip)
        if record and found.settled:
            self.remember(record)
        return Head(record, found.top, found.settled, found.hinted)

    def set_head(self, label: str, head: Head) -> None:
        """Makes later reads start from this record. It is verified like any other."""
        if label not in self._found or self._found[label].top <= head.top:
            tip = Tip(head.record.digest if head.record else None)
            self._found[label] = UnverifiedHead(tip, head.top, head.settled, head.hinted)

    def start_from(self, label: str, manifest: bytes) -> None:
        """Takes a saved record for the label's newest. It is verified like any other."""
        self._found[label] = UnverifiedHead(Tip(self.downloads.add_manifest(manifest)), 0, settled=False)

    def refresh_head(self, label: str) -> Head:
        """Returns the label's head as it is now. That takes one request if it has not moved."""
        head = self.head(label)
        if not self.rounds(label).nothing_after(head.seq, head.top):
            head = self.verify_head(label, self.find_head_again(label))
            self.set_head(label, head)
        return head

    def find_head_again(self, label: str) -> UnverifiedHead:
        self.downloads.retry_failures()
        return self._find_head(label, _NO_SCOPES)

    def unverified_head(self, label: str, seq: int, raw: RawRecord, top: int, settled: bool) -> UnverifiedHead:
        seen = self.seen(label)
        if seen and raw is None and self.settings.memory:
            self.settings.memory.require_registry_folder()
        if isinstance(raw, VerificationError):
            return UnverifiedHead(Tip(None, seq, seen, error=raw), top, settled)
        return UnverifiedHead(Tip(self.downloads.add_manifest(raw) if raw else None, seq, seen), top, settled)

    def rounds(self, label: str) -> Rounds:
        return Rounds(self.repository, label)

    def seen(self, label: str) -> Pointer | None:
        if label not in self._seen:
            self._seen[label] = self.settings.memory.recall(self.name, label) if self.settings.memory else None
        return self._seen[label]

    def remember(self, record: Record) -> None:
        """Notes a settled record, so that an older one is refused from now on."""
        seen = self.seen(record.header.label)
        if seen and seen.seq >= record.seq:
            return
        self._seen[record.header.label] = record.pointer
        if self.settings.memory:
            try:
                self.settings.memory.remember(record)
            except Unreachable as error:
                self.settings.warn(str(error))

    def stored_bundles(self) -> list[str]:
        """Returns the digest of each bundle that has a tag, whether a label has it or not."""
        start = content_tag("bundle", "")
        named = (f"sha256:{tag.removeprefix(start)}" for tag in self.repository.tags() if tag.startswith(start))
        return list(filter(is_digest, named))

    def published(self, prefix: str) -> str:
        """Returns the digest of the one stored bundle that `prefix` names."""
        if is_digest(prefix):
            found = [prefix] if self.downloads.find_manifest(prefix) else []
        else:
            found = [digest for digest in self.stored_bundles() if digest.startswith(prefix)]
        if not found:
            hint = "Run `catalogctl push`, or see `catalogctl list` for what is."
            raise NotFound(f"{self.name}@{prefix} is not published", hint=hint)
        if len(found) > 1:
            raise UsageError(f"{prefix} fits {len(found)} bundles of {self.name}", hint="Give more of the digest.")
        return found[0]

    def manifest(self, digest: str, what: str) -> bytes:
        return self.run(lambda inputs: inputs.objects.manifest(digest, what))

    def bundle(self, digest: str) -> Bundle:
        """Returns a bundle whose bytes match its digest. Who signed it is not checked here."""
        return self.run(lambda inputs: inputs.objects.bundle(digest))

    def record(self, digest: str) -> Record:
        return self.run(lambda inputs: inputs.objects.record(digest))

    def summary(self, digest: str) -> RecordSummary:
        return self.run(lambda inputs: inputs.objects.summary(digest))

    def entries_of(self, record: Record | None, scope: str) -> Iterator[Entry]:
        """Yields a scope's entries, newest first. Unlike `chain.entries_of`, it does not start over at each read."""
        entry = state_of(record).entries.get(scope)
        while entry:
            yield entry
            entry = self.run(chain.entry_before, scope, entry)

    def _find_once(self, label: str, expecting: ViewOptions) -> UnverifiedHead:
        def find() -> UnverifiedHead:
            try:
                found = self._find_head(label, expecting) if self._repository else UnverifiedHead(Tip(None), 0, True)
            except VerificationError as error:
                found = UnverifiedHead(Tip(None, error=copy.copy(error)), 0, False)
            except Denied as error:
                if label not in self.optional_labels:
                    raise
                self.denied_labels[label] = copy.copy(error)
                self.settings.warn(f"{self.name}:{label} was not read, so its holds are not known: {error.message}.")
                found = UnverifiedHead(Tip(None, error=Untrusted(error.message, hint=error.hint)), 0, False)
            with suppress(VerificationError):
                # This remembers it. Whoever asked for the label gets the error from the verifier.
                self.verify_head(label, found)
            return self._found.setdefault(label, found)

        return self._found.get(label) or self._finding.get(label, find)

    def _find_head(self, label: str, expecting: ViewOptions) -> UnverifiedHead:
        """Returns the newest record. Where reads lag, it waits and looks again, which a command does once as a rule."""
        first = self._look_for_head(label, expecting)
        if self.settings.lag and first.tip.seen and not (first.tip.digest or first.tip.error):
            # The command before this one may have written the remembered record to a registry that lags.
            self.lag.sleep(MIN_SETTLE_SECONDS)
            first = self._look_for_head(label, expecting)
            if first.tip.digest:
                self.lag.expect_lag()
        may_be_settled = first.seq == first.top and not first.settled
        if not self.lag.settle or (self.lag.caught_up and not may_be_settled):
            return first
        self.lag.wait_out()
        second = self._look_for_head(label, expecting)
        # If the next door is still missing, it was missing when the first look had found this record.
        if may_be_settled and (second.tip.digest, second.top) == (first.tip.digest, first.top):
            return replace(second, settled=second.seq == second.top)
        return second

    def _look_for_head(self, label: str, expecting: ViewOptions) -> UnverifiedHead:
        """Starts from the tag LABEL or from memory, follows the doors upward, and takes the highest record."""
        rounds, seen, hint = self.rounds(label), self.seen(label), self._hint(label)

        def look(seq: int) -> tuple[RawRecord, bool]:
            """Returns the record of a round and whether the next has a door, in one round trip."""
            return both(
                self.repository, lambda: rounds.record_at(seq) if seq else None, partial(rounds.has_door, seq + 1)
            )

        floor = seen.seq if seen else 0
        trusted = None
        if hint and hint.seq >= floor:
            prefetch = partial(self.downloads.prefetch, _read_next(hint, expecting))
            raw, more = both(self.repository, partial(look, hint.seq), prefetch)[0]
            with suppress(VerificationError):
                self.run(chain.signed_record, label, hint)
                trusted, floor, raw = hint, hint.seq, raw or hint.artifact.manifest
        if trusted is None:
            raw, more = look(floor)
            trusted = hint if hint and hint.pointer == seen else None
        seq = top = floor
        if more:
            top = rounds.last_door(floor + 1)
            seq, raw = rounds.highest_record(top, floor + 1) or (floor, raw)
        hinted = trusted is not None and raw == trusted.artifact.manifest
        # A record is settled if the next door was still missing after the record existed. The hint and the remembered
        # record existed before the first look. For any other, the door must be looked for again, after any lag.
        existed_before = hinted or top == (seen.seq if seen else 0)
        settled = seq == top and (existed_before or not (self.lag.settle or rounds.has_door(top + 1)))
        return UnverifiedHead(self.unverified_head(label, seq, raw, top, settled).tip, top, settled, hinted)

    def _hint(self, label: str) -> Record | None:
        """Returns the record at the tag LABEL. Anyone can put anything there, so what is no record is passed over."""
        early = self.settings.early_tags
        try:
            manifest = early.pop(label) if label in early else self.repository.get_manifest(label)
            return self.record(self.downloads.add_manifest(manifest)) if manifest else None
        except VerificationError:
            return None


def _read_next(record: Record, expecting: ViewOptions) -> list[str]:
    """Returns the manifests that verifying this record, and then the expected scopes, will ask for first."""
    entries = record.state.entries
    scopes: Collection[str]
    if expecting.scopes is not None:
        scopes = {name for scope in expecting.scopes for name in (scope, split_scope(scope)[0]) if name in entries}
    else:
        scopes = [scope for scope in entries if expecting.cells is None or split_scope(scope)[0] in expecting.cells]
    references = {name for entry in {entries[scope] for scope in scopes} for name in manifests_behind(entry)}
    references.update(digest for scope in scopes for digest in record.changes.get(scope, Change()).evidence)
    own = [record_signature_tag(record.digest), *(step.digest for step in record.ancestors[:1])]
    return [*own, *sorted(references - {record.digest, *own})[:_MAX_PREFETCHED]]
