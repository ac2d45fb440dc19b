"""Which definitions operators own, and their versions. It is kept like a label, in the chain `owners`."""

from collections.abc import Sequence
from contextlib import suppress

from catalogctl.fetch.chain import Chain, Head
from catalogctl.fetch.history import walk
from catalogctl.model.bundle import Bundle
from catalogctl.model.errors import Untrusted, VerificationError, WrongName
from catalogctl.model.member import Member
from catalogctl.model.names import definition_of, definition_scope
from catalogctl.model.record import Change, Record
from catalogctl.model.statement import SIGNATURE
from catalogctl.model.tags import record_signature_tag
from catalogctl.model.value import Value, cached_property
from catalogctl.verify.bounds import beyond_an_edit
from catalogctl.verify.decision import publisher_signature
from catalogctl.verify.facts import Edit, Evidence, SignedRecord
from catalogctl.verify.policy import OPERATOR, Policy

Name = tuple[str, str]


class Owned(Value):
    """A definition that operators own. Each list starts with the hand-over, and goes on with every edit since."""

    kind: str
    id: str
    records: tuple[SignedRecord, ...]
    versions: tuple[Member, ...]

    @property
    def seq(self) -> int:
        return self.records[-1].record.seq

    @property
    def editors(self) -> frozenset[str]:
        return frozenset().union(*(signed.signature.party.names for signed in self.records[1:]))

    def has_had(self, member: Member) -> bool:
        return any(version.version == member.version for version in self.versions)


class Owners:
    def __init__(self, chain: Chain, head: Head) -> None:
        self.chain = chain
        self.head = head
        self._content = chain.content

    @cached_property
    def current(self) -> dict[Name, Owned]:
        record = self.head.record
        names = map(definition_of, record.state.live_scopes if record else ())
        return {name: self.owned(*name) for name in names}

    def owned(self, kind: str, id: str) -> Owned:
        """One definition that has an entry. What is wrong with another does not matter here."""
        try:
            return self._owned(kind, id)
        except VerificationError as error:
            error.place = str(self.chain.ref)
            error.hint = (
                f"If a signer has left, list their key as retired in the policy. To drop the operators' versions, "
                f"run `catalogctl own {self.chain.ref.product} {kind}/{id} --by code --discard`."
            )
            raise

    def edit_of(self, bundle: Bundle) -> Edit | None:
        """The newest edit that made this bundle. It stands after the definitions have gone back to code."""
        for record in self._history:
            for change in record.changes.values():
                if change.base and change.bundle == bundle.digest:
                    return self._edit(record, change)
        return None

    def past_editors(self, bundle: Bundle) -> frozenset[str]:
        """Who edited the versions in `bundle` that have gone back to code, whatever their roles are now."""
        names: set[str] = set()
        # By scope, since the return that was passed last: whether the bundle has what the operators left.
        holds: dict[str, bool | None] = {}
        for record in self._history:
            for scope, change in record.changes.items():
                member = bundle.member(*definition_of(scope))
                if member and not change.bundle:
                    holds[scope] = None
                elif member and change.bundle and change.base and scope in holds:
                    with suppress(VerificationError):
                        if holds[scope] is None:
                            left = self._content.bundle(change.bundle).member(member.kind, member.id)
                            holds[scope] = left is not None and left.version == member.version
                        if holds[scope] and (found := self._content.find_manifest(record_signature_tag(record.digest))):
                            names |= self._content.keep_evidence(found).party.names
        return frozenset(names)

    def _edit(self, record: Record, change: Change) -> Edit:
        assert change.base
        signed, base = self.chain.signed(record), self._content.bundle(change.base)
        live = [scope for scope in record.state.live_scopes if base.member(*definition_of(scope))]
        trails = {definition_of(scope): self._trail(record, scope) for scope in live}
        evidence = (self.chain.relied_on(self._content.evidence(digest), record) for digest in change.evidence)
        revoked = self._content.policy.revoked
        return Edit(
            signed,
            base,
            tuple(item for item in evidence if item.statement.about(base.digest, SIGNATURE)),
            frozenset(name for name, trail in trails.items() if trail[0].record.digest not in revoked),
            signed.signature.party.names.union(
                *(item.signature.party.names for trail in trails.values() for item in trail[1:])
            ),
        )

    @cached_property
    def _history(self) -> list[Record]:
        """All of it, with each step checked: the last step alone would let an operator forge what it owns."""
        return list(walk(self.chain, self.head.record)) if self.head.record else []

    def _trail(self, newest: Record, scope: str) -> list[SignedRecord]:
        trail: list[SignedRecord] = []
        for record in self._history:
            if record.seq <= newest.seq and scope in record.changes:
                trail.insert(0, self.chain.signed(record))
                if record.header.action == "own":
                    break
        return trail

    def _is_void(self, record: Record, scope: str) -> bool:
        """Whether an edit is revoked or out of bounds. A push would otherwise put a publisher's signature on it."""
        policy, change = self._content.policy, record.changes[scope]
        if record.digest in policy.revoked:
            return True
        # Only this definition's signers are judged, so that a fault in another's history stays there.
        base, bundle = self._content.bundle(change.base or ""), self._content.bundle(change.bundle or "")
        if beyond_an_edit(base, bundle, set(map(definition_of, record.state.live_scopes))):
            return True
        evidence = [self.chain.relied_on(self._content.evidence(digest), record) for digest in change.evidence]
        if not (of_base := publisher_signature(policy, base, evidence)).ok:
            raise Untrusted(f"the edit in record {record.seq} does not count: {of_base.detail}")
        return False

    def _owned(self, kind: str, id: str) -> Owned:
        assert self.head.record
        scope = definition_scope(kind, id)
        trail = self._trail(self.head.record, scope)
        if trail[0].record.digest in self._content.policy.revoked:
            del trail[1:]
        while len(trail) > 1 and self._is_void(trail[-1].record, scope):
            trail.pop()
        versions = []
        for signed in trail:
            member = self._content.bundle(signed.record.changes[scope].bundle or "").member(kind, id)
            if member is None:
                raise WrongName(f"record {signed.record.seq} of {self.chain.ref} names a bundle without {kind}/{id}")
            versions.append(member)
        return Owned(kind, id, tuple(trail), tuple(versions))


def may_be_an_edit(policy: Policy, bundle: Bundle, evidence: Sequence[Evidence]) -> bool:
    """Whether an operator signed it and no publisher did. Only then is the chain of owners worth reading."""
    operators = policy.members(bundle.product, OPERATOR)
    signed = any(
        item.party.names & operators
        and item.statement.about(bundle.digest, SIGNATURE)
        and policy.revoked.isdisjoint([item.digest, item.statement.digest])
        for item in evidence
    )
    return signed and not publisher_signature(policy, bundle, evidence).ok
