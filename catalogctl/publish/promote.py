"""Planning a promotion: holds, `--expect` and gates, all before anything is written."""

from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from functools import partial

from catalogctl.fetch.claims import best_case
from catalogctl.fetch.discovery import listed
from catalogctl.fetch.label import Label, Verdict
from catalogctl.fetch.parallel import both
from catalogctl.fetch.reader import Reader
from catalogctl.model.bundle import Bundle
from catalogctl.model.digests import short
from catalogctl.model.errors import Conflict, NotFound, UsageError
from catalogctl.model.names import CANARY, PRODUCTION
from catalogctl.model.record import Action, Canary, Change, Holds
from catalogctl.model.refs import LabelRef
from catalogctl.model.value import Value
from catalogctl.publish.guards import held_error, kept_tags, watched_scopes
from catalogctl.publish.move import Move, Moved, Mover
from catalogctl.publish.repair import starting_head
from catalogctl.verify.decision import MAX_BREAK_GLASS, decide, freshness, refusal
from catalogctl.verify.facts import Check
from catalogctl.verify.records import ROLES_FOR


class CanaryTerms(Value):
    percent: float
    sticky_by: str | None = None
    shadow_sample_rate: float | None = None
    baseline_prompt_digest: str | None = None


class Wish(Value):
    """These scopes should get this published bundle."""

    digest: str
    scopes: tuple[str, ...]
    canary: CanaryTerms | None = None


class Promotion(Value):
    product: str
    label: str
    wishes: tuple[Wish, ...]
    # The digest, or a prefix of it, that every scope must have now; or "none".
    expect: str | None = None
    break_glass: timedelta | None = None
    lift_hold: bool = False
    # In a dry run of `push`: the bundles that it would have signed.
    about_to_be_signed: frozenset[str] = frozenset()


def plan_promotion(mover: Mover, promotion: Promotion) -> Move:
    reader, product = mover.reader, promotion.product
    _check_usage(mover, promotion)
    action: Action = "break-glass" if promotion.break_glass else "promote"
    holds = _read_ahead(mover, promotion)
    party = mover.party(product, *ROLES_FOR[action])
    label = reader.label(product, promotion.label)
    scopes = {scope for wish in promotion.wishes for scope in wish.scopes}
    watched = watched_scopes(label, scopes, promotion.expect)
    outcomes: list[Moved] = []
    changes: dict[str, Change] = {}
    kept: dict[str, str] = {}
    checks: list[Check] = []
    for wish in promotion.wishes:
        bundle = label.chain.content.bundle(wish.digest)
        terms = {scope: _canary(reader, product, scope, wish.canary) for scope in wish.scopes}
        present = label.verdicts(scope for scope in wish.scopes if label.state.bundle(scope) == wish.digest)
        same = {scope for scope, verdict in present.items() if _says_the_same(verdict, terms[scope])}
        moving = [scope for scope in wish.scopes if scope not in same]
        passed: Sequence[Check] = ()
        if moving:
            expires = label.now + promotion.break_glass if promotion.break_glass else None
            change = Change(wish.digest, canary=terms[moving[0]], expires=expires)
            case = best_case(reader, bundle, promotion.label, change, party, label.now)
            passed = decide(reader.policy, case, label.now)
            if mover.dry_run and wish.digest in promotion.about_to_be_signed:
                passed = [check for check in passed if check.name != "signature"]
            checks += passed
            made = case.change
            changes |= {
                scope: Change(made.bundle, made.evidence, None, terms[scope], expires, made.after) for scope in moving
            }
            kept |= kept_tags(bundle, case.evidence)
        for scope in wish.scopes:
            seq = label.state.entries[scope].seq if scope in same else None
            before = label.state.bundle(scope)
            outcomes.append(
                Moved(label.ref(scope), action, wish.digest, before, scope not in same, seq, checks=tuple(passed))
            )
    lifts = _lifts(label, promotion, holds, changes)
    if error := refusal(checks, str(label.chain.ref)):
        raise error
    stale = label.record is not None and not all(
        check.ok for check in freshness(reader.policy, label.record, label.now)
    )
    head = reader.head(product, promotion.label)
    reason = "its hold was lifted in another label" if lifts and not (mover.reason or "").strip() else None
    return Move(label.chain.ref, action, head, label.now, tuple(outcomes), changes, lifts, watched, stale, kept, reason)


