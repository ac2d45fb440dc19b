"""Finds the bundles that are on their way to a label, and asks `promote`'s preconditions what stands in the way.

They are drafts, operators' edits, what earlier labels serve, and rollouts that have not finished.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from itertools import chain

from catalogctl.audit.status.after_undo import undone_elsewhere
from catalogctl.audit.status.backward_moves import why_backwards
from catalogctl.audit.status.json_documents import Action, Gate, Pending, cause_of
from catalogctl.audit.status.operator_edits import waiting_edits
from catalogctl.audit.status.read_facts import Checkout, LabelFacts, ProductFacts, fault_of
from catalogctl.cluster.drift.compare import unfit
from catalogctl.cluster.drift.release_checks import named_workers
from catalogctl.diff.bundles import diff_bundles
from catalogctl.diff.change import Needs, most_needed
from catalogctl.model.bundle import Bundle
from catalogctl.model.counts_and_lists import some_of
from catalogctl.model.digests import short
from catalogctl.model.errors import (
    Conflict,
    GateClosed,
    NotFound,
    OtherEngine,
    Unfit,
    UsageError,
    VerificationError,
    command_line,
)
from catalogctl.model.names import CANARY, PRODUCTION, cells_of, scope_of, split_scope
from catalogctl.model.value import Value, replace
from catalogctl.release.hand_over import with_operator_versions
from catalogctl.release.overtaken_edits import PUBLISH_AGAIN, OvertakenEdit
from catalogctl.release.preconditions import Obstacle, obstacles
from catalogctl.release.promote_arguments import Destination, request_for_draft
from catalogctl.release.promote_request import Assignment, CanaryTerms, Overrides, PromoteRequest
from catalogctl.release.proposal import propose
from catalogctl.release.rollout.progress import passes
from catalogctl.release.write_context import WriteContext
from catalogctl.source.source_file import SourceFile
from catalogctl.verify.check_result import Check, CheckName, failed_checks
from catalogctl.verify.earlier_bundles import labels_that_hold

_AFTERWARDS: dict[Needs, str] = {
    "nothing": "",
    "reload": "; workers then only reload",
    "restart": "; the engine then needs a restart",
    "image": "; it has new handlers, so ship an image first unless workers have them",
}
# A canary whose file gives no percent is judged as one that is too small to need production's gates.
_SMALL_PERCENT = 1e-9

# A bundle, or None for a broken draft, with what keeps it from the label, or None if the label has it.
Judged = tuple[Bundle | None, Pending | None]


class Candidate(Value):
    origin: str
    bundle: Bundle | None
    # It is meant to go to these scopes, whether or not it is there already.
    scopes: tuple[str, ...] = ()
    source: SourceFile | None = None
    # These say whether `promote` needs --all-cells for those scopes, and a canary's percent.
    all_cells: bool = False
    percent: float | None = None
    # This is what keeps a draft from being pushed.
    fault: Action | None = None


def find_pending(facts: ProductFacts, checkout: Checkout) -> tuple[list[Judged], list[Action]]:
    """Returns each bundle that could go to the label, with those furthest ahead first, and the actions they need."""
    candidates = find_candidates(facts, checkout)
    rollouts = unfinished_rollouts(facts, checkout, candidates)
    found = facts.reader.store.gather(partial(judge_pending, facts, checkout, each, rollouts) for each in candidates)
    waiting = {each.digest for each in found if each}
    actions = [each.next for each in found if each]
    actions += [action for digest, action in rollouts.items() if digest not in waiting]
    return [(each.bundle, pending) for each, pending in zip(candidates, found, strict=True)], actions


def find_candidates(facts: ProductFacts, checkout: Checkout) -> list[Candidate]:
    """Returns the candidates, with those that are furthest ahead first. No bundle is named twice for a scope."""
    found = [_draft(facts, checkout, source) for source in checkout.bundles_of(facts.product)]
    others: list[Candidate] = []
    if facts.label != CANARY:
        # A sound draft already has the operators' versions in it.
        if not any(each.bundle and not each.fault for each in found):
            others += (Candidate("operator", *each) for each in waiting_edits(facts).items())
        others += _from_earlier_labels(facts)
    named = {(each.bundle.digest, scope) for each in found if each.bundle for scope in each.scopes}
    for other in others:
        assert other.bundle
        if scopes := tuple(scope for scope in other.scopes if (other.bundle.digest, scope) not in named):
            found.append(replace(other, scopes=scopes))
            named.update((other.bundle.digest, scope) for scope in scopes)
    # A break-glass ends, so unless something else is on its way there, its own bundle has yet to be promoted.
    ending = facts.target.on_break_glass.difference(scope for each in found for scope in each.scopes)
    return [*found, *_grouped(facts.label, facts.target, sorted(ending))]


def _draft(facts: ProductFacts, checkout: Checkout, source: SourceFile) -> Candidate:
    if fault := fault_of(source):
        return Candidate("draft", None, source=source, fault=fault)
    draft = source.draft()
    try:
        if facts.ownership.owned:
            [draft] = with_operator_versions(facts.reader, [draft])
    except Conflict as error:
        fault = Action("resolve", str(error), command_line("pull", "--owned", facts.product))
    assert checkout.catalog
    destination = Destination(facts.label)
    try:
        request = request_for_draft(facts.reader, checkout.catalog, draft, destination)
    except UsageError:
        destination = Destination(facts.label, all_cells=True)
        request = request_for_draft(facts.reader, checkout.catalog, draft, destination)
    [assignment] = request.assignments
    percent = assignment.canary.percent if assignment.canary else None
    return Candidate(
        "draft", draft.bundle, assignment.scopes, source, all_cells=destination.all_cells, percent=percent, fault=fault
    )


def _from_earlier_labels(facts: ProductFacts) -> Iterator[Candidate]:
    """Yields other labels' bundles, except those that they got before the asked label last moved."""
    for name, other in facts.labels.items():
        if name in (facts.label, PRODUCTION):
            continue
        ahead = (
            scope
            for scope in other.bundles
            if scope not in facts.target.bundles or _moved_at(other, scope) >= _moved_at(facts.target, scope)
        )
        yield from _grouped(name, other, ahead)


