"""Judging a bundle that is named by digest: on its own, or as a label would if it moved there now."""

from collections.abc import Sequence
from datetime import datetime
from functools import partial

from catalogctl.fetch.builders import builder_signatures
from catalogctl.fetch.discovery import discover, listed
from catalogctl.fetch.history import walk
from catalogctl.fetch.label import earlier_promotions
from catalogctl.fetch.parallel import both
from catalogctl.fetch.reader import Reader
from catalogctl.fetch.soak import soaked_promotion
from catalogctl.model.bundle import Bundle
from catalogctl.model.digests import is_digest
from catalogctl.model.names import CANARY, PRODUCTION
from catalogctl.model.record import Change
from catalogctl.model.statement import SIGNATURE, ApprovalPredicate, EvalPredicate
from catalogctl.model.value import replace
from catalogctl.verify.decision import bundle_checks, decide
from catalogctl.verify.facts import Case, Check, Evidence
from catalogctl.verify.gates import gated_labels
from catalogctl.verify.policy import Party

_GATE_STATEMENTS = (SIGNATURE, EvalPredicate.type, ApprovalPredicate.type)
_NOT_FOUND_BY_TAG = {"after", "freeze", "revoked", "egress"}


def signed_bundle(reader: Reader, product: str, digest: str) -> tuple[Bundle, list[Check]]:
    """The bundle with the checks that hold for any use of it; no gate is among them."""
    content = reader.content(product)

    def checks(evidence: Sequence[Evidence]) -> list[Check]:
        return bundle_checks(content.policy, bundle, evidence, reader.edit_of(bundle, evidence))

    bundle, _ = both(content.repository, partial(content.bundle, digest), partial(listed, content, [digest]))
    found = discover(content, [digest], lambda found: _all_ok(checks(found)))
    if not _all_ok(checks(found)):
        found += _named_before_retirement(reader, bundle, found)
    return bundle, checks(found)


def _named_before_retirement(reader: Reader, bundle: Bundle, found: Sequence[Evidence]) -> list[Evidence]:
    """A retired key's signature counts if the key's last record of some label, or one before it, names it."""
    last_records = {pair for item in found for pair in (item.party.retired_at or {}).items()}
    for place, digest in sorted(last_records):
        product, _, label = place.partition(":")
        if product != bundle.product or label not in reader.policy.labels:
            continue
        chain = reader.chain(product, label)
        for record in walk(chain, chain.content.record(digest)):
            named = {
                name for change in record.changes.values() if change.bundle == bundle.digest for name in change.evidence
            }
            evidence = [chain.relied_on(chain.content.evidence(name), record) for name in sorted(named)]
            if any(item.before_retirement and item.statement.about(bundle.digest, SIGNATURE) for item in evidence):
                return evidence
    return []


def best_case(reader: Reader, bundle: Bundle, label: str, change: Change, mover: Party, time: datetime) -> Case:
    """The bundle's claim to `label` with all the evidence that the store has for it."""
    case = Case(label, bundle, (), change, mover, time)
    gates = [reader.policy.gates(bundle.product, name) for name in gated_labels(reader.policy, case)]
    if after := next((item.after for item in reversed(gates) if item.after), None):
        soaked = soaked_promotion(reader, bundle, *after)
        case = replace(case, change=replace(change, after=soaked.digest if soaked else None))
        chain_of = partial(reader.chain, bundle.product)
        case = replace(case, earlier=earlier_promotions(reader.content(bundle.product), case, chain_of))
    evidence = more_evidence(reader, case)
    change = replace(case.change, evidence=digests_of(evidence))
    return replace(case, evidence=tuple(evidence), change=change, edit=reader.edit_of(bundle, evidence))


def more_evidence(reader: Reader, case: Case) -> list[Evidence]:
    """Statements by the policy's present signers that could count for `case`, beyond those that it has."""
    policy, bundle = reader.policy, case.bundle
    labels = [case.label, *([PRODUCTION] if case.label == CANARY and PRODUCTION in policy.labels else [])]
    gates = [policy.gates(bundle.product, label) for label in labels]
    subjects = [bundle.digest]
    if any(item.tool_review for item in gates) and bundle.toolset.tools:
        subjects.append(bundle.spec.toolset.digest)
    if any(item.signed_weights for item in gates):
        subjects.extend(filter(is_digest, bundle.outside_digests.values()))

    def closed(found: list[Evidence]) -> set[str]:
        evidence = (*case.evidence, *found)
        checks = decide(policy, replace(case, evidence=evidence, edit=reader.edit_of(bundle, evidence)), reader.clock())
        return {check.name for check in checks if not check.ok}

    found = discover(reader.content(bundle.product), subjects, lambda found: closed(found) <= _NOT_FOUND_BY_TAG)
    # Only a bundle that a publisher signed may send a reader to other registries.
    if "signedWeights" in (still := closed(found)) and "signature" not in still:
        found += builder_signatures(reader, bundle)
    relevant = [item for item in found if item not in case.evidence and _bears_on(bundle, item)]
    # Statements that cannot count are kept only to explain a refusal.
    return (
        relevant if closed(found) else [item for item in relevant if item.party.names and item.party.retired_at is None]
    )


def digests_of(evidence: Sequence[Evidence]) -> tuple[str, ...]:
    return tuple(sorted(item.digest for item in evidence))


def _bears_on(bundle: Bundle, item: Evidence) -> bool:
    statement = item.statement
    if statement.predicate_type == SIGNATURE:
        return not statement.subjects.isdisjoint([bundle.digest, *bundle.outside_digests.values()])
    return statement.predicate_type in _GATE_STATEMENTS


def _all_ok(checks: Sequence[Check]) -> bool:
    return all(check.ok for check in checks)
