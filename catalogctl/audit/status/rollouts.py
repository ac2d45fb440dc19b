"""Bundles that got part of the way: a rollout that has not finished, or one that was taken back in some cells only."""

from collections.abc import Iterator, Sequence

from catalogctl.audit.status.actions import command, some
from catalogctl.audit.status.candidates import Candidate
from catalogctl.audit.status.checkout import Checkout
from catalogctl.audit.status.facts import Facts, LabelFacts, canaries_beside
from catalogctl.audit.status.values import Action
from catalogctl.model.digests import short
from catalogctl.model.errors import VerificationError
from catalogctl.model.names import CANARY, PRODUCTION, split_scope
from catalogctl.ops.rollout.passes import marks_on, passes


def unfinished_rollouts(facts: Facts, checkout: Checkout, candidates: Sequence[Candidate]) -> dict[str, Action]:
    """By bundle. To promote one of these would skip the rest of its soak and checks."""
    production = facts.target.label
    if facts.label != PRODUCTION or production is None:
        return {}
    there = _digests(facts.target)
    marks = marks_on(production, there)
    begun = {cell: there[cell] for cell, mark in marks.items() if not mark.passed}
    try:
        passed = passes(production, begun)
    except VerificationError:
        # The rollout, run again, says what is wrong with the history.
        passed = {}
    left: dict[str, list[str]] = {there[cell]: [] for cell in marks}
    for cell in sorted(begun.keys() - passed.keys()):
        left[there[cell]].append(cell)
    if canaries_beside(facts) and (canaries := facts.labels[CANARY].label):
        running = _digests(facts.labels[CANARY])
        for cell in sorted(marks_on(canaries, running)):
            left.setdefault(running[cell], []).append(cell)
    drafts = [each for each in candidates if each.source]
    held = {hold.bundle for _, hold in facts.holds}
    actions = {}
    for digest, cells in left.items():
        own = next((each for each in drafts if each.bundle and each.bundle.digest == digest), None)
        alone = own is not None and len(drafts) == 1
        if own and digest not in held:
            cells += [cell for cell in _route(checkout, own, alone=alone) if there.get(cell) != digest]
        if cells:
            summary = (
                f"the rollout of {short(digest)} has not finished in {some(cells)}; "
                "unless it is still running, run it again with the same options"
            )
            words = ("rollout", own.source.id) if own and own.source and alone else _log(facts, PRODUCTION)
            actions[digest] = Action("promote", summary, command(*words))
    return actions


def goes_in_waves(facts: Facts, checkout: Checkout, candidate: Candidate, scopes: Sequence[str]) -> bool:
    """Whether `promote` would move several waves at once, and `rollout` would reach just the same cells."""
    if facts.label != PRODUCTION or not (candidate.source and checkout.catalog):
        return False
    waves = [wave for wave in checkout.catalog.settings.waves if set(wave.cells).intersection(scopes)]
    return len(waves) > 1 and set(_route(checkout, candidate, alone=True)) == set(candidate.scopes)


def half_taken_back(facts: Facts) -> Iterator[Action]:
    """A bundle whose rollout failed in one wave still serves the waves before it."""
    if facts.label != PRODUCTION or not facts.holds or not facts.target.label:
        return
    there = _digests(facts.target)
    rolled_out = marks_on(facts.target.label, there)
    for digest in sorted({there[cell] for cell in rolled_out}):
        if holds := sorted((scope, hold) for scope, hold in facts.holds if hold.bundle == digest):
            serving = sorted(scope for scope in there if there[scope] == digest)
            summary = (
                f"{short(digest)} was taken out of {some(scope for scope, _ in holds)}, and still serves "
                f"{some(serving)}; `catalogctl rollback {facts.product} --from {short(digest)}` takes it out there too"
            )
            yield Action("held", summary, command(*_log(facts, holds[0][1].label)))


def _route(checkout: Checkout, draft: Candidate, *, alone: bool) -> list[str]:
    """The cells that `rollout` would take it to."""
    assert checkout.catalog
    assert draft.source
    settings = checkout.catalog.settings
    cells = draft.source.draft().cells or (settings.cells if alone else draft.scopes)
    return [cell for cell in cells if not settings.waves or any(cell in wave.cells for wave in settings.waves)]


def _digests(label: LabelFacts) -> dict[str, str]:
    return {scope: bundle.digest for scope, bundle in label.bundles.items() if not split_scope(scope)[1]}


def _log(facts: Facts, label: str) -> tuple[str, str]:
    return "log", f"{facts.product}:{label}"
