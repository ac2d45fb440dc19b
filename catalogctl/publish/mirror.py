"""Copies products to a mirror: content first, then each label's rounds, newest first, so that no reader goes back."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

from catalogctl.fetch.history import walk
from catalogctl.fetch.product_reader import Head, ProductReader, ReadSettings
from catalogctl.fetch.reader import Reader
from catalogctl.model.digests import digest_of
from catalogctl.model.errors import (
    RESTORE_HINT,
    Conflict,
    Malformed,
    TagRefused,
    Tampered,
    UsageError,
    VerificationError,
)
from catalogctl.model.limits import MAX_BUNDLE_BYTES, MIB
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
    round_marker,
)
from catalogctl.model.value import Value, replace
from catalogctl.publish.tag_inventory import TagInventory
from catalogctl.store.artifact_io import read_blob
from catalogctl.store.content_checks import media_type_of
from catalogctl.store.lag import LagWatch
from catalogctl.store.referrers import index_referrers, list_referrers
from catalogctl.store.store import Store
from catalogctl.util.concurrency import Memo, both
from catalogctl.verify.chain import descends

_MAX_INDEX_DEPTH = 4


class CopiedLabel(Value):
    ref: LabelRef
    seq: int
    digest: str
    # This is how many records the mirror lacked.
    records: int


class Copied(Value):
    product: str
    labels: Sequence[CopiedLabel]
    # This counts the bundles, members, statements and records that the mirror lacked.
    artifacts: int
    # This says whether the source has nothing of this product.
    empty: bool


def copy(reader: Reader, mirror: Store, products: Iterable[str], *, dry_run: bool = False) -> list[Copied]:
    """Copies the products. Every head is verified, and compared with the mirror's, before anything is written."""
    if mirror.location == reader.store.location:
        raise UsageError("--to names the registry that is being copied", hint="Name another registry or directory.")
    # A directory runs its calls in turn, so a registry's `gather` is preferred.
    store = mirror if Path(reader.store.location).is_absolute() else reader.store
    jobs = [_ProductCopy(reader, mirror, product, store, dry_run) for product in products]
    store.gather(job.survey for job in jobs)
    return store.gather(job.run for job in jobs)


class _LabelCopy(Value):
    """What the mirror lacks of one label."""

    ref: LabelRef
    head: Record
    settled: bool
    # This is the last door to copy. A record that is not settled gets one above it, so that it stays unsettled.
    top: int
    # The mirror has every door up to this one.
    reached: int
    # Of the head and its ancestors down to the mirror's head, these are the records that the mirror lacks.
    records: Sequence[Record]


