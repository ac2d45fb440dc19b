"""A mirror: content first, then each label's rounds from the top down, so that its readers never get the past."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

from catalogctl.fetch.history import walk
from catalogctl.fetch.product import Head, ProductReader, ReadSettings
from catalogctl.fetch.reader import Reader
from catalogctl.model.digests import digest_of
from catalogctl.model.errors import Conflict, TagRefused, Tampered, UsageError, VerificationError
from catalogctl.model.manifest import EMPTY_BLOB, Descriptor, checked, parse_manifest
from catalogctl.model.names import OWNERS
from catalogctl.model.record import Record
from catalogctl.model.refs import LabelRef
from catalogctl.model.tags import (
    content_tag,
    door_tag,
    evidence_tag,
    record_signature_tag,
    record_tag,
    rollout_progress_tag,
    round_marker,
)
from catalogctl.model.value import Value, replace
from catalogctl.publish.copy.graph import Graph
from catalogctl.publish.copy.inventory import Inventory
from catalogctl.store.content_checks import RESTORE_HINT, ReadsLag, media_type_of
from catalogctl.store.referrers import index_referrers, list_referrers
from catalogctl.store.store import Store
from catalogctl.util.concurrency import Memo, both
from catalogctl.verify.chain import descends


class CopiedLabel(Value):
    ref: LabelRef
    seq: int
    digest: str
    # How many records the mirror lacked.
    records: int


class Copied(Value):
    product: str
    labels: Sequence[CopiedLabel]
    # The bundles, members, statements and records that the mirror lacked.
    artifacts: int
    # Whether the source has nothing of this product.
    empty: bool


def copy(reader: Reader, mirror: Store, products: Iterable[str], *, dry_run: bool = False) -> list[Copied]:
    """Every product's heads are verified, and compared with the mirror's, before anything is written."""
    if mirror.location == reader.store.location:
        raise UsageError("--to names the registry that is being copied", hint="Name another registry or directory.")
    jobs = [_ProductCopy(reader, mirror, product, dry_run) for product in products]
    # A directory runs its calls in turn, so the other side decides if that is a registry.
    gather = _concurrent(reader.store, mirror).gather
    gather(job.survey for job in jobs)
    return gather(job.run for job in jobs)


def _concurrent(source: Store, mirror: Store) -> Store:
    return mirror if Path(source.location).is_absolute() else source


class _Rounds(Value):
    """What the mirror lacks of one label."""

    ref: LabelRef
    head: Record
    settled: bool
    # The last door that the mirror gets. Above a record that is not settled there is one, so that it stays so.
    top: int
    # The mirror has every door up to this one.
    reached: int
    # The head and its ancestors, as far down as the mirror's head.
    history: Sequence[Record]


class _ProductCopy:
    def __init__(self, reader: Reader, mirror: Store, product: str, dry_run: bool) -> None:
        self._reader = reader
        self._product = product
        self._dry_run = dry_run
        self._place = mirror.location
        self._store = _concurrent(reader.store, mirror)
        self._source = reader.product(product)
        self._target = mirror.repository(product)
        self._graph = Graph(self._source, self._target, self._store, dry_run)
        self._theirs = self._ours = Inventory()
        self._labels: list[_Rounds] = []
        self._sent: Memo[bool] = Memo()
        self._counted: set[str] = set()

    def survey(self) -> None:
        """The mirror is listed first, so that it is not ahead by a race; the source last, so that it has all that the
        heads name."""
        reader, listed = self._reader, self._reader.policy.labels
        self._theirs = Inventory(self._target.tags())
        heads = self._store.gather(partial(reader.head, self._product, label) for label in listed)
        # After the labels, so that it has every edit that they name.
        listed, heads = [*listed, OWNERS], [*heads, reader.head(self._product, OWNERS)]
        self._ours = Inventory(self._source.repository.tags())
        calls = [partial(self._compare, label, head) for label, head in zip(listed, heads, strict=True)]
        unlisted = sorted({*self._ours.records, *self._theirs.records} - {*listed})
        found = self._store.gather([*calls, *(partial(self._compare_unlisted, label) for label in unlisted)])
        self._labels = [rounds for rounds in found if rounds]
        if foreign := self._ours.foreign:
            more = " and more" * (len(foreign) > 5)
            reader.warn(
                f"Tags of {self._product} that are not catalogctl's were left out: {', '.join(foreign[:5])}{more}."
            )

    def run(self) -> Copied:
        with self._target.batch():
            self._copy_content()
            # A label that names an operator's bundle fails until the mirror has the edit.
            owners = [rounds for rounds in self._labels if rounds.ref.label == OWNERS]
            for group in (owners, [rounds for rounds in self._labels if rounds.ref.label != OWNERS]):
                self._store.gather(partial(self._copy_rounds, rounds) for rounds in group)
        labels = [
            CopiedLabel(each.ref, each.head.seq, each.head.digest, len(self._lacking(each))) for each in self._labels
        ]
        return Copied(self._product, labels, len(self._counted), empty=not (self._ours.all or labels))

    def _compare_unlisted(self, label: str) -> _Rounds | None:
        # This reader has no memory, so that a label which the policy does not list leaves no trace in it.
        settings = ReadSettings(settle=self._reader.settle, sleep=self._reader.sleep)
        source = ProductReader(self._product, self._source.repository, self._reader.policy, settings)
        try:
            return self._compare(label, source.verify_head(label, source.find_head_again(label)))
        except VerificationError as error:
            ref = LabelRef(self._product, label)
            self._reader.warn(f"{ref} was not copied: the policy does not list it, and {error.message}.")
            return None

    def _mirror_reader(self) -> ProductReader:
        return ProductReader(self._product, self._target, self._reader.policy)

    def _compare(self, label: str, head: Head) -> _Rounds | None:
        ref, record, mirrored = LabelRef(self._product, label), head.record, self._mirror_reader()
        top = max(head.top, record.seq + 1 if record and not head.settled else 0)
        records, doors = self._theirs.records[label], self._theirs.doors[label]
        found = mirrored.find_head_again(label)
        if max([found.top, *doors]) > top or max([found.seq, *records]) > (record.seq if record else 0):
            raise self._refusal(ref, "is ahead of the source")
        if record is None:
            return None
        history = []
        for ancestor in walk(self._source, record) if record.seq > found.seq else [record]:
            if ancestor.seq < found.seq:
                break
            history.append(ancestor)
            if ancestor.seq == found.seq:
                break
        ours = {each.seq: each.artifact.manifest for each in history}
        # What was not settled may have lost its race since. What was, the source's head must descend from.
        if found.seq and found.settled and found.tip.digest != digest_of(ours.get(found.seq, b"")):
            raise self._refusal(ref, f"has forked from the source by record {found.seq}")

        def check(seq: int) -> None:
            if mirrored.rounds(label).record_at(seq) != (ours.get(seq) or self._source.rounds(label).record_at(seq)):
                raise self._refusal(ref, f"has forked from the source by record {seq}")

        self._store.gather(partial(check, seq) for seq in sorted(records) if seq >= found.seq + found.settled)
        reached = 0
        while reached + 1 in doors or (reached < found.top and mirrored.rounds(label).has_door(reached + 1)):
            reached += 1
        return _Rounds(ref, record, head.settled, top, reached, history)

    def _refusal(self, ref: LabelRef, cause: str) -> Conflict:
        return Conflict(
            f"{ref} {cause}",
            place=self._place,
            hint=f"Nothing was copied. Compare `catalogctl log {ref}` on both, or copy to an empty place.",
        )

    def _lacking(self, rounds: _Rounds) -> list[Record]:
        return [record for record in rounds.history if record.seq not in self._theirs.records[rounds.ref.label]]

    def _send(self, tag: str, reference: str | None = None, digest: str | None = None) -> bool:
        """Gives the mirror the tag, unless it has it. False if the source lacks the artifact."""

        def send() -> bool:
            manifest = self._source.downloads.find_manifest(reference or tag)
            if manifest is None:
                return False
            self._graph.put(checked(manifest, digest) if digest else manifest, tag)
            self._count(manifest)
            return True

        return tag in self._theirs.all or self._sent.get(tag, send)

    def _count(self, manifest: bytes) -> None:
        self._counted.add(digest_of(manifest))
        self._reader.advance("artifacts")

    def _copy_content(self) -> None:
        """A list of tags can be stale, so what the records name is followed too."""
        ours, gather = self._ours, self._store.gather
        records = [record for rounds in self._labels for record in self._lacking(rounds)]
        changes = {change for record in records for change in record.changes.values()}
        content = ours.content | {content_tag("bundle", d): d for c in changes for d in (c.bundle, c.base) if d}
        bundles = {tag: digest for tag, digest in content.items() if tag.startswith(content_tag("bundle", ""))}
        statements = {digest for change in changes for digest in change.evidence}
        earlier = {change.after for change in changes if change.after} - {record.digest for record in records}
        calls: list[Callable[[], object]] = [
            *(partial(self._send, tag, digest=digest) for tag, digest in content.items() if tag not in bundles),
            *(partial(self._copy_attached, s) for s in sorted({*content.values(), *ours.evidence, *ours.listed})),
            *(partial(self._copy_legacy, tag) for tag in ours.legacy),
            *(partial(self._copy_named, digest) for digest in sorted(statements)),
            *(partial(self._copy_signature, record.digest) for record in records),
            *(partial(self._graph.children, record.artifact.manifest) for record in records),
            *(partial(self._copy_earlier, digest) for digest in sorted(earlier)),
        ]
        gather(calls)
        # As in a push, a bundle's own tag says that its members and signatures are there.
        sent = gather(partial(self._send, tag, digest) for tag, digest in bundles.items())
        for digest, done in zip(bundles.values(), sent, strict=True):
            if not done:
                self._gone(digest)

    def _gone(self, digest: str) -> None:
        """The past may have been cleared away. What a label serves now must be whole."""
        for rounds in self._labels:
            for scope, entry in rounds.head.state.entries.items():
                setters = (self._source.record(name) for name in (entry.changed_in, entry.set_by) if name)
                evidence = (named for record in setters for named in record.changes[scope].evidence)
                if entry.bundle and (digest == entry.bundle or digest in evidence):
                    place = str(replace(rounds.ref, scope=scope))
                    raise Tampered(f"the source lacks {digest}, which it needs", place=place, hint=RESTORE_HINT)
        self._reader.warn(f"The history of {self._product} names {digest}, which the source no longer has.")

    def _copy_named(self, digest: str) -> None:
        manifest = self._source.downloads.find_manifest(digest)
        if manifest is None:
            self._gone(digest)
        elif subject := parse_manifest(manifest).subject:
            self._send(evidence_tag(subject.digest, digest), digest)

    def _copy_earlier(self, digest: str) -> None:
        """The record that an `after` gate rests on, whose own label may be read, or written, a moment apart."""
        self._copy_signature(digest)
        if not self._target.has_manifest(digest):
            self._graph.put(self._source.manifest(digest, "the record"), None)

    def _copy_signature(self, record: str) -> None:
        tag = record_signature_tag(record)
        if self._send(tag) and (manifest := self._source.downloads.find_manifest(tag)):
            self._index(record, [manifest])
        if rollout_progress_tag(record) in self._ours.all:
            self._send(rollout_progress_tag(record))

    def _copy_attached(self, subject: str) -> None:
        """Each gets a tag of its own, cosign's too, so that garbage collection and immutable tags lose none."""
        listed, indexed = both(
            self._store,
            partial(self._source.downloads.referrers, subject),
            partial(list_referrers, self._target, subject),
        )
        references = {evidence_tag(subject, entry.digest): entry.digest for entry in listed}
        references |= {tag: references.get(tag, tag) for tag in self._ours.evidence.get(subject, ())}
        done = {evidence_tag(subject, entry.digest) for entry in indexed}

        def one(tag: str, reference: str) -> bytes | None:
            try:
                manifest = self._source.downloads.find_manifest(reference)
                if manifest and evidence_tag(subject, digest_of(manifest)) != tag:
                    raise Tampered(f"the tag {tag} names another artifact", place=self._product, hint=RESTORE_HINT)
                return manifest if manifest and self._send(tag, reference) and tag not in done else None
            except VerificationError as error:
                if tag in self._ours.all:
                    raise
                # Anyone who can write can attach anything. What a record names is also copied strictly.
                self._reader.warn(f"A referrer of {self._product}@{subject} was not copied: {error.message}.")
                return None

        wanted = ((tag, name) for tag, name in references.items() if not (tag in done and tag in self._theirs.all))
        self._index(subject, list(filter(None, self._store.gather(partial(one, *item) for item in wanted))))

    def _copy_legacy(self, tag: str) -> None:
        """Old versions of cosign rewrite these tags with each signature."""
        ours, theirs = both(
            self._store, partial(self._source.repository.get_manifest, tag), partial(self._target.get_manifest, tag)
        )
        if ours and ours != theirs:
            try:
                self._graph.put(ours, tag)
                self._count(ours)
            except (TagRefused, VerificationError) as error:
                self._reader.warn(f"The tag {tag} of {self._product} was not copied: {error.message}.")

    def _index(self, subject: str, manifests: Sequence[bytes]) -> None:
        if not (self._dry_run or index_referrers(self._target, subject, map(_index_entry, manifests))):
            self._reader.warn(
                f"The mirror would not update a list of referrers in {self._product}. catalogctl finds the new "
                "statements all the same; other tools do not."
            )

    def _copy_rounds(self, rounds: _Rounds) -> None:
        label, target, gather = rounds.ref.label, self._target, self._store.gather
        records = {record.seq: record.artifact.manifest for record in self._lacking(rounds)}
        records |= self._other_records(rounds, records)
        for manifest in records.values():
            self._count(manifest)
        if self._dry_run:
            return
        doors = set(range(rounds.reached + 1, rounds.top + 1)) - self._theirs.doors[label]
        if doors:
            target.put_blob(EMPTY_BLOB)

        def put_door(seq: int) -> None:
            target.put_manifest(round_marker(door_tag(label, seq)), door_tag(label, seq))

        # A record whose door is already there is seen as soon as it has its tag, which must wait for the doors above.
        hidden = doors if rounds.reached else set(records)
        gather(
            partial(target.put_manifest, manifest, record_tag(label, seq) if seq in hidden else None)
            for seq, manifest in records.items()
        )
        if not rounds.reached:
            # No reader gets past a missing first door, so the others need no order.
            gather(partial(put_door, seq) for seq in sorted(doors - {1}, reverse=True))
            doors &= {1}
        for seq in sorted(doors | (records.keys() - hidden), reverse=True):
            if seq in doors:
                put_door(seq)
            else:
                target.put_manifest(records[seq], record_tag(label, seq))
        if (records or doors) and self._reader.settle:
            self._reader.sleep(self._reader.settle)
        self._finish(rounds)

    def _other_records(self, rounds: _Rounds, known: Iterable[int]) -> dict[int, bytes]:
        """Records that lost their race, and any that a killed copy left without a tag below the mirror's head."""
        label = rounds.ref.label
        lacking = self._ours.records[label] - self._theirs.records[label] - {*known}

        def one(seq: int) -> tuple[int, bytes] | None:
            manifest = self._source.rounds(label).record_at(seq)
            try:
                if not isinstance(manifest, bytes):
                    return None
                self._graph.children(manifest)
                self._copy_signature(digest_of(manifest))
            except VerificationError:  # It is not among the head's ancestors that the mirror lacks.
                return None
            return seq, manifest

        return dict(filter(None, self._store.gather(partial(one, seq) for seq in lacking if seq < rounds.head.seq)))

    def _finish(self, rounds: _Rounds) -> None:
        mirrored, head = self._mirror_reader(), rounds.head
        seen = mirrored.find_head_again(rounds.ref.label)
        if seen.seq < head.seq:
            raise ReadsLag(f"record {head.seq} of {rounds.ref}", place=self._place)
        found = mirrored.verify_head(rounds.ref.label, seen)
        if not (found.record and mirrored.run(descends, found.record, head.pointer)):
            raise Conflict(
                f"{rounds.ref} does not read back as record {head.seq}",
                place=self._place,
                hint="Someone else writes there. Run the copy again.",
            )
        if rounds.settled and found.record.digest == head.digest and not found.hinted:
            try:
                self._target.put_manifest(head.artifact.manifest, rounds.ref.label)
            except TagRefused:
                self._reader.warn(
                    f"The mirror would not move the tag {rounds.ref}. catalogctl reads the newest record all the "
                    "same; other tools do not."
                )


def _index_entry(manifest: bytes) -> Descriptor:
    parsed = parse_manifest(manifest)
    artifact_type = parsed.artifact_type or (parsed.config.media_type if parsed.config else None)
    return Descriptor(media_type_of(parsed), digest_of(manifest), len(manifest), artifact_type, parsed.annotations)
