"""Finds what stands between a bundle and the label, by asking the preconditions that `promote` asks."""

from collections.abc import Mapping, Sequence
from functools import partial

from catalogctl.audit.status.candidates import Candidate
from catalogctl.audit.status.checkout import Checkout
from catalogctl.audit.status.json_documents import Action, Gate, Pending, cause_of
from catalogctl.audit.status.registry_facts import ProductFacts
from catalogctl.audit.status.rollouts import goes_in_waves
from catalogctl.cluster.drift.compare import unfit
from catalogctl.cluster.drift.release_checks import named_workers
from catalogctl.diff.bundles import diff_bundles
from catalogctl.diff.change import Needs, most_needed
from catalogctl.model.bundle import Bundle
from catalogctl.model.digests import short
from catalogctl.model.errors import Conflict, GateClosed, NotFound, OtherEngine, Unfit, VerificationError, command_line
from catalogctl.model.names import CANARY, PRODUCTION, split_scope
from catalogctl.model.wording import some_of
from catalogctl.release.preconditions import Obstacle, obstacles
from catalogctl.release.promote_request import Assignment, CanaryTerms, Overrides, PromoteRequest
from catalogctl.release.proposal import propose
from catalogctl.release.write_context import WriteContext
from catalogctl.verify.checks import Check, CheckName, failed_checks
from catalogctl.verify.earlier_bundles import labels_that_hold

_AFTERWARDS: dict[Needs, str] = {
    "nothing": "",
    "reload": "; workers then only reload",
    "restart": "; the engine then needs a restart",
    "image": "; it has new handlers, so ship an image first unless workers have them",
}
# A canary whose file gives no percent is judged as one that is too small to need production's gates.
_SMALL_PERCENT = 1e-9


def pending_of(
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
    else:
        # Outside canary, what is not found is a cell that no label has yet. That only needs --new-cell.
        new_cells = [each for each in blocked if isinstance(each.error, NotFound) and facts.label != CANARY]
        action = (
            _undone_nearby(facts, bundle, scopes)
            or _blocked_by(facts, bundle, checks, [each for each in blocked if each not in new_cells], gates)
            or rollouts.get(bundle.digest)
            or _only_for_tenants(facts, candidate, bundle)
            or _promote(facts, checkout, candidate, bundle, scopes, needs, ["--new-cell"] if new_cells else [])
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
        if isinstance(error, Conflict):
            summary = f"{error.message}; {obstacle.remedy}" if obstacle.remedy else error.message
            return Action("held", summary, command_line("log", f"{product}:{obstacle.label or facts.label}"))
        return Action("check", cause_of(error))
    if gates:
        first = next((command for gate in gates for command in gate.commands), None)
        return Action("gate", f"{name} waits on {', '.join(dict.fromkeys(gate.name for gate in gates))}", first)
    return None


def _undone_nearby(facts: ProductFacts, bundle: Bundle, scopes: Sequence[str]) -> Action | None:
    """Advises against spreading a failed pilot to its cell, or a cell's bad bundle to its tenants.

    A person may do either on purpose, so no precondition forbids it.
    """
    if any(each == bundle for each in facts.target.bundles.values()):
        return None
    held = {scope: hold for scope, hold in sorted(facts.holds.active) if hold.bundle == bundle.digest}
    cells = {split_scope(scope)[0] for scope in scopes}
    nearby = [scope for scope in held if split_scope(scope)[0] in cells]
    if not nearby or not held.keys().isdisjoint(scopes):
        return None
    summary = f"{short(bundle.digest)} was taken out of {some_of(nearby, 3)}; change it before it goes anywhere else"
    return Action("held", summary, command_line("log", f"{facts.product}:{held[nearby[0]].label}"))


def _only_for_tenants(facts: ProductFacts, candidate: Candidate, bundle: Bundle) -> Action | None:
    """Returns a question if only tenants have had the bundle. It may be theirs alone, so no promotion is advised."""
    if candidate.source is None or any(split_scope(scope)[1] for scope in candidate.scopes):
        return None
    served = [(split_scope(scope)[1], each) for label in facts.labels.values() for scope, each in label.bundles.items()]
    having = [tenant for tenant, each in served if each == bundle]
    # Once the file has been edited, a bundle with the same definitions stands for it.
    having = having or [tenant for tenant, each in served if each.definition_names == bundle.definition_names]
    if not having or None in having:
        return None
    tenants = sorted(set(filter(None, having)))
    summary = (
        f"only {some_of(tenants, 3)} {'has' if len(tenants) == 1 else 'have'} had {candidate.source.id}; if it is for "
        f"no one else, list `tenants` in {candidate.source.path}, and if it is for everyone, promote it to the cell"
    )
    return Action("check", summary)


def _promote(
    facts: ProductFacts,
    checkout: Checkout,
    candidate: Candidate,
    bundle: Bundle,
    scopes: Sequence[str],
    needs: Needs,
    new_cell: list[str],
) -> Action:
    ref = candidate.source.id if candidate.source else f"{facts.product}@{bundle.digest}"
    cells = list(dict.fromkeys(split_scope(scope)[0] for scope in scopes))
    tenants = {split_scope(scope)[1] for scope in scopes}
    summary = f"{short(bundle.digest)} may go to {some_of(scopes, 3)}{_AFTERWARDS[needs]}"
    if goes_in_waves(facts, checkout, candidate, scopes):
        return Action("promote", summary, command_line("rollout", ref, *new_cell))
    if candidate.source and len(scopes) == len(candidate.scopes):
        where = ["--all-cells"] if candidate.all_cells else []
    else:
        where = [word for cell in cells for word in ("--cell", cell)]
        if len(tenants) == 1 and (tenant := tenants.pop()):
            where += ["--tenant", tenant]
    if facts.label == CANARY and not candidate.percent:
        where += ["--percent", "PERCENT"]
    return Action("promote", summary, command_line("promote", ref, "--to", facts.label, *where, *new_cell))


def _needs(facts: ProductFacts, bundle: Bundle, scopes: Sequence[str]) -> Needs:
    """Returns what `diff` says, except that workers who report their handlers know better if an image is needed."""
    present = {old.digest: old for scope in scopes if (old := facts.target.bundles.get(scope))}
    needs = {change.needs for old in present.values() for change in diff_bundles(old, bundle).changes}
    if any(scope not in facts.target.bundles for scope in scopes):
        needs.add("reload")
    cells = {split_scope(scope)[0] for scope in scopes}
    names = {worker.name for cell in facts.scan.cells if cell.placement.cell in cells for worker in cell.workers}
    statuses = [report.status for report in facts.scan.reports if report.target.name in names]
    refusals = [refusal for status in statuses if status and (refusal := unfit(status, bundle))]
    if "image" in needs and statuses and all(status and status.handlers is not None for status in statuses):
        needs = needs - {"image"} | {"reload"}
    return most_needed([*needs, *("restart" if isinstance(each, OtherEngine) else "image" for each in refusals)])
