"""What stands between a bundle and the label, judged by the functions that `promote` uses."""

from collections.abc import Mapping, Sequence

from catalogctl.audit.status.actions import cause_of, command, commands_in, some
from catalogctl.audit.status.candidates import Candidate
from catalogctl.audit.status.checkout import Checkout
from catalogctl.audit.status.facts import Facts
from catalogctl.audit.status.rollouts import goes_in_waves
from catalogctl.audit.status.values import Action, Gate, Pending
from catalogctl.cluster.drift.compare import unfit
from catalogctl.cluster.drift.handlers import check_handlers
from catalogctl.diff.change import Needs, most_needed
from catalogctl.fetch.claims import best_case
from catalogctl.model.bundle import Bundle
from catalogctl.model.digests import short
from catalogctl.model.errors import GateClosed, VerificationError
from catalogctl.model.names import CANARY, PRODUCTION, split_scope
from catalogctl.model.record import Canary, Change
from catalogctl.model.refs import LabelRef
from catalogctl.publish.guards import held_error
from catalogctl.publish.move import Move, Moved
from catalogctl.runtime.worker import MissingHandler
from catalogctl.verify.decision import decide
from catalogctl.verify.facts import Check
from catalogctl.verify.policy import Party

_THEN: dict[Needs, str] = {
    "nothing": "",
    "reload": "; workers then only reload",
    "restart": "; the engine then needs a restart",
    "image": "; it has new handlers, so ship an image first unless workers have them",
}


def pending_of(
    facts: Facts, checkout: Checkout, candidate: Candidate, rollouts: Mapping[str, Action]
) -> Pending | None:
    """None if the label has it wherever it is meant to go."""
    bundle, id = candidate.bundle, candidate.source.id if candidate.source else None
    if bundle is None:
        assert candidate.fault
        return Pending(id, None, candidate.origin, False, [], "nothing", [], candidate.fault)
    scopes = [scope for scope in candidate.scopes if not _stays(facts, scope, bundle)]
    if not (scopes or candidate.fault):
        return None
    needs, checks = _needs(facts, bundle, scopes), _checks(facts, candidate, bundle)
    published = checks is not None and all(check.ok for check in checks if check.name == "signature")
    closed = [check for check in checks or () if check.error]
    gates = [_gate(check) for check in closed if isinstance(check.error, GateClosed)]
    if candidate.fault:
        action = candidate.fault
    elif id and not published:
        publish = Action("publish", f"the draft {id} is not published{_THEN[needs]}", command("push", id))
        action = checkout.lint_fault(id) or publish
    else:
        onward = rollouts.get(bundle.digest) or _promote(facts, checkout, candidate, bundle, scopes, needs)
        action = _obstacle(facts, bundle, scopes, closed, gates) or onward
    needs = "image" if action.kind == "ship-image" else needs
    return Pending(id, bundle.digest, candidate.origin, published, scopes, needs, gates, action)


def _stays(facts: Facts, scope: str, bundle: Bundle) -> bool:
    """A break-glass ends, so its bundle has yet to pass the gates."""
    # A canary of what production has would try nothing.
    names = (CANARY, PRODUCTION) if facts.label == CANARY else (facts.label,)
    labels = [facts.labels[name] for name in names if name in facts.labels]
    return any(
        (there := label.bundles.get(scope)) and there.digest == bundle.digest and scope not in label.on_break_glass
        for label in labels
    )


def _checks(facts: Facts, candidate: Candidate, bundle: Bundle) -> list[Check] | None:
    """None if the registry does not have it."""
    reader, now = facts.reader, facts.reader.clock()
    content = reader.content(facts.product)
    change = Change(bundle.digest, canary=Canary(candidate.percent, 1) if candidate.percent else None)
    try:
        if not content.find_manifest(bundle.digest):
            return None
        case = best_case(reader, content.bundle(bundle.digest), facts.label, change, Party(), now)
        return decide(reader.policy, case, now)
    except VerificationError as error:
        return [Check.failed("content", error)]


