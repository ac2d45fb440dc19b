"""From wanted releases to moves. Every scope is judged and every problem found before anything is written."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial

from catalogctl.fetch.claims import best_case
from catalogctl.fetch.discovery import listed
from catalogctl.fetch.label import wanting
from catalogctl.fetch.soak import soaked_promotion
from catalogctl.model.errors import CatalogError, Conflict, GateClosed, NotFound, Unreachable, VerificationError
from catalogctl.model.names import CANARY, PRODUCTION
from catalogctl.model.record import Canary, Change
from catalogctl.model.refs import LabelRef
from catalogctl.model.value import Value, replace
from catalogctl.ops.preview import Preview
from catalogctl.ops.standing import canary_is_over, undoes_break_glass
from catalogctl.publish.guards import held_error
from catalogctl.publish.move import Move, Moved, Mover
from catalogctl.publish.promote import CanaryTerms, Promotion, Wish, plan_promotion
from catalogctl.source.draft import CanaryDefaults
from catalogctl.source.releases import Release
from catalogctl.verify.decision import decide
from catalogctl.verify.records import ROLES_FOR


class Waiting(GateClosed):
    """Only time is missing, and the file itself supplies the earlier label. Stopping the run would stop the clock."""

    code = "waiting"


class Step(Value):
    """One record. It comes after its product's steps of a lower `stage`, and is planned again on what they wrote."""

    promotion: Promotion
    move: Move
    stage: int


class Plan(Value):
    steps: Sequence[Step]
    # The scopes that no step has: blocked or waiting, each with its problem, or with nothing left to do.
    others: Sequence[Moved]
    # Why each is kept from moving. A scope may have several.
    problems: Sequence[CatalogError]
    # In a dry run: the bundles that it took as pushed.
    unpushed: frozenset[str]

    @property
    def blocked(self) -> bool:
        return any(not isinstance(problem, Waiting) for problem in self.problems)


def plan_releases(mover: Mover, releases: Sequence[Release]) -> Plan:
    by_product: dict[str, list[Release]] = {}
    for release in releases:
        by_product.setdefault(release.product, []).append(release)
    plans = mover.reader.store.gather(_Planner(mover, *item).plan for item in by_product.items())
    return Plan(
        [step for plan in plans for step in plan.steps],
        [other for plan in plans for other in plan.others],
        [problem for plan in plans for problem in plan.problems],
        frozenset().union(*(plan.unpushed for plan in plans)),
    )