class _ProductCopy:
    def __init__(self, reader: Reader, mirror: Store, product: str, store: Store, dry_run: bool) -> None:
        self._reader = reader
        self._product = product
        self._dry_run = dry_run
        self._place = mirror.location
        self._store = store
        self._source = reader.product(product)
        self._target = mirror.repository(product)
        self._target_lag = LagWatch(reader.settle, reader.sleep)
        self._mirror_tags = self._source_tags = TagInventory()
        self._labels: list[_LabelCopy] = []
        # This has the tags and blobs that have been sent, so that each goes once.
        self._sent: Memo[bool] = Memo()
        self._counted: set[str] = set()

    def survey(self) -> None:
        """Finds what the mirror lacks, and raises if it is ahead of the source or has forked from it.

        The mirror's tags are listed first, so that no race makes it seem ahead. The source's are listed last, so that
        they include all that the heads name.
        """
        reader, listed = self._reader, self._reader.policy.labels
        self._mirror_tags = TagInventory(self._target.tags())
        heads = self._store.gather(partial(reader.head, self._product, label) for label in listed)
        # `owners` is read after the labels, so that it has every edit that they name.
        listed, heads = [*listed, OWNERS], [*heads, reader.head(self._product, OWNERS)]
        self._source_tags = TagInventory(self._source.repository.tags())
        calls = [partial(self._compare, label, head) for label, head in zip(listed, heads, strict=True)]
        unlisted = sorted({*self._source_tags.records, *self._mirror_tags.records} - {*listed})
        found = self._store.gather([*calls, *(partial(self._compare_unlisted, label) for label in unlisted)])
        self._labels = [plan for plan in found if plan]
        if foreign := self._source_tags.foreign:
            more = " and more" if len(foreign) > 5 else ""
            reader.warn(
                f"Tags of {self._product} that are not catalogctl's were left out: {', '.join(foreign[:5])}{more}."
            )

    def run(self) -> Copied:
        with self._target.batch():
            self._copy_content()
            # A label that names an operator's bundle fails until the mirror has the edit.
            owners = [plan for plan in self._labels if plan.ref.label == OWNERS]
            for group in (owners, [plan for plan in self._labels if plan.ref.label != OWNERS]):
                self._store.gather(partial(self._copy_rounds, plan) for plan in group)
        labels = [CopiedLabel(each.ref, each.head.seq, each.head.digest, len(each.records)) for each in self._labels]
        return Copied(self._product, labels, len(self._counted), empty=not (self._source_tags.all or labels))

    def _compare_unlisted(self, label: str) -> _LabelCopy | None:
        # This reader has no memory, so that a label which the policy does not list leaves no trace in it.
        settings = ReadSettings(lag=self._reader.lag)
        source = ProductReader(self._product, self._source.repository, self._reader.policy, settings)
        try:
            return self._compare(label, source.verify_head(label, source.find_head_again(label)))
        except VerificationError as error:
            ref = LabelRef(self._product, label)
            self._reader.warn(f"{ref} was not copied: the policy does not list it, and {error.message}.")
            return None

    def _mirror_reader(self) -> ProductReader:
        return ProductReader(self._product, self._target, self._reader.policy)

    def _compare(self, label: str, head: Head) -> _LabelCopy | None:
        ref, record, mirrored = LabelRef(self._product, label), head.record, self._mirror_reader()
        top = max(head.top, record.seq + 1 if record and not head.settled else 0)
        records, doors = self._mirror_tags.records[label], self._mirror_tags.doors[label]
        found = mirrored.find_head_again(label)
        if max([found.top, *doors]) > top or max([found.seq, *records]) > (record.seq if record else 0):
            raise self._refusal(ref, "is ahead of the source")
        if record is None:
            return None
        history = [record]
        if record.seq > found.seq:
            history = []
            for ancestor in walk(self._source, record):
                if ancestor.seq >= found.seq:
                    history.append(ancestor)
                if ancestor.seq <= found.seq:
                    break
        ours = {each.seq: each.artifact.manifest for each in history}
        # The source must descend from the mirror's head if that was settled. If not, it may have lost a race since.
        if found.seq and found.settled and found.tip.digest != digest_of(ours.get(found.seq, b"")):
            raise self._refusal(ref, f"has forked from the source by record {found.seq}")

        def check(seq: int) -> None:
            if mirrored.rounds(label).record_at(seq) != (ours.get(seq) or self._source.rounds(label).record_at(seq)):
                raise self._refusal(ref, f"has forked from the source by record {seq}")

        first_unchecked = found.seq + 1 if found.settled else found.seq
        self._store.gather(partial(check, seq) for seq in sorted(records) if seq >= first_unchecked)
        reached = 0
        while reached + 1 in doors or (reached < found.top and mirrored.rounds(label).has_door(reached + 1)):
            reached += 1
        lacking = [each for each in history if each.seq not in records]
        return _LabelCopy(ref, record, head.settled, top, reached, lacking)

    def _refusal(self, ref: LabelRef, cause: str) -> Conflict:
        return Conflict(
            f"{ref} {cause}",
            place=self._place,
            hint=f"Nothing was copied. Compare `catalogctl log {ref}` on both, or copy to an empty place.",
        )

    def _send(self, tag: str, reference: str | None = None, digest: str | None = None) -> bool:
        """Copies an artifact to a tag that the mirror lacks. Returns False if the source lacks the artifact."""

        def send() -> bool:
            manifest = self._source.downloads.find_manifest(reference or tag)
            if manifest is None:
                return False
            self._copy(checked(manifest, digest) if digest else manifest, tag)
            self._count(manifest)
            return True

        return tag in self._mirror_tags.all or self._sent.get(tag, send)

    def _copy(self, manifest: bytes, tag: str | None, depth: int = 0) -> None:
        self._copy_children(manifest, depth)
        if not self._dry_run:
            self._put(manifest, tag)

    def _put(self, manifest: bytes, tag: str | None) -> None:
        self._target_lag.write(partial(self._target.put_manifest, manifest, tag))

    def _copy_children(self, manifest: bytes, depth: int = 0) -> None:
        """Copies the blobs and manifests that a manifest names, and checks every byte."""
        parsed = parse_manifest(manifest)
        blobs = [blob for blob in (parsed.config, *parsed.layers) if blob]
        if depth > _MAX_INDEX_DEPTH or not all(0 <= blob.size <= MAX_BUNDLE_BYTES for blob in blobs):
            raise Malformed(
                f"{digest_of(manifest)} is past the limit of {MAX_BUNDLE_BYTES // MIB} MiB a blob, "
                f"or of indexes {_MAX_INDEX_DEPTH} deep"
            )
        if not self._dry_run:
            gather, children = self._store.gather, parsed.manifests or ()
            gather(partial(self._sent.get, (b.digest, b.size), partial(self._copy_blob, b)) for b in blobs)
            gather(partial(self._copy_untagged, child.digest, "the manifest", depth + 1) for child in children)

    def _copy_untagged(self, digest: str, what: str, depth: int = 0) -> None:
        if not self._target.has_manifest(digest):
            self._copy(self._source.manifest(digest, what), None, depth)

    def _copy_blob(self, blob: Descriptor) -> bool:
        self._target.put_blob(read_blob(self._source.repository, blob))
        return True

    def _count(self, manifest: bytes) -> None:
        self._counted.add(digest_of(manifest))
        self._reader.advance("artifacts")

    def _copy_content(self) -> None:
        """Copies all but the rounds. A list of tags can be stale, so what the records name is copied too."""
        tags, gather = self._source_tags, self._store.gather
        records = [record for plan in self._labels for record in plan.records]
        changes = {change for record in records for change in record.changes.values()}
        content = tags.content | {content_tag("bundle", d): d for c in changes for d in (c.bundle, c.base) if d}
        bundles = {tag: digest for tag, digest in content.items() if tag.startswith(content_tag("bundle", ""))}
        statements = {digest for change in changes for digest in change.evidence}
        new = [record.digest for record in records]
        # An `after` gate rests on an earlier record, which its own label's copy may not include yet.
        earlier = sorted({change.after for change in changes if change.after} - set(new))
        calls: list[Callable[[], object]] = [
            *(partial(self._send, tag, digest=digest) for tag, digest in content.items() if tag not in bundles),
            *(partial(self._copy_attached, s) for s in sorted({*content.values(), *tags.evidence, *tags.listed})),
            *(partial(self._copy_legacy, tag) for tag in tags.legacy),
            *(partial(self._send, tag) for tag in tags.progress),
            *(partial(self._copy_evidence, digest) for digest in sorted(statements)),
            *(partial(self._copy_signature, digest) for digest in new + earlier),
            *(partial(self._copy_children, record.artifact.manifest) for record in records),
            *(partial(self._copy_untagged, digest, "the record") for digest in earlier),
        ]
        gather(calls)
        # As in a push, a bundle's own tag says that its members and signatures are there.
        sent = gather(partial(self._send, tag, digest) for tag, digest in bundles.items())
        for digest, done in zip(bundles.values(), sent, strict=True):
            if not done:
                self._report_missing(digest)

    def _report_missing(self, digest: str) -> None:
        """Raises if a label now needs what the source lacks. If only its history does, it warns."""
        for plan in self._labels:
            for scope, entry in plan.head.state.entries.items():
                setters = (self._source.record(name) for name in (entry.changed_in, entry.set_by) if name)
                evidence = (named for record in setters for named in record.changes[scope].evidence)
                if entry.bundle and (digest == entry.bundle or digest in evidence):
                    place = str(replace(plan.ref, scope=scope))
                    raise Tampered(f"the source lacks {digest}, which it needs", place=place, hint=RESTORE_HINT)
        self._reader.warn(f"The history of {self._product} names {digest}, which the source no longer has.")

    def _copy_evidence(self, digest: str) -> None:
        manifest = self._source.downloads.find_manifest(digest)
        if manifest is None:
            self._report_missing(digest)
        elif subject := parse_manifest(manifest).subject:
            self._send(evidence_tag(subject.digest, digest), digest)

    def _copy_signature(self, record: str) -> None:
        tag = record_signature_tag(record)
        if self._send(tag) and (manifest := self._source.downloads.find_manifest(tag)):
            self._index(record, [manifest])

    def _copy_attached(self, subject: str) -> None:
        """Copies a subject's referrers, each to a tag of its own, so that garbage collection loses none."""
        listed, indexed = both(
            self._store,
            partial(self._source.downloads.referrers, subject),
            partial(list_referrers, self._target, subject),
        )
        references = {evidence_tag(subject, entry.digest): entry.digest for entry in listed}
        references |= {tag: references.get(tag, tag) for tag in self._source_tags.evidence.get(subject, ())}
        done = {evidence_tag(subject, entry.digest) for entry in indexed}

        def one(tag: str, reference: str) -> bytes | None:
            try:
                manifest = self._source.downloads.find_manifest(reference)
                if manifest and evidence_tag(subject, digest_of(manifest)) != tag:
                    raise Tampered(f"the tag {tag} names another artifact", place=self._product, hint=RESTORE_HINT)
                return manifest if manifest and self._send(tag, reference) and tag not in done else None
            except VerificationError as error:
                if tag in self._source_tags.all:
                    raise
                # Anyone who can write can attach anything. What a record names is also copied strictly.
                self._reader.warn(f"A referrer of {self._product}@{subject} was not copied: {error.message}.")
                return None

        wanted = ((tag, name) for tag, name in references.items() if not (tag in done and tag in self._mirror_tags.all))
        self._index(subject, list(filter(None, self._store.gather(partial(one, *item) for item in wanted))))

    def _copy_legacy(self, tag: str) -> None:
        """Copies a tag of cosign 2 if it differs, since each new signature rewrites it."""
        ours, theirs = both(
            self._store, partial(self._source.repository.get_manifest, tag), partial(self._target.get_manifest, tag)
        )
        if ours and ours != theirs:
            try:
                self._copy(ours, tag)
                self._count(ours)
            except (TagRefused, VerificationError) as error:
                self._reader.warn(f"The tag {tag} of {self._product} was not copied: {error.message}.")

    def _index(self, subject: str, manifests: Sequence[bytes]) -> None:
        if not (self._dry_run or index_referrers(self._target, subject, map(_index_entry, manifests))):
            self._reader.warn(
                f"The mirror would not update a list of referrers in {self._product}. catalogctl finds the new "
                "statements all the same; other tools do not."
            )

    def _copy_rounds(self, plan: _LabelCopy) -> None:
        label, target, gather = plan.ref.label, self._target, self._store.gather
        records = {record.seq: record.artifact.manifest for record in plan.records}
        records |= self._other_records(plan, records)
        for manifest in records.values():
            self._count(manifest)
        if self._dry_run:
            return
        doors = set(range(plan.reached + 1, plan.top + 1)) - self._mirror_tags.doors[label]
        if doors:
            target.put_blob(EMPTY_BLOB)

        def put_door(seq: int) -> None:
            self._put(round_marker(door_tag(label, seq)), door_tag(label, seq))

        # A record whose door is already there is seen as soon as it has its tag, which must wait for the doors above.
        hidden = doors if plan.reached else set(records)
        gather(
            partial(self._put, manifest, record_tag(label, seq) if seq in hidden else None)
            for seq, manifest in records.items()
        )
        if not plan.reached:
            # No reader gets past a missing first door, so the others need no order.
            gather(partial(put_door, seq) for seq in sorted(doors - {1}, reverse=True))
            doors &= {1}
        for seq in sorted(doors | (records.keys() - hidden), reverse=True):
            if seq in doors:
                put_door(seq)
            else:
                self._put(records[seq], record_tag(label, seq))
        self._read_back(plan)

    def _other_records(self, plan: _LabelCopy, known: Iterable[int]) -> dict[int, bytes]:
        """Returns records that lost their race, and any that a killed copy left untagged below the mirror's head."""
        label = plan.ref.label
        lacking = self._source_tags.records[label] - self._mirror_tags.records[label] - {*known}

        def one(seq: int) -> tuple[int, bytes] | None:
            manifest = self._source.rounds(label).record_at(seq)
            try:
                if not isinstance(manifest, bytes):
                    return None
                self._copy_children(manifest)
                self._copy_signature(digest_of(manifest))
            except VerificationError:  # It is not among the head's ancestors that the mirror lacks.
                return None
            return seq, manifest

        return dict(filter(None, self._store.gather(partial(one, seq) for seq in lacking if seq < plan.head.seq)))

    def _read_back(self, plan: _LabelCopy) -> None:
        """Checks that the mirror now gives the copied head, and then moves the label's own tag."""
        mirrored, head = self._mirror_reader(), plan.head
        look, what = partial(mirrored.find_head_again, plan.ref.label), f"record {head.seq} of {plan.ref}"
        seen = self._target_lag.read_after_write(look, lambda found: found.seq >= head.seq, f"{what} in {self._place}")
        found = mirrored.verify_head(plan.ref.label, seen)
        if not (found.record and mirrored.run(descends, found.record, head.pointer)):
            raise Conflict(
                f"{plan.ref} does not read back as record {head.seq}",
                place=self._place,
                hint="Someone else writes there. Run the copy again.",
            )
        if plan.settled and found.record.digest == head.digest and not found.hinted:
            try:
                self._target.put_manifest(head.artifact.manifest, plan.ref.label)
            except TagRefused:
                self._reader.warn(
                    f"The mirror would not move the tag {plan.ref}. catalogctl reads the newest record all the "
                    "same; other tools do not."
                )


def _index_entry(manifest: bytes) -> Descriptor:
    parsed = parse_manifest(manifest)
    artifact_type = parsed.artifact_type or (parsed.config.media_type if parsed.config else None)
    return Descriptor(media_type_of(parsed), digest_of(manifest), len(manifest), artifact_type, parsed.annotations)
