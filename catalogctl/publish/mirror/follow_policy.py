"""Keeps the published policy up to date in a mirror, and says which policy the labels are verified by."""

import copy
from collections.abc import Callable, Collection
from pathlib import Path

from catalogctl.fetch.policy_chain import PolicyChain
from catalogctl.fetch.policy_file import are_unchanged, load_trust
from catalogctl.fetch.rounds import Rounds
from catalogctl.model.counts_and_lists import counted
from catalogctl.model.errors import CatalogError, Forked, Unreachable
from catalogctl.model.names import POLICY_LABEL, POLICY_REPOSITORY
from catalogctl.publish.mirror.copy_products import ProductCopy, gathering_store
from catalogctl.publish.mirror.follower import MirrorFollower, WatchConfig, log
from catalogctl.publish.mirror.mark import Marking
from catalogctl.publish.mirror.policy import PolicyChainCopy, policy_in_mirror
from catalogctl.runtime.policy_poll import PolicyPoller
from catalogctl.runtime.refresh_attempt import Refresh
from catalogctl.verify.policy import Policy
from catalogctl.verify.published_policy import POLICY_REF, ChainPlace, PublishedPolicy, TrustRoot


class PolicyMirror(MirrorFollower):
    """`products` gives those that are copied. `copy_undos` returns once they have been polled, or after a moment."""

    def __init__(
        self, config: WatchConfig, products: Callable[[], Collection[str]], copy_undos: Callable[[], None]
    ) -> None:
        super().__init__(POLICY_REF, config)
        self.published: PublishedPolicy | None = None
        # Labels are verified by this. A new version takes its place once the mirror has that too.
        self.policy: Policy | None = None
        # While the mirror's chain has forked, its readers go by this.
        self.mirror_policy: Policy | None = None
        self.products, self._copy_undos = products, copy_undos
        self._files: dict[Path, bytes] = {}
        self._anchor = load_trust(config.trust, self._files)
        self._chain: PolicyPoller | None = None
        self._copied: ChainPlace | None = None

    def catch_up(self, seconds: float) -> CatalogError | None:
        """Copies what was published before this call. Returns why that has not happened within `seconds`."""
        refresh = self.read_again()
        if refresh.done.wait(seconds):
            return copy.copy(refresh.error)
        return Unreachable(f"it has not been copied within {seconds:g} s", place=str(POLICY_REF))

    def _follow(self, refresh: Refresh, *, checks_mirror: bool) -> None:
        full = self._needs_full_read(refresh)
        published = self._read(full=full)
        if published is None or self._chain is None:
            assert isinstance(self._anchor, Policy)
            self.policy, self.waiting = self._anchor, {}
            self._conclude(refresh, [POLICY_LABEL], None)
            return
        self.published = published
        self.policy = self.policy or published.policy
        mirrored = Rounds(self._config.mirror.repository(POLICY_REPOSITORY), POLICY_LABEL)
        is_new = full or published.place is not self._copied
        if is_new or (checks_mirror and mirrored.has_door(published.place.top + 1)):
            self._copy(published)
        if full:
            self._read_in_full_at = refresh.started
        self._conclude(refresh, [POLICY_LABEL], self._chain.doubt(published))

    def _read(self, *, full: bool) -> PublishedPolicy | None:
        """Returns the source's published policy, or None if the trust file itself is the policy."""
        config = self._config
        if not are_unchanged(self._files):
            files: dict[Path, bytes] = {}
            self._anchor = load_trust(config.trust, files)
            self._files, self._chain, self.published = files, None, None
        if self._chain is None:
            root = self._root()
            if root is None:
                return None
            self._chain = PolicyPoller(
                root,
                config.source,
                memory=config.memory,
                fallback=None,
                settle=config.settle,
                stale_seconds=config.stale_seconds,
            )
        try:
            return self._chain.read(self.published, full=full, cross_checks=False)
        except CatalogError as error:
            # An undo needs only the policy that was verified last.
            if self.policy is None and (remembered := self._chain.without_registry(error)):
                self.policy = remembered.policy
            raise

    def _root(self) -> TrustRoot | None:
        if isinstance(self._anchor, TrustRoot):
            return self._anchor
        chain = PolicyChain(self._config.source, self._anchor, self._config.memory)
        published = chain.remembered() or chain.read()
        return published.root if published else None

    def _copy(self, published: PublishedPolicy) -> None:
        config, before = self._config, self.policy
        assert before
        if published.policy.revocations != before.revocations:
            # `revoke` rolls every scope back first. In the other order, a scope of the mirror would fail meanwhile.
            self._copy_undos()
        reader, mirror = config.reader(published.policy), config.mirror
        marking = Marking(config.source, mirror)
        chain = PolicyChainCopy(
            reader, mirror, gathering_store(reader, mirror), published, marking=marking, dry_run=False
        )
        self._copied = None
        try:
            chain.survey()
            self._put_records_of_retired_keys(published.policy)
            records = chain.run()
        except Forked as error:
            self.mirror_policy, self.waiting = policy_in_mirror(mirror, published), {POLICY_LABEL: error}
        else:
            self._copied, self.mirror_policy, self.waiting = published.place, None, {}
            if records:
                log.info("Copied %s of %s", counted(records, "record"), POLICY_REF)
        self.policy = published.policy
        config.warn_once(reader.warnings)

    def _put_records_of_retired_keys(self, policy: Policy) -> None:
        config, products = self._config, self.products()
        last = {item for credential in policy.credentials for item in (credential.retired_at or {}).items()}
        for ref, digest in sorted(last):
            product, _, label = ref.partition(":")
            if product in products and not config.mirror.repository(product).has_manifest(digest):
                job = ProductCopy(config.reader(policy), config.mirror, product)
                job.survey.compare([label])
                job.put_records_of_retired_keys()