def _gate(check: Check) -> Gate:
    hint = check.error.hint if check.error else None
    return Gate(check.name, check.detail.removeprefix(f"{check.name}: "), hint, commands_in(hint))


def _obstacle(
    facts: Facts, bundle: Bundle, scopes: Sequence[str], closed: Sequence[Check], gates: Sequence[Gate]
) -> Action | None:
    name, label = short(bundle.digest), facts.target.label
    if label is None:
        return Action("fix", f"{name} waits until the label verifies", command("verify", _ref(facts)))
    if error := next((check.error for check in closed if not isinstance(check.error, GateClosed)), None):
        return Action("fix", cause_of(error), command("verify", f"{facts.product}@{bundle.digest}"))
    holds = frozenset((scope, hold) for scope, hold in facts.holds if scope in scopes and hold.bundle == bundle.digest)
    if holds:
        summary = f"{held_error(label, holds).message}; change it, or promote it with --lift-hold --reason TEXT"
        return Action("held", summary, command("log", f"{facts.product}:{min(holds)[1].label}"))
    outcomes = tuple(Moved(label.ref(scope), "promote", bundle.digest, None, True, None) for scope in scopes)
    move = Move(label.chain.ref, "promote", facts.reader.head(facts.product, facts.label), label.now, outcomes, {})
    try:
        check_handlers(lambda: facts.fleet, facts.reader, [move])
    except MissingHandler as refusal:
        return Action("ship-image", refusal.message)
    if gates:
        first = next((text for gate in gates for text in gate.commands), None)
        return Action("gate", f"{name} waits on {', '.join(dict.fromkeys(gate.name for gate in gates))}", first)
    return None


def _promote(
    facts: Facts, checkout: Checkout, candidate: Candidate, bundle: Bundle, scopes: Sequence[str], needs: Needs
) -> Action:
    ref = candidate.source.id if candidate.source else f"{facts.product}@{bundle.digest}"
    if candidate.source and len(scopes) == len(candidate.scopes):
        where = ["--all-cells"] * candidate.all_cells
    else:
        where = [word for scope in scopes for word in ("--cell", split_scope(scope)[0])]
        where += ["--tenant", tenant] if (tenant := split_scope(scopes[0])[1]) else []
    where += ["--percent", "PERCENT"] if facts.label == CANARY and not candidate.percent else []
    summary = f"{short(bundle.digest)} may go to {some(scopes)}{_THEN[needs]}"
    if goes_in_waves(facts, checkout, candidate, scopes):
        return Action("promote", summary, command("rollout", ref))
    return Action("promote", summary, command("promote", ref, "--to", facts.label, *where))


def _needs(facts: Facts, bundle: Bundle, scopes: Sequence[str]) -> Needs:
    """What `diff` says, except that workers who report their handlers know better whether an image is needed."""
    from catalogctl.diff.bundles import diff_bundles

    present = {old.digest: old for scope in scopes if (old := facts.target.bundles.get(scope))}
    needs = {change.needs for old in present.values() for change in diff_bundles(old, bundle).changes}
    needs |= {"reload"} if any(scope not in facts.target.bundles for scope in scopes) else set()
    cells = {split_scope(scope)[0] for scope in scopes}
    names = {worker.name for cell in facts.survey.cells if cell.placement.cell in cells for worker in cell.workers}
    statuses = [report.status for report in facts.survey.reports if report.target.name in names]
    refusals = [refusal for status in statuses if status and (refusal := unfit(status, bundle))]
    if "image" in needs and statuses and all(status and status.handlers is not None for status in statuses):
        needs = needs - {"image"} | {"reload"}
    return most_needed([*needs, *("image" if isinstance(each, MissingHandler) else "restart" for each in refusals)])


def _ref(facts: Facts) -> str:
    return str(LabelRef(facts.product, facts.label))
