"""Plans the moves that releases.yaml asks for. Every scope is judged, and every problem found, before any write."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from itertools import takewhile

from catalogctl.fetch.find_evidence import listed
from catalogctl.fetch.soak_time import soaked_promotion
from catalogctl.model.errors import CatalogError, GateClosed, NotFound, Unreachable, VerificationError
from catalogctl.model.names import CANARY, PRODUCTION
from catalogctl.model.refs import LabelRef
from catalogctl.model.value import Value, replace
from catalogctl.release.dry_run_simulation import Simulation
from catalogctl.release.move_plan import MovePlan, ScopeResult
from catalogctl.release.plan_promotion import try_promotion
from catalogctl.release.promote_arguments import canary_terms_of
from catalogctl.release.promote_request import Assignment, Overrides, PromoteRequest
from catalogctl.release.write_context import WriteContext
from catalogctl.source.releases_yaml import ReleaseEntry
from catalogctl.verify.check_result import CheckName
from catalogctl.verify.what_is_served import ViewOptions


class Waiting(GateClosed):
    """Only time is missing, and the file itself supplies the earlier label. Stopping the run would stop the clock."""

    code = "waiting"


class ApplyStep(Value):
    """One label's move. It comes after its product's steps of a lower `stage`, and is planned again on those."""

    request: PromoteRequest
    plan: MovePlan
    stage: int


class ApplyPlan(Value):
    steps: Sequence[ApplyStep]
    # The scopes that no step has: blocked or waiting, each with its problem, or with nothing left to do.
    others: Sequence[ScopeResult]
    # Why each is kept from moving. A scope may have several problems.
    problems: Sequence[CatalogError]
    # In a dry run: the bundles that it took as pushed.
    unpushed: frozenset[str]

    @property
    def blocked(self) -> bool:
        return any(not isinstance(problem, Waiting) for problem in self.problems)


def plan_releases(
    context: WriteContext, releases: Sequence[ReleaseEntry], overrides: Overrides, listed_cells: tuple[str, ...]
) -> ApplyPlan:
    by_product: dict[str, list[ReleaseEntry]] = {}
    for release in releases:
        by_product.setdefault(release.product, []).append(release)

    def plan(product: str, own: Sequence[ReleaseEntry]) -> ApplyPlan:
        _read_ahead(context, product, own)
        # If this is the product's first run, all of its cells are new, also to the labels that move second.
        heads = context.reader.product(product).passing_heads().values()
        is_first = not any(head.record for head in heads)
        template = PromoteRequest(
            product=product,
            label="",
            assignments=(),
            overrides=replace(overrides, new_cell=overrides.new_cell or is_first),
            listed_cells=listed_cells,
        )
        return _ProductPlanner(context, template, own).plan()

    plans = context.reader.store.gather(partial(plan, *item) for item in by_product.items())
    return ApplyPlan(
        steps=[step for each in plans for step in each.steps],
        others=[other for each in plans for other in each.others],
        problems=[problem for each in plans for problem in each.problems],
        unpushed=frozenset().union(*(each.unpushed for each in plans)),
    )


def _read_ahead(context: WriteContext, product_name: str, releases: Sequence[ReleaseEntry]) -> None:
    """Reads the labels, the bundles and their evidence at once. What is wrong with any shows when it is used."""
    product = context.reader.product(product_name)
    digests = list(dict.fromkeys(release.digest for release in releases))
    options = ViewOptions(scopes=[scope for release in releases for scope in release.scopes])

    def quietly(call: Callable[[], object]) -> None:
        with suppress(VerificationError):
            call()

    calls: list[Callable[[], object]] = [
        *(partial(product.head, label, options) for label in context.reader.policy.labels),
        *(partial(product.bundle, digest) for digest in digests),
        partial(listed, product, digests),
    ]
    context.reader.store.gather(partial(quietly, call) for call in calls)


class _ProductPlanner:
    """Plans one product's labels, each as it will be once those before it have moved."""

    def __init__(self, context: WriteContext, template: PromoteRequest, releases: Sequence[ReleaseEntry]) -> None:
        self._simulation = Simulation(context)
        self._product = self._simulation.reader.product(template.product)
        self._template = template
        self._wanted: dict[str, list[Assignment]] = {}
        self._unpushed: set[str] = set()
        for release in releases:
            written = release.draft.canary if release.draft else None
            canary = canary_terms_of(written, release.percent) if release.percent else None
            self._wanted.setdefault(release.label, []).append(Assignment(release.digest, release.scopes, canary))
            if context.dry_run and release.draft and not self._is_stored(release.digest):
                self._simulation.assume_pushed(release.draft.bundle)
                self._unpushed.add(release.digest)
        self._production = {scope: each.digest for each in self._wanted.get(PRODUCTION, ()) for scope in each.scopes}
        self._steps: dict[str, ApplyStep] = {}
        self._others: dict[tuple[str, str], ScopeResult] = {}
        self._problems: dict[str, CatalogError] = {}
        self._seen: set[str] = set()

    def plan(self) -> ApplyPlan:
        for label in sorted(self._wanted, key=lambda name: name != CANARY):
            self._plan_in_order(label)
        steps, others, problems = self._steps.values(), self._others.values(), self._problems.values()
        return ApplyPlan(list(steps), list(others), list(problems), frozenset(self._unpushed))

    def _is_stored(self, digest: str) -> bool:
        return self._product.downloads.find_manifest(digest) is not None

    def _plan_in_order(self, label: str) -> None:
        if label in self._seen or label not in self._wanted:
            return
        self._seen.add(label)
        try:
            earlier = [after[0] for each in self._wanted[label] if (after := self._after(label, each))]
            if label == CANARY and not self._canary_goes_first():
                earlier.append(PRODUCTION)
            for name in earlier:
                self._plan_in_order(name)
            self._plan_label(label, earlier)
        except Unreachable:
            raise
        except CatalogError as error:
            # The label's scopes are blocked, and planning goes on with the others.
            error.place = error.place or str(LabelRef(self._product.name, label))
            for each in self._wanted[label]:
                self._stay(label, each, each.scopes, error)

    def _after(self, label: str, wanted: Assignment) -> tuple[str, timedelta] | None:
        """Returns the label and soak that a bundle must have behind it, if the file puts the bundle in that label."""
        policy = self._product.policy
        gates = policy.gates(self._product.name, label)
        after = gates.after
        if wanted.canary and wanted.canary.percent > gates.max_percent:
            after = policy.gates(self._product.name, PRODUCTION).after or after
        if after and after[0] != label and any(wanted.digest == each.digest for each in self._wanted.get(after[0], ())):
            return after
        return None

    def _canary_goes_first(self) -> bool:
        """A canary ends when production changes, so it comes second, unless production can follow it at once."""
        product, no_soak = self._product, timedelta(0)
        return any(
            self._after(PRODUCTION, wanted) == (CANARY, no_soak)
            and self._is_stored(wanted.digest)
            and any(product.head(PRODUCTION).state.bundle(scope) != wanted.digest for scope in wanted.scopes)
            and not soaked_promotion(product, wanted.digest, CANARY, no_soak, self._simulation.reader.clock())
            for wanted in self._wanted.get(PRODUCTION, ())
        )

    def _plan_label(self, label: str, earlier: Sequence[str]) -> None:
        for wanted in self._wanted[label]:
            try:
                self._product.bundle(self._product.published(wanted.digest))
            except (NotFound, VerificationError) as error:
                error.place = error.place or str(LabelRef(self._product.name, label))
                self._stay(label, wanted, wanted.scopes, error)
            if label == CANARY:
                self._place_canary(wanted)
        # Each round takes out the scopes that are blocked, so that the rest can still be planned.
        while assignments := self._remaining(label):
            request = replace(self._template, label=label, assignments=assignments)
            plan, blocked = try_promotion(self._simulation.context, request)
            if plan:
                stages = [step.stage + 1 for name in earlier if (step := self._steps.get(name)) and step.plan.changes]
                self._steps[label] = ApplyStep(request, plan, max(stages, default=0))
                self._simulation.assume_written(plan)
                return
            for obstacle in blocked:
                for wanted in assignments:
                    problem = obstacle.error
                    if set(obstacle.failed) == {CheckName.AFTER} and self._after(label, wanted):
                        problem = Waiting(problem.message, place=problem.place, steps=problem.steps)
                    self._stay(label, wanted, [scope for scope in wanted.scopes if scope in obstacle.scopes], problem)

    def _remaining(self, label: str) -> tuple[Assignment, ...]:
        narrowed = (
            replace(each, scopes=tuple(scope for scope in each.scopes if (label, scope) not in self._others))
            for each in self._wanted[label]
        )
        return tuple(each for each in narrowed if each.scopes)

    def _place_canary(self, wanted: Assignment) -> None:
        """Takes out the scopes in which the file's canary is over, or must wait for production."""
        production, place = self._product.head(PRODUCTION).state, str(LabelRef(self._product.name, CANARY))
        for scope in wanted.scopes:
            beside, running = self._production.get(scope), production.bundle(scope)
            is_stuck = (PRODUCTION, scope) in self._others
            if note := self._why_canary_is_over(wanted, scope):
                self._stay(CANARY, wanted, [scope], note=note)
            elif beside not in (None, running, wanted.digest) and not is_stuck:
                cause = "production changes there after this run's canaries, which would end this one"
                self._stay(CANARY, wanted, [scope], Waiting(cause, place=place, hint="Run `catalogctl apply` again."))
            elif not running and is_stuck and beside != wanted.digest:
                self._stay(CANARY, wanted, [scope], Waiting("it waits for its production entry", place=place))
            elif not running:
                cause, hint = (
                    "a canary runs beside a production entry, and there is none",
                    "Add a production entry for its scopes.",
                )
                self._stay(CANARY, wanted, [scope], NotFound(cause, place=place, hint=hint))

    def _why_canary_is_over(self, wanted: Assignment, scope: str) -> str | None:
        """A file that has stood still must not start again a canary that production has ended."""
        production = self._product.head(PRODUCTION)
        running = production.state.bundle(scope)
        if running == wanted.digest:
            return "production has this bundle, so its canary is over"
        canary = self._product.view(CANARY, ViewOptions(scopes=[scope])).scopes[scope]
        terms = canary.declared.canary_terms if canary.declared and canary.has_own_entry else None
        if canary.served or terms is None or self._product.head(CANARY).state.bundle(scope) != wanted.digest:
            return None
        since = takewhile(lambda entry: entry.seq > terms.baseline, self._product.entries_of(production.record, scope))
        if any(entry.bundle == wanted.digest for entry in since):
            return "this canary is over: its bundle went to production, which has moved on"
        if wanted.canary and wanted.canary.percent == terms.percent and self._production.get(scope, "") != running:
            return "this canary ended when production changed; to start it again, list production's bundle too"
        return None

    def _stay(
        self,
        label: str,
        wanted: Assignment,
        scopes: Collection[str],
        problem: CatalogError | None = None,
        note: str | None = None,
    ) -> None:
        if problem and scopes:
            problem = self._problems.setdefault(str(problem), problem)
        head = self._product.passing_heads().get(label)
        for scope in scopes:
            result = ScopeResult(
                ref=LabelRef(self._product.name, label, scope),
                action="promote",
                bundle_digest=wanted.digest,
                previous_digest=head.state.bundle(scope) if head else None,
                changed=False,
                note=note,
                problem=problem,
            )
            self._others.setdefault((label, scope), result)
