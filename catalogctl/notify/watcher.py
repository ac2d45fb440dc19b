"""Polls the policy and every label, and hands what is new to the delivery."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from functools import partial

from catalogctl.audit.past_policies import PastPolicies
from catalogctl.fetch.policy_chain import PolicyChain
from catalogctl.fetch.reader import Reader
from catalogctl.model.errors import CatalogError, DeniedOrMissing, VerificationError
from catalogctl.model.refs import LabelRef
from catalogctl.model.times import utc_now
from catalogctl.notify.delivery import EventDelivery
from catalogctl.notify.label_events import label_news
from catalogctl.notify.policy_events import policy_news, unverified_policy_news
from catalogctl.notify.positions import LabelNews, LabelPosition
from catalogctl.runtime.poll import resting_labels
from catalogctl.session.session import Session
from catalogctl.verify.published_policy import POLICY_REF

# A missing door does not show a history that was rewound, so every label is verified again this often, in polls.
FULL_READ_EVERY = 10
_POLICY = str(POLICY_REF)


class LabelWatcher:
    def __init__(
        self, session: Session, delivery: EventDelivery, interval: float, clock: Callable[[], datetime] = utc_now
    ) -> None:
        self._session, self._delivery, self._interval, self._clock = session, delivery, interval, clock
        self._state = delivery.state
        self._polls = 0
        # For each label that has nothing left to send, this is its last round.
        self._quiet: dict[str, int] = {}
        self._policy_seen: object = None
        self.warnings: list[str] = []

    def poll(self) -> list[CatalogError]:
        """Sends all that is new, and returns what is wrong now. It raises only if the position cannot be saved."""
        if self._polls % FULL_READ_EVERY == 0:
            self._quiet.clear()
        self._polls += 1
        problems: list[CatalogError] = []
        news: dict[str, LabelNews] = {}
        try:
            self._read(news)
        except CatalogError as error:
            problems.append(error)
        done, undelivered = self._delivery.deliver({ref: each.steps for ref, each in news.items()})
        for ref, each in news.items():
            self._quiet.pop(ref, None)
            if ref in done and each.quiet_round is not None:
                self._quiet[ref] = each.quiet_round
            problems += each.problems
        return undelivered + problems

    def _read(self, news: dict[str, LabelNews]) -> None:
        """Fills `news`, the policy's first, so that a failure loses nothing that was read before it."""
        session, now = self._open_session(), self._clock()
        position = self._state.positions.setdefault(_POLICY, LabelPosition(since=self._state.starting))
        domain = session.trust.domain
        try:
            published = session.published_policy
        except VerificationError as error:
            news[_POLICY] = unverified_policy_news(domain, error, position, now)
            return
        news[_POLICY] = policy_news(published, position, now)
        policy_seen = (session.policy.digest, published and published.place.known)
        if policy_seen != self._policy_seen:
            self._policy_seen = policy_seen
            self._quiet.clear()

        reader, policies = session.reader, PastPolicies(published.place.events if published else ())
        reader.clock, reader.published_products = self._clock, sorted(policies.products)
        labels = policies.labels(reader.policy)
        products = session.products(self._state.products)
        self._start_positions([LabelRef(product, label) for product in products for label in labels])
        refs = list(self._due_labels(products, labels))
        found = reader.store.gather(partial(self._read_label, reader, policies, ref) for ref in refs)
        # A move that fails may rely on a version of the policy that came while the labels were being read.
        is_outdated = False
        if published and session.policy_chain and any(each.problems and each.steps for each in found):
            is_outdated = session.policy_chain.poll(published).place.known != published.place.known
        news |= {str(ref): each for ref, each in zip(refs, found, strict=True) if not (is_outdated and each.problems)}
        self._warn_of_unknown(session)

    def _due_labels(self, products: Sequence[str], labels: Sequence[str]) -> Iterator[LabelRef]:
        for number, product in enumerate(products):
            refs = [LabelRef(product, label) for label in labels]
            tops = {ref.label: self._quiet[str(ref)] for ref in refs if str(ref) in self._quiet}
            # Products take their turns at different polls.
            resting = resting_labels(tops, self._polls + number, len(products), self._interval)
            yield from (ref for ref in refs if ref.label not in resting)

    def _open_session(self) -> Session:
        """Returns a session that reads the policy anew, and follows it past a rewind as a worker does."""
        session = self._session.for_request(None)
        self.warnings = session.warnings
        if session.policy_chain:
            session.policy_chain = PolicyChain(
                session.store,
                session.trust,
                session.memory,
                session.lag,
                clock=self._clock,
                warn=session.warn,
                goes_on_if_rewound=True,
            )
        return session

    def _start_positions(self, refs: Sequence[LabelRef]) -> None:
        """Labels that are there at the start begin at its time. All moves of one that is found later are new."""
        state = self._state
        for ref in refs:
            state.positions.setdefault(str(ref), LabelPosition(since=state.starting))
        if state.starting:
            state.starting = None
            self._delivery.file.save(state)

    def _read_label(self, reader: Reader, policies: PastPolicies, ref: LabelRef) -> LabelNews:
        position, last_round = self._state.positions[str(ref)], self._quiet.get(str(ref))
        has_expiry = any(each.expires <= self._clock() for each in position.break_glasses)
        try:
            if last_round is not None and not has_expiry:
                rounds = reader.product(ref.product).rounds(ref.label)
                if rounds.nothing_after(last_round, last_round):
                    return LabelNews(quiet_round=last_round)
            return label_news(reader, policies, ref, position)
        except CatalogError as error:
            # Docker Hub and Quay give this answer for a product that was never pushed.
            if isinstance(error, DeniedOrMissing) and not self._session.memory.labels(ref.product):
                reader.warn(f"{ref.product} has not been pushed yet, or this account may not read it.")
                return LabelNews()
            error.place = error.place or str(ref)
            return LabelNews(problems=[error])

    def _warn_of_unknown(self, session: Session) -> None:
        """A name with a typing error would otherwise be watched for ever in silence."""
        if not session.memory.products():
            session.warn(f"No label in {session.store.location} has moved yet.")
        for product in self._state.products:
            if not session.memory.labels(product):
                session.warn(f"No label of {product} has moved yet.")
