"""Finds bundles that got part of the way: a rollout that has not finished, or was taken back in some cells only."""

from collections.abc import Iterator, Sequence

from catalogctl.audit.status.candidates import Candidate
from catalogctl.audit.status.checkout import Checkout
from catalogctl.audit.status.documents import Action
from catalogctl.audit.status.facts import ProductFacts
from catalogctl.model.digests import short
from catalogctl.model.errors import VerificationError, command_line
from catalogctl.model.names import CANARY, PRODUCTION, scope_of, split_scope
from catalogctl.model.text import some_of
from catalogctl.release.rollout.progress import passes


def unfinished_rollouts(facts: ProductFacts, checkout: Checkout, candidates: Sequence[Candidate]) -> dict[str, Action]:
    """Returns the action for each unfinished rollout, by digest. `promote` would skip its soak and checks."""
    if facts.label != PRODUCTION or facts.target.view is None:
        return {}
    served, progress = facts.target.digests, facts.target.progress
    begun = {scope: served[scope] for scope, each in progress.items() if each.stage == "began"}
    try:
        passed = passes(facts.reader.product(facts.product), begun)
    except VerificationError:
        # The rollout, run again, says what is wrong with the history.
        passed = {}
    unfinished: dict[str, list[str]] = {served[scope]: [] for scope in progress}
    for scope in sorted(begun.keys() - passed.keys()):
        unfinished[served[scope]].append(scope)
    if canary := facts.labels.get(CANARY):
        for scope in sorted(canary.progress):
            unfinished.setdefault(canary.digests[scope], []).append(scope)
    drafts = [each for each in candidates if each.source]
    held = {hold.bundle for _, hold in facts.holds.active}
    actions = {}
    for digest, scopes in unfinished.items():
        draft = next((each for each in drafts if each.bundle and each.bundle.digest == digest), None)
        alone = draft is not None and len(drafts) == 1
        if draft and digest not in held:
            scopes += [scope for scope in _rollout_scopes(checkout, draft, alone=alone) if served.get(scope) != digest]
        if scopes:
            summary = (
                f"the rollout of {short(digest)} has not finished in {some_of(list(dict.fromkeys(scopes)), 3)}; "
                "unless it is still running, run it again with the same options"
            )
            if draft and draft.source and alone:
                command = command_line("rollout", draft.source.id)
            else:
                command = command_line("log", f"{facts.product}:{PRODUCTION}")
            actions[digest] = Action("promote", summary, command)
    return actions


def goes_in_waves(facts: ProductFacts, checkout: Checkout, candidate: Candidate, scopes: Sequence[str]) -> bool:
    """Returns whether `promote` would move several waves at once, and `rollout` would reach just the same scopes."""
    if facts.label != PRODUCTION or not (candidate.source and checkout.catalog):
        return False
    cells = {split_scope(scope)[0] for scope in scopes}
    waves = [wave for wave in checkout.catalog.settings.waves if cells.intersection(wave.cells)]
    return len(waves) > 1 and set(_rollout_scopes(checkout, candidate, alone=True)) == set(candidate.scopes)


def half_taken_back(facts: ProductFacts) -> Iterator[Action]:
    """Yields a warning for each bundle that was taken out of one wave, and still serves the waves before it."""
    if facts.label != PRODUCTION or not facts.holds.active:
        return
    served = facts.target.digests
    for digest in sorted({served[scope] for scope in facts.target.progress}):
        if holds := sorted((scope, hold) for scope, hold in facts.holds.active if hold.bundle == digest):
            taken_out = some_of(list(dict.fromkeys(scope for scope, _ in holds)), 3)
            serving = some_of(sorted(scope for scope in served if served[scope] == digest), 3)
            summary = (
                f"{short(digest)} was taken out of {taken_out}, and still serves {serving}; "
                f"`catalogctl rollback {facts.product} --from {short(digest)}` takes it out there too"
            )
            yield Action("held", summary, command_line("log", f"{facts.product}:{holds[0][1].label}"))


def _rollout_scopes(checkout: Checkout, candidate: Candidate, *, alone: bool) -> list[str]:
    """Returns the scopes that `rollout` would take a draft to. `alone` says that it is its product's only draft."""
    assert checkout.catalog and candidate.source
    settings, draft = checkout.catalog.settings, candidate.source.draft()
    cells = draft.cells or (
        settings.cells if alone else dict.fromkeys(split_scope(each)[0] for each in candidate.scopes)
    )
    covered = [cell for cell in cells if not settings.waves or any(cell in wave.cells for wave in settings.waves)]
    return [scope_of(cell, tenant) for cell in covered for tenant in draft.tenants or [None]]