def _grouped(name: str, label: LabelFacts, scopes: Iterable[str]) -> Iterator[Candidate]:
    together: dict[tuple[str, str | None], list[str]] = {}
    for scope in scopes:
        together.setdefault((label.bundles[scope].digest, split_scope(scope)[1]), []).append(scope)
    for group in together.values():
        yield Candidate(f"label:{name}", label.bundles[group[0]], tuple(group))


def _moved_at(label: LabelFacts, scope: str) -> datetime:
    verdict = label.scopes[scope].served
    signed = verdict and (verdict.rollback or verdict.promotion)
    assert signed
    return signed.record.time


def judge_pending(
    facts: ProductFacts, checkout: Checkout, candidate: Candidate, rollouts: Mapping[str, Action]
) -> Pending | None:
    """Returns what keeps a candidate from the label, or None if the label has it wherever it is meant to go."""
    bundle, id = candidate.bundle, candidate.source.id if candidate.source else None
    if bundle is None:
        assert candidate.fault
        return Pending(id, None, candidate.origin, False, [], "nothing", [], candidate.fault)
    scopes = [scope for scope in candidate.scopes if not _already_has(facts, scope, bundle)]
    if not (scopes or candidate.fault):
        return None
    needs = _needs(facts, bundle, scopes)
    is_stored, checks, blocked = _judge(facts, checkout, candidate, bundle, scopes or candidate.scopes)
    published = is_stored and CheckName.SIGNATURE not in failed_checks(checks)
    gates = [_gate(check.name, check.detail, check.error) for check in checks if isinstance(check.error, GateClosed)]
    if candidate.fault:
        action = candidate.fault
    elif id and not published:
        publish = Action("publish", f"the draft {id} is not published{_AFTERWARDS[needs]}", command_line("push", id))
        action = checkout.lint_fault(id) or publish
    elif candidate.origin == "operator" and not is_stored:
        summary = f"the operators' newest edit is not in the release of {some_of(scopes, 3)}; publish it on that bundle"
        action = Action("publish", f"{summary}, {PUBLISH_AGAIN}")
    else:
        # Outside canary, what is not found is a cell that no label has yet. That only needs --new-cell.
        new_cells = [each for each in blocked if isinstance(each.error, NotFound) and facts.label != CANARY]
        summary = f"{short(bundle.digest)} may go to {some_of(scopes, 3)}{_AFTERWARDS[needs]}"
        command = _promote_arguments(facts, checkout, candidate, bundle, scopes) + (["--new-cell"] if new_cells else [])
        action = (
            undone_elsewhere(facts, bundle.digest, scopes)
            or _blocked_by(facts, bundle, checks, [each for each in blocked if each not in new_cells], gates)
            or rollouts.get(bundle.digest)
            or only_for_tenants(facts, candidate, bundle)
            or _step_back(facts, checkout, candidate, bundle, scopes)
            or Action("promote", summary, command_line(*command, *facts.worker_options))
        )
    return Pending(
        id=id,
        digest=bundle.digest,
        origin=candidate.origin,
        published=published,
        scopes=scopes,
        needs="image" if action.kind == "ship-image" else needs,
        gates=gates,
        next=action,
    )


