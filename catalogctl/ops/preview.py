"""A reader that sees planned moves as made, so that a move which builds on another can be judged before either."""

import os

from catalogctl.fetch.chain import Chain, Head, Wanted
from catalogctl.fetch.reader import Reader
from catalogctl.model.manifest import Artifact
from catalogctl.model.record import Header, Record
from catalogctl.model.statement import RecordPredicate, Statement, build_statement
from catalogctl.publish.move import Move
from catalogctl.verify.facts import Evidence, SignedRecord
from catalogctl.verify.policy import Party


class Preview(Reader):
    """For planning only: nothing that rests on an assumed move may be written."""

    def __init__(self, real: Reader) -> None:
        vars(self).update(vars(real))
        self._real = real
        self._assumed_heads: dict[tuple[str, str], Head] = {}
        self._assumed: dict[str, SignedRecord] = {}

    def assume(self, move: Move, party: Party) -> None:
        product, label, seq, policy = move.ref.product, move.ref.label, move.start.top + 1, self.policy
        header = Header(policy.domain, product, label, seq, os.urandom(16).hex(), move.action, move.time, policy.digest)
        record = Record.build(header, move.start.record, move.changes, move.lifts)
        predicate = RecordPredicate(policy.domain, product, label, seq)
        statement = Statement.read(build_statement([record.digest], predicate.type, predicate))
        self.content(product).adopt(record, Artifact(b""))
        self._assumed[record.digest] = SignedRecord(record, Evidence(statement.digest, record.digest, statement, party))
        self._assumed_heads[product, label] = Head(record, seq, settled=True)

    def head(self, product: str, label: str, wanted: Wanted = lambda record: ()) -> Head:
        return self._assumed_heads.get((product, label)) or self._real.head(product, label, wanted)

    def chain(self, product: str, label: str) -> Chain:
        return _PreviewChain(self._real.chain(product, label), self._assumed)


class _PreviewChain(Chain):
    def __init__(self, real: Chain, assumed: dict[str, SignedRecord]) -> None:
        vars(self).update(vars(real))
        self._assumed = assumed

    def signed(self, record: Record) -> SignedRecord:
        return self._assumed.get(record.digest) or super().signed(record)
