"""What the decision takes and what it gives."""

from datetime import datetime

from catalogctl.model.bundle import Bundle
from catalogctl.model.digests import short
from catalogctl.model.errors import CatalogError, Malformed
from catalogctl.model.record import Change, Record
from catalogctl.model.statement import P, Statement
from catalogctl.model.value import Value
from catalogctl.verify.policy import Party, Policy


class Evidence(Value):
    """A statement whose signature has been checked against the policy's keys and identities."""

    # Of the manifest that carries it, and of that manifest's subject. Neither is signed.
    digest: str
    attached_to: str
    statement: Statement
    party: Party
    # Whether a retired key's last record is, or descends from, the record that relies on this statement.
    before_retirement: bool = False

    def readable(self, shape: type[P], subject: str) -> P | None:
        """One that cannot be read opens no gate. Refusing outright would let any one key block a bundle for good."""
        try:
            return self.statement.predicate(shape, subject)
        except Malformed:
            return None

    def refusal(self, policy: Policy, product: str, *roles: str) -> str | None:
        """Why this does not count as the word of one of `roles`, or None if it does."""
        if not self.party.names:
            return "its signature matches no signer in the policy"
        if self.party.retired_at is not None and not self.before_retirement:
            return f"it is signed with a retired key of {self.party}, which signs nothing new"
        if not any(self.party.names & policy.members(product, role) for role in roles):
            return f"its signer, {self.party}, does not have the role {' or '.join(roles)}"
        if {self.digest, self.statement.digest} & policy.revoked:
            return f"the statement {self.statement.digest} is revoked"
        return None


class SignedRecord(Value):
    record: Record
    signature: Evidence


class Edit(Value):
    """An operator's claim that a bundle is `base` with other versions of definitions that operators owned then."""

    record: SignedRecord
    base: Bundle
    base_evidence: tuple[Evidence, ...]
    # By kind and id; a publisher handed each over.
    owned: frozenset[tuple[str, str]]
    # Every operator who has edited one of them since.
    editors: frozenset[str]


class Case(Value):
    """A bundle's claim to a label: as a record made it, or as a writer is about to."""

    label: str
    bundle: Bundle
    evidence: tuple[Evidence, ...]
    change: Change
    mover: Party
    time: datetime
    # The promotion that `change.after` names, and perhaps those that it names in turn; each verified.
    earlier: tuple[Record, ...] = ()
    # A rollback brought it back.
    restored: bool = False
    # For a bundle that no publisher signed.
    edit: Edit | None = None


class Check(Value):
    name: str
    detail: str
    error: CatalogError | None = None

    @classmethod
    def failed(cls, name: str, error: CatalogError) -> "Check":
        return cls(name, error.message, error)

    @classmethod
    def intact(cls, bundle: Bundle) -> "Check":
        return cls("content", f"{short(bundle.digest)} and its {len(bundle.members)} members match their digests")

    @property
    def ok(self) -> bool:
        return self.error is None
