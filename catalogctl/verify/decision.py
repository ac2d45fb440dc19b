"""The decision: one pure function of policy, signed facts and clock, shared by writers and every kind of reader."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from catalogctl.model.bundle import Bundle
from catalogctl.model.digests import short
from catalogctl.model.errors import CatalogError, Expired, GateClosed, Revoked, Untrusted
from catalogctl.model.record import Record
from catalogctl.model.statement import SIGNATURE
from catalogctl.model.times import format_duration, format_instant
from catalogctl.verify.bounds import beyond_an_edit
from catalogctl.verify.facts import Case, Check, Edit, Evidence
from catalogctl.verify.gates import gate_checks
from catalogctl.verify.policy import PUBLISHER, Policy

MAX_BREAK_GLASS = timedelta(hours=24)
BREAK_GLASS = "break-glass"
MAX_AGE = "maxAge"

# Without a bound, a record dated far ahead would stay fresh for as long as its signer liked.
MAX_CLOCK_SKEW = timedelta(minutes=5)


def decide(policy: Policy, case: Case, now: datetime) -> list[Check]:
    """Every check of a bundle's claim to a label. It may be served if all are ok."""
    checks = [*bundle_checks(policy, case.bundle, case.evidence, case.edit), *gate_checks(policy, case)]
    if case.change.expires:
        checks.append(_expiry(case.change.expires, case.time, now))
    return checks


def bundle_checks(
    policy: Policy, bundle: Bundle, evidence: Sequence[Evidence], edit: Edit | None = None
) -> list[Check]:
    """What holds for every use of a bundle, whatever its label."""
    signature = publisher_signature(policy, bundle, evidence)
    if edit and not signature.ok:
        signature = _operator_signature(policy, bundle, edit)
    return [signature, not_revoked(policy, bundle)]


def freshness(policy: Policy, head: Record, now: datetime) -> list[Check]:
    """The one check that fails `verify` and still lets readers serve."""
    header = head.header
    max_age = policy.gates(header.product, header.label).max_age
    if max_age is None:
        return []
    age = now - head.time
    hint = f"Run `catalogctl renew {header.product}:{header.label}`. If someone did, newer records are being hidden."
    if age < -MAX_CLOCK_SKEW:
        return [Check.failed(MAX_AGE, Expired(f"the label is dated {format_duration(-age)} in the future", hint=hint))]
    detail = f"the label was signed {format_duration(age)} ago, and its maxAge is {format_duration(max_age)}"
    return [Check(MAX_AGE, detail, Expired(detail, hint=hint) if age > max_age else None)]


def refusal(checks: Iterable[Check], place: str) -> CatalogError | None:
    """All that failed, as one error of the first failure's kind."""
    errors = list({str(check.error): check.error for check in checks if check.error}.values())
    if not errors:
        return None
    hints = dict.fromkeys(error.hint for error in errors if error.hint)
    combined = type(errors[0])("; ".join(error.message for error in errors), hint=" ".join(hints) or None)
    combined.place = place
    return combined


def publisher_signature(policy: Policy, bundle: Bundle, evidence: Sequence[Evidence]) -> Check:
    signatures = [item for item in evidence if item.statement.about(bundle.digest, SIGNATURE)]
    refusals = [item.refusal(policy, bundle.product, PUBLISHER) for item in signatures]
    if None in refusals:
        return Check("signature", f"signed by {signatures[refusals.index(None)].party}")
    why = "; ".join(dict.fromkeys(filter(None, refusals))) or "it has no signature"
    return Check.failed(
        "signature",
        Untrusted(
            f"no publisher has signed the bundle {short(bundle.digest)}: {why}",
            hint="Run `catalogctl push` with a publisher's key.",
        ),
    )


def revoked_in_base(policy: Policy, base: Bundle, bundle: Bundle) -> Revoked | None:
    """An edit gives new digests to the bundle and to all that links to it, which must not undo a revocation."""
    found = [f"the bundle {base.digest}"] if base.digest in policy.revoked else []
    found += [
        f"the {old.kind} {old.id} ({old.digest})"
        for old in base.members
        if old.digest in policy.revoked and (new := bundle.member(old.kind, old.id)) and new.version == old.version
    ]
    if not found:
        return None
    return Revoked(f"the edit is made from {found[0]}, which is revoked", hint="Make the edit on another bundle.")


def _operator_signature(policy: Policy, bundle: Bundle, edit: Edit) -> Check:
    operator, base = edit.record.signature.party, short(edit.base.digest)
    of_base = publisher_signature(policy, edit.base, edit.base_evidence)
    if beyond := beyond_an_edit(edit.base, bundle, edit.owned):
        cause = f"it changes {beyond}"
    elif not of_base.ok:
        cause = of_base.detail
    elif edit.record.record.digest in policy.revoked:
        cause = "its record is revoked"
    elif revoked := revoked_in_base(policy, edit.base, bundle):
        return Check.failed("signature", revoked)
    else:
        return Check("signature", f"edited by the operator {operator}, from {base}, {of_base.detail}")
    error = Untrusted(f"{operator}'s edit of {base} does not count: {cause}", hint="Push it with a publisher's key.")
    return Check.failed("signature", error)


def not_revoked(policy: Policy, bundle: Bundle) -> Check:
    parts = {digest: what for what, digest in bundle.outside_digests.items()}
    parts |= {member.digest: f"{member.kind} {member.id}".strip() for member in bundle.members}
    parts[bundle.digest] = "bundle"
    found = [f"the {what} ({digest}) is revoked" for digest, what in parts.items() if digest in policy.revoked]
    if found:
        return Check.failed("revoked", Revoked("; ".join(found), hint="Promote or roll back to another bundle."))
    return Check("revoked", "nothing in the bundle is revoked")


def _expiry(expires: datetime, moved: datetime, now: datetime) -> Check:
    until = format_instant(expires)
    if expires - min(moved, now) > MAX_BREAK_GLASS:
        error = GateClosed(f"the break-glass lasts until {until}, more than 24h ahead", hint="Use 24h or less.")
        return Check.failed(BREAK_GLASS, error)
    if now >= expires:
        hint = "Promote the bundle through its gates to keep it, or roll back."
        return Check.failed(BREAK_GLASS, Expired(f"the break-glass expired at {until}", hint=hint))
    return Check(BREAK_GLASS, f"gates are skipped until {until}")
