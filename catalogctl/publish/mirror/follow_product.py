"""Keeps one product's labels up to date in a mirror. It lists no tags, so a move costs the same in any registry."""

import math
import random
from collections.abc import Collection
from contextlib import suppress

from catalogctl.fetch.product_reader import Head, ProductReader
from catalogctl.fetch.reader import Reader
from catalogctl.fetch.rounds import Rounds
from catalogctl.model.counts_and_lists import counted
from catalogctl.model.errors import CatalogError, DeniedOrMissing, Unreachable, VerificationError
from catalogctl.model.names import OWNERS, PRODUCTION
from catalogctl.model.refs import LabelRef
from catalogctl.publish.mirror.copy_products import ProductCopy
from catalogctl.publish.mirror.follow_policy import PolicyMirror
from catalogctl.publish.mirror.follower import MirrorFollower, WatchConfig, log
from catalogctl.publish.mirror.mark import Marking
from catalogctl.publish.mirror.survey import LabelCopy
from catalogctl.runtime.poll import resting_labels
from catalogctl.runtime.refresh_attempt import Refresh
from catalogctl.runtime.refresher import FULL_READ_SECONDS
from catalogctl.store.content_checks import MissingContent

# A promotion waits this long for the policy that was published before it, and one that an undo follows only briefly.
# No undo of the same product is seen meanwhile.
_POLICY_SECONDS = 2
_POLICY_SECONDS_FOR_UNDO = 0.5


class ProductMirror(MirrorFollower):
    def __init__(self, product: str, config: WatchConfig, policies: PolicyMirror) -> None:
        super().__init__(LabelRef(product, PRODUCTION), config)
        self.is_copying = False
        # When the rest of the product is next surveyed, by the monotonic clock.
        self.survey_at = math.inf
        self._policies = policies
        # These are the source's heads that the mirror has.
        self._heads: dict[str, Head] = {}

    @property
    def labels(self) -> list[str]:
        policy = self._policies.policy
        return [*policy.labels, OWNERS] if policy else [PRODUCTION]

    def _follow(self, refresh: Refresh, *, checks_mirror: bool) -> None:
        config, policy, name, labels = self._config, self._policies.policy, self.ref.product, self.labels
        if policy is None:
            raise Unreachable("the policy has not been read yet", place=name)
        reader, full = config.reader(policy), self._needs_full_read(refresh)
        source = reader.product(name)
        known = {} if full else {label: head for label, head in self._heads.items() if label in labels}
        tops = {label: head.top for label, head in known.items()}
        resting = resting_labels(tops, self._turn, len(self._policies.products()), config.interval)
        polled = self._poll(source, known, resting)
        due = [label for label in labels if label not in polled or polled[label] is not known[label]]
        if due:
            # The move may rely on the first move of another label.
            due, resting = [label for label in labels if label in due or label in resting], set()
        if checks_mirror and not due:
            due = [label for label, head in polled.items() if self._has_moved_in_mirror(label, head)]
        if not polled and self._is_unpushed(source):
            self._conclude(refresh, labels, None)
            return
        if due:
            self._copy(reader, due)
        if not polled:
            self._poller.note_full_read(source)
            # The products take their next full reads at different times.
            self._read_in_full_at = refresh.started - random.uniform(0, FULL_READ_SECONDS / 2)
        if self.survey_at == math.inf:
            self.survey_at = refresh.started
        asked = [label for label in labels if label not in resting]
        self._conclude(refresh, asked, self._poller.doubt(source.repository, self._heads))

    def _poll(self, source: ProductReader, known: dict[str, Head], resting: Collection[str]) -> dict[str, Head]:
        """Returns the newest heads, or none if the labels must be read in full. That read finds which one fails."""
        with suppress(VerificationError):
            if known and (polled := self._poller.poll(source, known, (), resting)):
                # A label that rests was not asked about, so a copy must read it.
                for label in polled.keys() - set(resting):
                    source.set_head(label, polled[label])
                return polled
        return {}

    def _has_moved_in_mirror(self, label: str, head: Head) -> bool:
        return not Rounds(self._config.mirror.repository(self.ref.product), label).nothing_after(head.seq, head.top)

    def _is_unpushed(self, source: ProductReader) -> bool:
        """Docker Hub and Quay deny a product that the policy names and that nobody has pushed yet."""
        memory = self._config.memory
        if any(head.record for head in self._heads.values()) or (memory and memory.labels(source.name)):
            return False
        try:
            source.repository.has_manifest(PRODUCTION)
        except DeniedOrMissing as error:
            self._config.warn_once([f"{source.name} is taken for new, and is not copied yet: {error.message}."])
            return True
        return False

    def _copy(self, reader: Reader, due: Collection[str]) -> None:
        """Copies the undos among these labels, and then the rest."""
        self.is_copying = True
        try:
            job = self._compared(reader)
            plans = [plan for plan in job.survey.labels if plan.ref.label in due]
            first = [plan for plan in plans if plan.has_undo or plan.only_undoes]
            if not all(plan.only_undoes for plan in first):
                self._policies.catch_up(_POLICY_SECONDS_FOR_UNDO)
                first += [plan for plan in plans if plan.ref.label == OWNERS and plan not in first]
            rest = [plan.ref.label for plan in plans if plan not in first]
            waiting = self._run_job(job, first)
            if rest:
                waiting |= self._copy_promotions(reader, rest)
            self.waiting = waiting
            heads = reader.product(self.ref.product).passing_heads(due)
            self._heads = {label: head for label, head in (self._heads | heads).items() if label not in waiting}
        except MissingContent:
            # The mirror has lost a blob that this client remembers uploading.
            self._config.mirror = self._config.reopen(self._config.mirror)
            raise
        finally:
            self.is_copying = False
            self._config.warn_once(reader.warnings)

    def _copy_promotions(self, reader: Reader, labels: Collection[str]) -> dict[str, CatalogError]:
        """A promotion is judged by all that was published before it, such as the removal of the key that signed it."""
        if error := self._policies.catch_up(_POLICY_SECONDS):
            cause = Unreachable(f"a promotion waits for the policy: {error.message}", place=error.place)
            return dict.fromkeys(labels, cause)
        assert self._policies.policy
        job = self._compared(reader.under(self._policies.policy))
        # An edit of `owners` may have come between the polls of two labels.
        return self._run_job(job, [plan for plan in job.survey.labels if plan.ref.label in (*labels, OWNERS)])

    def _compared(self, reader: Reader) -> ProductCopy:
        """Compares every label, since what was forced in one can hold back another."""
        config, name = self._config, self.ref.product
        job = ProductCopy(reader, config.mirror, name, marking=Marking(config.source, config.mirror))
        job.survey.compare([*reader.policy.labels, OWNERS])
        return job

    def _run_job(self, job: ProductCopy, plans: list[LabelCopy]) -> dict[str, CatalogError]:
        job.survey.labels = plans
        copied = job.run(self._policies.mirror_policy)
        for label in (label for label in copied.labels if label.records):
            log.info("Copied %s of %s, up to record %d", counted(label.records, "record"), label.ref, label.seq)
            self.survey_at = 0
        return copied.waiting
