"""Reads the policy's chain for a worker: from the registry, with the cross-checks that labels have, or from disk."""

import logging
from contextlib import suppress

from catalogctl.fetch.policy_chain import PolicyChain, rewound
from catalogctl.fetch.product_reader import Head, ProductReader
from catalogctl.fetch.seen_records import SeenRecords
from catalogctl.model.errors import CatalogError, Stale, Unreachable, VerificationError
from catalogctl.model.names import POLICY_LABEL, POLICY_REPOSITORY
from catalogctl.runtime.poll import Poller
from catalogctl.store.lag import LagWatch
from catalogctl.store.store import Store
from catalogctl.verify.published_policy import POLICY_REF, PublishedPolicy, TrustRoot

log = logging.getLogger("catalogctl")


class PolicyPoller:
    def __init__(
        self,
        root: TrustRoot,
        store: Store,
        *,
        memory: SeenRecords | None,
        fallback: Store | None,
        settle: float,
        stale_seconds: float,
    ) -> None:
        self.root = root
        self._store, self._memory, self._fallback = store, memory, fallback
        self._settle, self._stale_seconds = settle, stale_seconds
        # The runs of `forget` that need no more action. It is None until the state folder could be read.
        self._handled_forgets = self._forgets()
        self._chain = self._new_chain(self._handled_forgets)
        self.poller = Poller(POLICY_REF, stale_seconds)
        self._has_read = False

    def read_after_forget(self) -> PublishedPolicy | None:
        """Returns the policy as a restarted worker would read it, once for each `forget catalog-policy`; else None.

        This is the only way to an earlier policy. A caller tries it before each `read`.
        """
        forgets, handled = self._forgets(), self._handled_forgets
        if forgets is None or (handled is not None and forgets <= handled):
            return None
        forgets |= handled or frozenset()
        chain, published = self._new_chain(forgets), None
        # Marks in a folder that could not be read at the start may be of any age.
        if handled is not None:
            try:
                published = chain.read()
            except VerificationError as error:
                # Trying again at each poll would keep new revocations from the policy at hand.
                log.error("The policy stays in spite of `forget`. Mend this, and run `forget` again: %s", error)
        if self._handled_forgets is not handled:
            # This read hung, and a later one has done the work.
            return None
        self._handled_forgets, self._chain = forgets, chain
        if published:
            log.warning("The policy was forgotten, and has been read again from the trust root")
            self.poller, self._has_read = Poller(POLICY_REF, self._stale_seconds), True
        return published

    def read(self, known: PublishedPolicy | None, *, full: bool, cross_checks: bool) -> PublishedPolicy:
        """Returns the policy in force. A poll takes one request as a rule, and `cross_checks` makes all of those."""
        if known is None or not self._has_read:
            first = self._chain.read()
            assert first
            # The copy shipped with the code may have records that the registry lacks, which `recheck` reports.
            if known is None or first.place.covers(known.place):
                self._has_read = True
                return first
        elif not full:
            polled = self._chain.poll(known)
            if polled.place is not known.place:
                self.poller.note_door_opened(POLICY_LABEL)
                return polled
            product = ProductReader(POLICY_REPOSITORY, self._store.repository(POLICY_REPOSITORY), known.policy)
            every = cross_checks or self._is_hiding(known)
            if self.poller.finds_nothing_hidden(product, _heads(known), every=every):
                return polled
        return self._chain.recheck(known)

    def doubt(self, published: PublishedPolicy) -> CatalogError | None:
        """Returns an error if the registry's answers do not prove that this is the newest policy."""
        if published.place.rewound_from:
            return rewound(published.place.rewound_from)
        hint = "A revocation could be missed. Read the registry itself, or stop caching tags and 404s."
        if self._is_hiding(published):
            cause = f"the tag {POLICY_LABEL} has a record that the registry does not show in its round"
            return Stale(cause, place=str(POLICY_REF), hint=hint)
        doubt = self.poller.doubt(self._store.repository(POLICY_REPOSITORY), _heads(published))
        return Stale(doubt.message, place=doubt.place, hint=hint) if doubt else None

    def without_registry(self, cause: CatalogError) -> PublishedPolicy | None:
        """Returns the remembered policy or, if the registry is out of reach and it is newer, the fallback's."""
        copies = [self._chain.remembered(), self._shipped() if isinstance(cause, Unreachable) else None]
        return max(filter(None, copies), key=lambda each: each.place.last.seq, default=None)

    def _forgets(self) -> frozenset[str] | None:
        with suppress(Unreachable):
            return self._memory.policy_forgets() if self._memory else frozenset()
        return None

    def _new_chain(self, handled_forgets: frozenset[str] | None) -> PolicyChain:
        return PolicyChain(
            self._store,
            self.root,
            self._memory,
            LagWatch(self._settle),
            warn=log.warning,
            goes_on_if_rewound=True,
            is_forgotten=lambda: handled_forgets is not None and not handled_forgets.issuperset(self._forgets() or ()),
        )

    def _shipped(self) -> PublishedPolicy | None:
        if self._fallback is None:
            return None
        try:
            shipped = PolicyChain(self._fallback, self.root).read()
        except CatalogError as error:
            log.error("The copy shipped with the code cannot stand in for %s: %s", POLICY_REF, error)
            return None
        seen = self._memory.recall(POLICY_REPOSITORY, POLICY_LABEL) if self._memory else None
        return None if shipped and seen and seen.digest not in shipped.place.known else shipped

    def _is_hiding(self, published: PublishedPolicy) -> bool:
        return self.poller.hidden_round(POLICY_LABEL) > published.place.top


def _heads(published: PublishedPolicy) -> dict[str, Head]:
    return {POLICY_LABEL: Head(published.place.last, published.place.top, settled=True)}
