"""Tries moves out without writing them, so that a move which builds on another can be judged before either is made.

No check is left out. The planned records and bundles are signed with a key that is thrown away, and are read under a
copy of the policy that trusts that key. The real policy does not, so nothing from here can pass for real.
"""

import copy
from datetime import datetime, timedelta

from catalogctl.fetch.product_reader import Head
from catalogctl.model.bundle import Bundle
from catalogctl.model.record import Header, Record
from catalogctl.model.statement import SIGNATURE
from catalogctl.model.value import replace
from catalogctl.publish.attach_statement import signed_attachments
from catalogctl.release.move_plan import MovePlan
from catalogctl.release.record_writer import signed_statements
from catalogctl.release.write_context import WriteContext
from catalogctl.signing.keys import generate_key
from catalogctl.signing.signer import KeySigner
from catalogctl.verify.policy import ON_CALL, PUBLISHER, RELEASER, Credential, Policy

_NAME = "this dry run"


class Simulation:
    def __init__(self, real: WriteContext) -> None:
        self._key = KeySigner(generate_key())
        self._real_policy = real.reader.policy
        self._ahead = timedelta()
        self.reader = real.reader.under(_also_trusting(real.reader.policy, self._key))
        self.reader.clock = lambda: real.reader.clock() + self._ahead
        # Plans are made with this. The mover is still the real signer, whose role and approvals count as they would.
        self.context = replace(real, reader=self.reader)

    def wait_until(self, time: datetime) -> None:
        self._ahead += max(time - self.reader.clock(), timedelta())

    def assume_pushed(self, bundle: Bundle) -> None:
        product = self.reader.product(bundle.product)
        [(_, signature)] = signed_attachments(self._key, [bundle.artifact.descriptor], SIGNATURE, {})
        for artifact in (bundle.artifact, signature):
            product.downloads.add_artifact(artifact)
        product.unstored_evidence.setdefault(bundle.digest, []).append(signature.digest)

    def assume_written(self, plan: MovePlan) -> None:
        product, policy = self.reader.product(plan.ref.product), self._real_policy
        for each in (each for each in plan.records() if each.changes):
            head = product.head(each.ref.label)
            header = Header(
                domain=policy.domain,
                product=product.name,
                label=each.ref.label,
                seq=head.top + 1,
                move=each.id_prefix + _NAME,
                action=each.action,
                time=each.time,
                policy=policy.digest,
                reason=_NAME,
            )
            record = Record.build(header, head.record, each.changes, each.lifts)
            product.downloads.add_artifact(record.artifact)
            for tag, statement in signed_statements(self._key, record, None).items():
                product.downloads.add_artifact(statement, tag)
            # A record that is not settled is never remembered.
            product.set_head(each.ref.label, Head(record, record.seq, settled=False))


def _also_trusting(policy: Policy, key: KeySigner) -> Policy:
    document = copy.deepcopy(dict(policy.document))
    for role in (PUBLISHER, RELEASER, ON_CALL):
        document["roles"][role] = [*document["roles"].get(role, ()), _NAME]
        for overrides in document.get("products", {}).values():
            if role in overrides.get("roles", ()):
                overrides["roles"][role] = [*overrides["roles"][role], _NAME]
    return replace(policy, document=document, credentials=(*policy.credentials, Credential(_NAME, key.principal)))
