"""The decision: one pure function of policy, signed facts and clock, shared by writers and every kind of reader."""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime, timedelta

from catalogctl.model.bundle import Bundle
from catalogctl.model.digests import short
from catalogctl.model.errors import CatalogError, Expired, GateClosed, InvalidInput, Revoked, Untrusted
from catalogctl.model.record import Record
from catalogctl.model.statement import SIGNATURE
from catalogctl.model.times import format_duration, format_instant
from catalogctl.trust.facts import Case, Check, Edit, Evidence
from catalogctl.trust.gates import gate_checks
from catalogctl.trust.policy import PUBLISHER, Policy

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


def beyond_an_edit(base: Bundle, bundle: Bundle, owned: Collection[tuple[str, str]]) -> str | None:
    """What `bundle` changes in `base` that an operator may not, or None."""
    if bundle.outside_digests != base.outside_digests:
        return "the weights or the image"
    try:
        if base.with_members(m for m in bundle.members if (m.kind, m.id) in owned).digest == bundle.digest:
            return None
    except InvalidInput:
        pass
    versions = {(member.kind, member.id): member.version for member in base.members}
    others = [m for m in bundle.members if versions.get((m.kind, m.id)) != m.version]
    foreign = [f"{m.kind}/{m.id}" for m in others if (m.kind, m.id) not in owned or (m.kind, m.id) not in versions]
    return f"{', '.join(foreign)}, which code owns" if foreign else "the bundle's own fields"


def _operator_signature(policy: Policy, bundle: Bundle, edit: Edit) -> Check:
    operator, base = edit.record.signature.party, short(edit.base.digest)
    of_base = publisher_signature(policy, edit.base, edit.base_evidence)
    if beyond := beyond_an_edit(edit.base, bundle, edit.owned):
        cause = f"it changes {beyond}"
    elif not of_base.ok:
        cause = of_base.detail
    elif edit.record.record.digest in policy.revoked:
        cause = "its record is revoked"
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