def _already_has(facts: ProductFacts, scope: str, bundle: Bundle) -> bool:
    """Returns whether the scope has the bundle for good. The bundle of a break-glass has yet to pass the gates."""
    # A canary of what production has would try nothing.
    names = (CANARY, PRODUCTION) if facts.label == CANARY else (facts.label,)
    labels = [facts.labels[name] for name in names if name in facts.labels]
    return any(label.bundles.get(scope) == bundle and scope not in label.on_break_glass for label in labels)


def _judge(
    facts: ProductFacts, checkout: Checkout, candidate: Candidate, bundle: Bundle, scopes: Sequence[str]
) -> tuple[bool, Sequence[Check], list[Obstacle]]:
    """Returns whether the registry has the bundle, its checks, and all that would block its promotion."""
    terms = CanaryTerms(candidate.percent or _SMALL_PERCENT) if facts.label == CANARY else None
    request = PromoteRequest(
        product=facts.product,
        label=facts.label,
        assignments=(Assignment(bundle.digest, tuple(scopes), terms),),
        listed_cells=checkout.listed_cells,
        # A canary in an unknown cell is to be refused for having no production entry, which --new-cell cannot mend.
        overrides=Overrides(new_cell=facts.label == CANARY),
    )
    ask_workers = partial(named_workers, facts.answers) if facts.answers else None
    context = WriteContext(reader=facts.reader, signer=None, dry_run=True, ask_workers=ask_workers)
    try:
        if not facts.reader.product(facts.product).downloads.find_manifest(bundle.digest):
            return False, [], []
        proposal = propose(context, request)
        return True, [check for change in proposal.changes for check in change.checks], list(obstacles(proposal))
    except VerificationError as error:
        return True, [Check.failed(CheckName.CONTENT, error)], []


def _gate(name: str, detail: str, error: GateClosed) -> Gate:
    return Gate(name, detail, error.hint, [step.command for step in error.steps if step.command])


