"""Copies a label's rounds, so that no reader of the mirror goes back and no record that was forced there is lost."""

from collections.abc import Collection, Iterable, Mapping
from functools import partial

from catalogctl.fetch.reader import Reader
from catalogctl.fetch.rounds import MAX_EMPTY_ROUNDS, Rounds
from catalogctl.model.errors import TagRefused
from catalogctl.model.manifest import EMPTY_BLOB
from catalogctl.model.tags import claim_tag, record_tag, rejoin_tag
from catalogctl.publish.mirror.content import ContentCopy
from catalogctl.publish.mirror.survey import LabelCopy, MirrorSurvey
from catalogctl.store.store import Store
from catalogctl.verify.chain import descends

# A writer that has claimed a round in the mirror gets this long to store its record. One that died is passed over.
_WRITER_SECONDS = 1


def contested_round(reader: Reader, rounds: Rounds, ours: Mapping[int, bytes], closed: Collection[int]) -> int | None:
    """Returns a round in which a writer has stored a record of its own, of those whose doors have just been put.

    A writer claims a round before it looks for the door, so one without a claim by now can have no winner.
    """
    repository = rounds.repository
    claims = repository.gather(partial(repository.has_manifest, claim_tag(rounds.label, seq)) for seq in closed)
    claimed = [seq for seq, has_claim in zip(closed, claims, strict=True) if has_claim]
    if claimed:
        reader.sleep(_WRITER_SECONDS)
    return next((seq for seq in claimed if rounds.record_at(seq) not in (None, ours.get(seq))), None)


class RoundsCopy:
    def __init__(
        self, reader: Reader, mirror: Store, store: Store, survey: MirrorSurvey, content: ContentCopy, plan: LabelCopy
    ) -> None:
        self._reader, self._store, self._survey, self._content, self._plan = reader, store, survey, content, plan
        self._label, self._place = plan.ref.label, mirror.location
        self._source = reader.product(plan.ref.product)
        self._target = mirror.repository(plan.ref.product)
        # These are the manifests that get the tag of their round.
        self._records: dict[int, bytes] = {}

    def prepare(self, *, dry_run: bool) -> None:
        """Stores all that no reader finds yet."""
        plan, content = self._plan, self._content
        # The rounds up to the mirror's head keep what was forced there, so the source's records get other tags.
        displaced = [each for each in plan.records if plan.abandoned and each.seq <= plan.mirrored_seq]
        self._records = {each.seq: each.artifact.manifest for each in plan.records if each not in displaced}
        self._records |= self._other_records(self._records)
        self._store.gather(partial(content.keep_record, each.digest) for each in displaced)
        for manifest in self._records.values():
            content.count(manifest)
        if not dry_run:
            self._store.gather(partial(content.put, manifest, None) for manifest in self._records.values())
        self._store.gather(partial(content.send, rejoin_tag(each.digest)) for each in plan.abandoned)

    def publish(self) -> None:
        """Shows the new head to readers. Raises Forked if someone has moved the label in the mirror meanwhile."""
        plan, records = self._plan, self._records
        doors = set(range(plan.reached + 1, plan.top + 1)) - self._survey.mirror_tags.doors[self._label]
        if doors or records:
            with self._target.batch(exclusive=True):
                if doors:
                    self._target.put_blob(EMPTY_BLOB)
                self._put_rounds(doors)
        self._read_back()

    def _put_rounds(self, doors: set[int]) -> None:
        plan, records, gather = self._plan, dict(self._records), self._store.gather
        put_door = partial(self._content.put_door, self._label)
        if plan.top - plan.reached > MAX_EMPTY_ROUNDS // 2:
            # Readers give up on too many empty rounds. None gets past a missing door, so that one comes last here.
            gap = plan.reached + 2
            self._put_rounds_above(gap, doors)
            doors, records = doors & {gap}, {seq: each for seq, each in records.items() if seq <= gap}
        gather(partial(put_door, seq) for seq in sorted(doors, reverse=True))
        self._refuse_contested(range(plan.mirrored_seq + 1, plan.top + 1) if self._records else ())
        # A reader takes the highest record, so the head goes first.
        if head := records.pop(plan.head.seq, None):
            self._put_record(plan.head.seq, head)
        gather(partial(self._put_record, *item) for item in records.items())

    def _put_rounds_above(self, gap: int, doors: set[int]) -> None:
        """Puts the rounds that the missing door `gap` hides, and then closes the round that a forced move would take.

        They go in halves from the top, each after a look for a forced move, so that none lands on one. Afterwards a
        writer gets the round `gap`, finds a door above it, and so builds on the copied head.
        """
        gather, put_door = self._store.gather, partial(self._content.put_door, self._label)
        next_round, rounds = gap - 1, range(self._plan.top, gap, -1)
        while rounds:
            self._refuse_contested([next_round])
            half = (len(rounds) + 1) // 2
            upper, rounds = rounds[:half], rounds[half:]
            gather(partial(self._put_record, seq, self._records[seq]) for seq in upper if seq in self._records)
            gather(partial(put_door, seq) for seq in upper if seq in doors)
        put_door(next_round)
        self._refuse_contested([next_round])

    def _refuse_contested(self, rounds: Collection[int]) -> None:
        if seq := contested_round(self._reader, Rounds(self._target, self._label), self._records, rounds):
            raise self._survey.forked(self._label, f"has forked from the source by record {seq}")

    def _put_record(self, seq: int, manifest: bytes) -> None:
        self._content.put(manifest, record_tag(self._label, seq))

    def _other_records(self, known: Iterable[int]) -> dict[int, bytes]:
        """Returns records that lost their race, and any that a killed copy left untagged below the mirror's head."""
        label, survey = self._label, self._survey
        lacking = survey.source_tags.records[label] - survey.mirror_tags.records[label] - {*known}
        prepare = partial(self._content.prepare_record, self._source.rounds(label))
        below = (seq for seq in lacking if seq < self._plan.head.seq)
        return dict(filter(None, self._store.gather(partial(prepare, seq) for seq in below)))

    def _read_back(self) -> None:
        """Checks that the mirror now gives the copied head, and then moves the label's own tag."""
        plan, mirrored, head = self._plan, self._survey.mirror_reader(), self._plan.head
        look, what = partial(mirrored.find_head_again, self._label), f"record {head.seq} of {plan.ref}"
        seen = self._content.lag.read_after_write(look, lambda found: found.seq >= head.seq, f"{what} in {self._place}")
        found = mirrored.verify_head(self._label, seen)
        if not (found.record and mirrored.run(descends, found.record, head.pointer)):
            raise self._survey.forked(self._label, f"does not read back as record {head.seq}")
        if plan.settled and found.record.digest == head.digest and not found.hinted:
            try:
                self._target.put_manifest(head.artifact.manifest, self._label)
            except TagRefused:
                self._reader.warn(
                    f"The mirror would not move the tag {plan.ref}. catalogctl reads the newest record all the "
                    "same; other tools do not."
                )
