"""Which definitions operators own, and their versions. It is kept like a label, in the chain `owners`."""

from collections.abc import Sequence

from catalogctl.model.bundle import Bundle
from catalogctl.model.errors import WrongName
from catalogctl.model.member import Member
from catalogctl.model.names import definition_of
from catalogctl.model.record import Record
from catalogctl.model.statement import SIGNATURE
from catalogctl.model.value import Value, cached_property
from catalogctl.reader.chain import Chain, Head
from catalogctl.reader.history import walk
from catalogctl.trust.decision import publisher_signature
from catalogctl.trust.facts import Edit, Evidence, SignedRecord
from catalogctl.trust.policy import OPERATOR, Policy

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
        owned = (self._owned(record, scope) for scope in record.state.live_scopes) if record else ()
        return {(item.kind, item.id): item for item in owned}

    def edit_of(self, bundle: Bundle) -> Edit | None:
        """The newest edit that made this bundle. It stands after the definitions have gone back to code."""
        for record in self._history:
            change = next(
                (item for item in record.changes.values() if item.base and item.bundle == bundle.digest), None
            )
            if change and change.base:
                signed, live = self.chain.signed(record), record.state.live_scopes
                trails = [self._trail(record, scope) for scope in live]
                evidence = (self.chain.relied_on(self._content.evidence(digest), record) for digest in change.evidence)
                return Edit(
                    signed,
                    self._content.bundle(change.base),
                    tuple(item for item in evidence if item.statement.about(change.base, SIGNATURE)),
                    frozenset(map(definition_of, live)),
                    frozenset().union(*(item.signature.party.names for trail in trails for item in trail[1:])),
                )
        return None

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

    def _owned(self, newest: Record, scope: str) -> Owned:
        kind, id = definition_of(scope)
        trail = self._trail(newest, scope)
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
    signed = any(item.party.names & operators and item.statement.about(bundle.digest, SIGNATURE) for item in evidence)
    return signed and not publisher_signature(policy, bundle, evidence).ok