def _blocked_by(
    facts: ProductFacts, bundle: Bundle, checks: Sequence[Check], blocked: Sequence[Obstacle], gates: Sequence[Gate]
) -> Action | None:
    name, product = short(bundle.digest), facts.product
    for failing in labels_that_hold(facts.reader.policy, facts.label):
        if facts.labels[failing].view is None:
            return Action(
                "fix", f"{name} waits until the label verifies", command_line("verify", f"{product}:{failing}")
            )
    errors = [check.error for check in checks if check.error and not isinstance(check.error, GateClosed)]
    if errors:
        return Action("fix", cause_of(errors[0]), command_line("verify", f"{product}@{bundle.digest}"))
    for obstacle in (each for each in blocked if not each.failed):
        error = obstacle.error
        if isinstance(error, Unfit):
            return Action("ship-image", error.message)
        if isinstance(error, OvertakenEdit):
            return Action("publish", f"{error.message}; publish it on that bundle, {PUBLISH_AGAIN}")
        if isinstance(error, Conflict):
            summary = f"{error.message}; {obstacle.remedy}" if obstacle.remedy else error.message
            return Action("held", summary, command_line("log", f"{product}:{obstacle.label or facts.label}"))
        return Action("check", cause_of(error))
    if gates:
        first = next((command for gate in gates for command in gate.commands), None)
        return Action("gate", f"{name} waits on {', '.join(dict.fromkeys(gate.name for gate in gates))}", first)
    return None


def only_for_tenants(facts: ProductFacts, candidate: Candidate, bundle: Bundle) -> Action | None:
    """Returns a question if only tenants have had the bundle. It may be theirs alone, so no promotion is advised."""
    if candidate.source is None or any(split_scope(scope)[1] for scope in candidate.scopes):
        return None
    served = [group for label in facts.labels.values() for group in label.by_bundle.items()]
    having = [scopes for each, scopes in served if each == bundle]
    # Once the file has been edited, a bundle with the same definitions stands for it.
    having = having or [scopes for each, scopes in served if each.definition_names == bundle.definition_names]
    if not having or not all(split_scope(scope)[1] for scope in chain(*having)):
        return None
    tenants = sorted({split_scope(scope)[1] or "" for scope in chain(*having)})
    summary = (
        f"only {some_of(tenants, 3)} {'has' if len(tenants) == 1 else 'have'} had {candidate.source.id}; if it is for "
        f"no one else, list `tenants` in {candidate.source.path}, and if it is for everyone, promote it to the cell"
    )
    return Action("check", summary)


def _step_back(
    facts: ProductFacts, checkout: Checkout, candidate: Candidate, bundle: Bundle, scopes: Sequence[str]
) -> Action | None:
    """Returns a question if a draft is older than the release. The checkout may be behind, or it may be a revert."""
    if candidate.source and (why := why_backwards(facts, checkout.catalog, bundle.digest, scopes)):
        summary = f"{candidate.source.id} is a step back: {why}; update the checkout, or promote it if you mean that"
        return Action("check", summary, command_line("log", f"{facts.product}:{facts.label}"))
    return None


def _promote_arguments(
    facts: ProductFacts, checkout: Checkout, candidate: Candidate, bundle: Bundle, scopes: Sequence[str]
) -> list[str]:
    ref = candidate.source.id if candidate.source else f"{facts.product}@{bundle.digest}"
    cells = cells_of(scopes)
    tenants = {split_scope(scope)[1] for scope in scopes}
    if _goes_in_waves(facts, checkout, candidate, scopes):
        return ["rollout", ref]
    if candidate.source and len(scopes) == len(candidate.scopes):
        where = ["--all-cells"] if candidate.all_cells else []
    else:
        where = [word for cell in cells for word in ("--cell", cell)]
        if len(tenants) == 1 and (tenant := tenants.pop()):
            where += ["--tenant", tenant]
    if facts.label == CANARY and not candidate.percent:
        where += ["--percent", "PERCENT"]
    return ["promote", ref, "--to", facts.label, *where]


