"""When a record is valid, and when it gives a scope its bundle."""

from catalogctl.model.digests import short
from catalogctl.model.errors import BrokenHistory, Malformed, Revoked, Untrusted, WrongName
from catalogctl.model.names import CANARY, OWNERS, split_scope
from catalogctl.model.record import Action, Change, Entry, Header, Record, ancestors_after, state_of
from catalogctl.model.statement import RecordPredicate
from catalogctl.verify.facts import Evidence, SignedRecord
from catalogctl.verify.policy import ON_CALL, OPERATOR, PUBLISHER, RELEASER, Policy

ROLES_FOR: dict[Action, tuple[str, ...]] = {
    "promote": (RELEASER,),
    "retire": (RELEASER,),
    "renew": (RELEASER,),
    "break-glass": (ON_CALL,),
    "rollback": (RELEASER, ON_CALL),
    "abort": (RELEASER, ON_CALL),
    "confirm": (RELEASER, ON_CALL),
}

OWNERS_ROLES_FOR: dict[Action, tuple[str, ...]] = {
    "own": (PUBLISHER,),
    "edit": (OPERATOR,),
    "return": (PUBLISHER, OPERATOR),
    "renew": (PUBLISHER,),
    "confirm": (PUBLISHER, OPERATOR),
}


def roles_for(label: str, action: Action) -> tuple[str, ...]:
    if roles := (OWNERS_ROLES_FOR if label == OWNERS else ROLES_FOR).get(action):
        return roles
    raise Malformed(f"{action} is not an action of {label}")


def check_names(policy: Policy, product: str, label: str, record: Record, seq: int | None = None) -> None:
    header = record.header
    for what, found, wanted in (
        ("domain", header.domain, policy.domain),
        ("product", header.product, product),
        ("label", header.label, label),
        ("round", header.seq, seq or header.seq),
    ):
        if found != wanted:
            raise WrongName(f"the record {short(record.digest)} is for the {what} {found!r}, not {wanted!r}")


def check_signature(policy: Policy, record: Record, signature: Evidence) -> None:
    """Its signature is a record's, is about this record, and comes from a role that may take its action."""
    header = record.header
    what = f"record {header.seq} ({header.action}, {short(record.digest)})"
    if refusal := signature.refusal(policy, header.product, *roles_for(header.label, header.action)):
        raise Untrusted(f"{what} is not trusted: {refusal}")
    signature.statement.refuse_newer_version_of(RecordPredicate.type)
    wanted = RecordPredicate(header.domain, header.product, header.label, header.seq)
    if signature.statement.predicate(RecordPredicate, record.digest) != wanted:
        raise WrongName(f"the signature stored for {what} is another kind of statement, or about something else")


def check_step(record: Record, previous: Record | None) -> None:
    """It follows from the previous record by its declared changes alone, and its action allows each of them."""
    header = record.header
    what = f"record {header.seq} ({short(record.digest)})"
    if record.ancestors != ancestors_after(previous) or (previous and previous.seq >= record.seq):
        raise BrokenHistory(f"{what} names ancestors that are not those of the record before it")
    before = state_of(previous)
    if record.stored_state != before.after(header, record.changes, record.lifts):
        raise BrokenHistory(f"the scopes and holds in {what} are not the previous record's plus its declared changes")
    if not all(_allowed(header, scope, change) for scope, change in record.changes.items()):
        raise Malformed(f"{what} makes a change that a {header.action} of {header.label} cannot make")
    for scope, change in record.changes.items() if header.action == "edit" else ():
        entry = before.entries.get(scope)
        if not (entry and entry.bundle and change.set_by == (entry.set_by or entry.changed_in)):
            raise BrokenHistory(f"{what} edits {scope}, which no operator owned then")
    if (record.lifts or header.action == "break-glass") and not (header.reason or "").strip():
        raise Malformed(f"{what} lifts a hold or breaks glass without a reason")
    if any(
        header.action not in ("promote", "break-glass") or record.changes.get(scope, Change()).bundle != hold.bundle
        for scope, hold in record.lifts
    ):
        raise Malformed(f"{what} lifts a hold on a bundle that it does not promote")
    for scope, hold in record.stored_state.holds:
        if scope in record.changes and record.changes[scope].bundle == hold.bundle:
            raise BrokenHistory(f"{what} puts {short(hold.bundle)} into {scope}, where it is held")


def _allowed(header: Header, scope: str, change: Change) -> bool:
    action, label = header.action, header.label
    if action not in (OWNERS_ROLES_FOR if label == OWNERS else ROLES_FOR) or (change.base is not None) != (
        action == "edit"
    ):
        return False
    match action:
        case "own":
            return change.bundle is not None and change == Change(change.bundle)
        case "edit":
            return change.bundle is not None and (change.canary, change.expires, change.after) == (None, None, None)
        case "promote" | "break-glass":
            return (
                change.bundle is not None
                and change.set_by is None
                and (change.canary is not None) == (label == CANARY)
                and (change.expires is not None) == (action == "break-glass")
            )
        case "rollback":
            restores = (
                change == Change(change.bundle, change.evidence, change.set_by) and change.bundle and change.set_by
            )
            back_to_its_cell = change == Change() and split_scope(scope)[1] is not None
            return label != CANARY and bool(restores or back_to_its_cell)
        case "abort":
            return label == CANARY and change == Change()
        case "retire" | "return":
            return change == Change()
        case "renew" | "confirm":
            return False


def setting_change(policy: Policy, scope: str, entry: Entry, setter: SignedRecord, changer: SignedRecord) -> Change:
    """The change by which `setter` gave `scope` the entry's bundle. `changer` is the same record, or its rollback."""
    change = setter.record.changes.get(scope)
    made = changer.record.changes.get(scope)
    what = f"record {setter.record.seq} ({short(setter.record.digest)})"
    if change is None or change.bundle != entry.bundle:
        raise WrongName(f"{what} does not give {scope} the bundle {entry.bundle}")
    if made is None or (changer.record.seq, made.bundle, made.set_by) != (entry.seq, entry.bundle, entry.set_by):
        raise WrongName(f"record {changer.record.seq} did not make the entry that {scope} has")
    for record, its_change in ((setter.record, change), (changer.record, made)):
        if not _allowed(record.header, scope, its_change):
            raise Malformed(f"record {record.seq} makes a change that a {record.header.action} cannot make")
    if entry.set_by and setter.record.header.action != "promote":
        raise WrongName(f"{what} is a {setter.record.header.action}, and a rollback restores only a promotion")
    for record in (setter.record, changer.record):
        if record.digest in policy.revoked:
            message = f"record {record.seq} ({short(record.digest)}), which set {scope}, is revoked"
            raise Revoked(message, hint="Promote or roll back the scope.")
    return change