class _Planner:
    """One product's labels, each as it will be once those before it have moved."""

    def __init__(self, mover: Mover, product: str, releases: Sequence[Release]) -> None:
        self._reader = Preview(mover.reader)
        self._mover = replace(mover, reader=self._reader)
        self._product = product
        self._releases = releases
        self._wishes: dict[str, list[Wish]] = {}
        for release in releases:
            self._wishes.setdefault(release.label, []).append(_wish(release))
        self._production = {s: wish.digest for wish in self._wishes.get(PRODUCTION, ()) for s in wish.scopes}
        self._steps: dict[str, Step] = {}
        self._others: dict[tuple[str, str], Moved] = {}
        self._problems: dict[str, CatalogError] = {}
        self._unpushed: set[str] = set()
        self._seen: set[str] = set()
        self._before: dict[tuple[str, str], str | None] = {}

    def plan(self) -> Plan:
        self._read_ahead()
        for label in sorted(self._wishes, key=lambda name: name != CANARY):
            self._plan_in_order(label)
        steps, others, problems = self._steps.values(), self._others.values(), self._problems.values()
        return Plan(list(steps), list(others), list(problems), frozenset(self._unpushed))

    def _read_ahead(self) -> None:
        """All at once. What is wrong with any of it shows when it is used."""
        reader, product, content = self._reader, self._product, self._reader.content(self._product)
        drafts = {each.digest: each.draft for each in self._releases if each.draft}
        digests = list(dict.fromkeys(each.digest for each in self._releases))

        def bundle(digest: str) -> None:
            if content.find_manifest(digest):
                content.bundle(digest)
            elif self._mover.dry_run and digest in drafts:
                content.adopt_bundle(drafts[digest].bundle)
                self._unpushed.add(digest)

        def quietly(call: Callable[[], object]) -> None:
            with suppress(VerificationError):
                call()

        labels = [
            name for name in reader.policy.labels if name in self._wishes or {CANARY, PRODUCTION} & {*self._wishes}
        ]
        calls: list[Callable[[], object]] = [
            *(partial(reader.head, product, label, wanting(None)) for label in labels),
            *(partial(bundle, digest) for digest in digests),
            partial(listed, content, digests),
        ]
        reader.store.gather(partial(quietly, call) for call in calls)

    def _plan_in_order(self, label: str) -> None:
        if label in self._seen or label not in self._wishes:
            return
        self._seen.add(label)
        with self._blocking(label, [(wish, scope) for wish in self._wishes[label] for scope in wish.scopes]):
            earlier = [after[0] for wish in self._wishes[label] if (after := self._after(label, wish))]
            if label == CANARY and not self._canary_goes_first():
                earlier.append(PRODUCTION)
            for name in earlier:
                self._plan_in_order(name)
            self._plan_label(label, earlier)

    def _after(self, label: str, wish: Wish) -> tuple[str, timedelta] | None:
        """The label and soak that the wish must have behind it, if the file puts its bundle in that label."""
        gates = self._reader.policy.gates(self._product, label)
        after = gates.after
        if wish.canary and wish.canary.percent > gates.max_percent:
            after = self._reader.policy.gates(self._product, PRODUCTION).after or after
        if after and after[0] != label and any(wish.digest == each.digest for each in self._wishes.get(after[0], ())):
            return after
        return None

    def _canary_goes_first(self) -> bool:
        """A canary ends when production changes, so it comes second, unless production can follow it at once."""
        reader, content = self._reader, self._reader.content(self._product)
        return any(
            self._after(PRODUCTION, wish) == (CANARY, timedelta(0))
            and content.find_manifest(wish.digest)
            and any(reader.head(self._product, PRODUCTION).state.bundle(scope) != wish.digest for scope in wish.scopes)
            and not soaked_promotion(reader, content.bundle(wish.digest), CANARY, timedelta(0))
            for wish in self._wishes.get(PRODUCTION, ())
        )

    def _plan_label(self, label: str, earlier: Sequence[str]) -> None:
        party = self._mover.party(self._product, *ROLES_FOR["promote"])
        state = self._reader.head(self._product, label).state
        self._before |= {(label, scope): state.bundle(scope) for scope in state.entries}
        wishes = [left for wish in self._wishes[label] if (left := self._unobstructed(label, wish)).scopes]
        if not wishes:
            return
        try:
            move = plan_promotion(self._mover, self._promotion(label, wishes))
        except (VerificationError, NotFound, Conflict):
            wishes = [wish for wish in wishes if self._passes(label, wish)]
            if not wishes:
                return
            move = plan_promotion(self._mover, self._promotion(label, wishes))
        stages = [step.stage + 1 for name in earlier if (step := self._steps.get(name)) and step.move.changes]
        self._steps[label] = Step(self._promotion(label, wishes), move, max(stages, default=0))
        if move.changes:
            self._reader.assume(move, party)

    def _promotion(self, label: str, wishes: Sequence[Wish]) -> Promotion:
        return Promotion(self._product, label, tuple(wishes), about_to_be_signed=frozenset(self._unpushed))

    def _unobstructed(self, label: str, wish: Wish) -> Wish:
        """The wish without the scopes that are held, or that have their own reason to stay."""
        view = self._reader.label(self._product, label)
        holds = frozenset(
            (scope, hold)
            for scope, hold in self._reader.holds(self._product, label)
            if hold.bundle == wish.digest and scope in wish.scopes and view.state.bundle(scope) != wish.digest
        )
        for scope in sorted({scope for scope, _ in holds}):
            self._stay(label, wish, scope, held_error(view, holds))
        for scope in wish.scopes:
            if (label, scope) in self._others:
                continue
            if conflict := undoes_break_glass(view, scope, wish.digest):
                self._stay(label, wish, scope, conflict)
            elif label == CANARY:
                self._place_canary(wish, scope)
        wish = replace(wish, scopes=tuple(scope for scope in wish.scopes if (label, scope) not in self._others))
        return self._with_baseline_checked(wish)

    def _place_canary(self, wish: Wish, scope: str) -> None:
        canary, production = (self._reader.label(self._product, name) for name in (CANARY, PRODUCTION))
        wanted, running = self._production.get(scope), production.state.bundle(scope)
        stuck = self._others.get((PRODUCTION, scope))
        place = str(canary.chain.ref)
        if note := canary_is_over(canary, production, scope, wish, wanted):
            self._stay(CANARY, wish, scope, note=note)
        elif wanted not in (None, running, wish.digest) and not stuck:
            cause = "production changes there after this run's canaries, which would end this one"
            self._stay(CANARY, wish, scope, Waiting(cause, place=place, hint="Run `catalogctl apply` again."))
        elif not running and stuck and wanted != wish.digest:
            self._stay(CANARY, wish, scope, Waiting("it waits for its production entry", place=place))
        elif not running:
            cause = "a canary runs beside a production entry, and there is none"
            self._stay(CANARY, wish, scope, NotFound(cause, place=place, hint="Add a production entry for its scopes."))

    def _with_baseline_checked(self, wish: Wish) -> Wish:
        """A production bundle that is not pushed yet cannot be verified, but its prompt is known."""
        if not (wish.canary and wish.canary.baseline_prompt_digest and self._unpushed):
            return wish
        state, content = self._reader.head(self._product, PRODUCTION).state, self._reader.content(self._product)
        prompts = {content.bundle(digest).spec.prompt.digest for digest in map(state.bundle, wish.scopes) if digest}
        if prompts == {wish.canary.baseline_prompt_digest}:
            return replace(wish, canary=replace(wish.canary, baseline_prompt_digest=None))
        return wish

    def _passes(self, label: str, wish: Wish) -> bool:
        with self._blocking(label, [(wish, scope) for scope in wish.scopes]):
            try:
                plan_promotion(self._mover, self._promotion(label, [wish]))
            except GateClosed as error:
                if self._only_soaks(label, wish):
                    raise Waiting(error.message, place=error.place, hint=error.hint) from None
                raise
            return True
        return False

    def _only_soaks(self, label: str, wish: Wish) -> bool:
        if not self._after(label, wish):
            return False
        reader, now = self._reader, self._reader.clock()
        change = Change(wish.digest, canary=Canary(wish.canary.percent, 1) if wish.canary else None)
        party = self._mover.party(self._product, *ROLES_FOR["promote"])
        case = best_case(reader, reader.content(self._product).bundle(wish.digest), label, change, party, now)
        failed = {check.name for check in decide(reader.policy, case, now) if not check.ok}
        return failed - ({"signature"} if wish.digest in self._unpushed else set()) == {"after"}

    @contextmanager
    def _blocking(self, label: str, scopes: Sequence[tuple[Wish, str]]) -> Iterator[None]:
        """A refusal blocks these scopes, and planning goes on. A store that does not answer ends it."""
        try:
            yield
        except Unreachable:
            raise
        except CatalogError as error:
            error.place = error.place or str(LabelRef(self._product, label))
            for wish, scope in scopes:
                self._stay(label, wish, scope, error)

    def _stay(
        self, label: str, wish: Wish, scope: str, problem: CatalogError | None = None, note: str | None = None
    ) -> None:
        if problem:
            problem = self._problems.setdefault(str(problem), problem)
        ref, before = LabelRef(self._product, label, scope), self._before.get((label, scope))
        outcome = Moved(ref, "promote", wish.digest, before, changed=False, note=note, problem=problem)
        self._others.setdefault((label, scope), outcome)


def _wish(release: Release) -> Wish:
    if release.percent is None:
        return Wish(release.digest, release.scopes)
    own = (release.draft and release.draft.canary) or CanaryDefaults()
    terms = CanaryTerms(release.percent, own.sticky_by, own.sample_rate, own.baseline_prompt_digest)
    return Wish(release.digest, release.scopes, terms)