def _needs(facts: ProductFacts, bundle: Bundle, scopes: Sequence[str]) -> Needs:
    """Returns what `diff` says, except that workers who report their handlers know better if an image is needed."""
    present = {old.digest: old for scope in scopes if (old := facts.target.bundles.get(scope))}
    needs = {change.needs for old in present.values() for change in diff_bundles(old, bundle).changes}
    if any(scope not in facts.target.bundles for scope in scopes):
        needs.add("reload")
    cells = set(cells_of(scopes))
    names = {worker.name for cell in facts.scan.cells if cell.placement.cell in cells for worker in cell.workers}
    statuses = [report.status for report in facts.scan.reports if report.target.name in names]
    refusals = [refusal for status in statuses if status and (refusal := unfit(status, bundle))]
    if "image" in needs and statuses and all(status and status.handlers is not None for status in statuses):
        needs = needs - {"image"} | {"reload"}
    return most_needed([*needs, *("restart" if isinstance(each, OtherEngine) else "image" for each in refusals)])


def unfinished_rollouts(facts: ProductFacts, checkout: Checkout, candidates: Sequence[Candidate]) -> dict[str, Action]:
    """Returns the action for each unfinished rollout, by digest. `promote` would skip its soak and checks."""
    if facts.label != PRODUCTION or facts.target.view is None:
        return {}
    served, progress = facts.target.bundles, facts.target.progress
    begun = {scope: served[scope].digest for scope, each in progress.items() if each.stage == "began"}
    try:
        passed = passes(facts.reader.product(facts.product), begun)
    except VerificationError:
        # The rollout, run again, says what is wrong with the history.
        passed = {}
    unfinished: dict[str, list[str]] = {served[scope].digest: [] for scope in progress}
    for scope in sorted(begun.keys() - passed.keys()):
        unfinished[begun[scope]].append(scope)
    if canary := facts.labels.get(CANARY):
        for scope in sorted(canary.progress):
            unfinished.setdefault(canary.bundles[scope].digest, []).append(scope)
    drafts = [each for each in candidates if each.source]
    held = {hold.bundle for _, hold in facts.holds.active}
    actions = {}
    for digest, scopes in unfinished.items():
        draft = next((each for each in drafts if each.bundle and each.bundle.digest == digest), None)
        alone = draft is not None and len(drafts) == 1
        if draft and digest not in held:
            planned = _rollout_scopes(checkout, draft, alone=alone)
            scopes += [scope for scope in planned if served.get(scope) != draft.bundle]
        if scopes:
            summary = (
                f"the rollout of {short(digest)} has not finished in {some_of(list(dict.fromkeys(scopes)), 3)}; "
                "unless it is still running, run it again with the same options"
            )
            if draft and draft.source and alone:
                command = command_line("rollout", draft.source.id, *facts.worker_options)
            else:
                command = command_line("log", f"{facts.product}:{PRODUCTION}")
            actions[digest] = Action("promote", summary, command)
    return actions


def _goes_in_waves(facts: ProductFacts, checkout: Checkout, candidate: Candidate, scopes: Sequence[str]) -> bool:
    """Returns whether `promote` would move several waves at once, and `rollout` would reach just the same scopes."""
    if facts.label != PRODUCTION or not (candidate.source and checkout.catalog):
        return False
    cells = set(cells_of(scopes))
    waves = [wave for wave in checkout.catalog.settings.waves if cells.intersection(wave.cells)]
    return len(waves) > 1 and set(_rollout_scopes(checkout, candidate, alone=True)) == set(candidate.scopes)


def _rollout_scopes(checkout: Checkout, candidate: Candidate, *, alone: bool) -> list[str]:
    """Returns the scopes that `rollout` would take a draft to. `alone` says that it is its product's only draft."""
    assert checkout.catalog and candidate.source
    settings, draft = checkout.catalog.settings, candidate.source.draft()
    cells = draft.cells or (settings.cells if alone else cells_of(candidate.scopes))
    covered = [cell for cell in cells if not settings.waves or any(cell in wave.cells for wave in settings.waves)]
    return [scope_of(cell, tenant) for cell in covered for tenant in draft.tenants or [None]]