def _check_usage(mover: Mover, promotion: Promotion) -> None:
    mover.reader.policy.gates(promotion.product, promotion.label)
    if (promotion.break_glass is not None or promotion.lift_hold) and not (mover.reason or "").strip():
        raise UsageError("breaking glass or lifting a hold needs a reason", hint="Say why with --reason.")
    if promotion.break_glass is not None and not timedelta(0) < promotion.break_glass <= MAX_BREAK_GLASS:
        raise UsageError("a break-glass lasts more than no time, and at most 24h", hint="Use, say, --break-glass 1h.")
    claimed: dict[str, str] = {}
    for wish in promotion.wishes:
        if (wish.canary is not None) != (promotion.label == CANARY):
            raise UsageError(
                "a canary needs a percent, and no other label takes one",
                hint="Use --to canary with --percent N, or with `canary.percent` in the bundle.",
            )
        if wish.canary and not 0 < wish.canary.percent <= 100:
            raise UsageError(
                "a canary's percent is above 0 and at most 100", hint="To end one, run `catalogctl abort`."
            )
        for scope in wish.scopes:
            if claimed.setdefault(scope, wish.digest) != wish.digest:
                raise UsageError(
                    f"both {short(claimed[scope])} and {short(wish.digest)} would go there",
                    place=str(LabelRef(promotion.product, promotion.label, scope)),
                    hint="Name one bundle, or give each its own cells.",
                )


def _read_ahead(mover: Mover, promotion: Promotion) -> Holds:
    """Everything that the plan will read first, at once."""
    reader, product = mover.reader, promotion.product
    content = reader.content(product)

    def holds() -> Holds:
        if mover.repair:
            starting_head(mover, product, promotion.label)
        # An emergency does not wait for another label to be repaired.
        return reader.holds(product, promotion.label, despite_failures=bool(mover.repair or promotion.break_glass))

    def bundle(digest: str) -> Bundle:
        return content.bundle(content.published(digest))

    digests = [wish.digest for wish in promotion.wishes]
    ahead: list[Callable[[], object]] = [
        *(partial(bundle, digest) for digest in digests),
        partial(listed, content, digests),
    ]
    return both(reader.store, partial(reader.store.gather, ahead), holds)[1]


def _canary(reader: Reader, product: str, scope: str, terms: CanaryTerms | None) -> Canary | None:
    if terms is None:
        return None
    production = reader.label(product, PRODUCTION)
    if not production.state.bundle(scope):
        raise NotFound(
            "a canary runs beside a production entry, and this scope has none",
            place=str(production.ref(scope)),
            hint="Promote a bundle to production there first.",
        )
    if terms.baseline_prompt_digest:
        running = production.verdict(scope).bundle.spec.prompt.digest
        if running != terms.baseline_prompt_digest:
            raise Conflict(
                f"its prompt is {running}, and the bundle's baselinePromptDigest is {terms.baseline_prompt_digest}",
                place=str(production.ref(scope)),
                hint="Update baselinePromptDigest, or leave it out.",
            )
    return Canary(terms.percent, production.state.entries[scope].seq, terms.sticky_by, terms.shadow_sample_rate or None)


def _says_the_same(present: Verdict, canary: Canary | None) -> bool:
    return bool(not present.error and present.change and not present.change.expires and present.change.canary == canary)


def _lifts(label: Label, promotion: Promotion, holds: Holds, changes: Mapping[str, Change]) -> Holds:
    """A hold of this label that another has lifted no longer stops the move, but is still in this chain."""
    lifts = frozenset(
        (scope, hold)
        for scope, hold in holds | label.state.holds
        if scope in changes and changes[scope].bundle == hold.bundle
    )
    if (in_the_way := lifts & holds) and not promotion.lift_hold:
        raise held_error(label, in_the_way)
    return lifts
