"""Pushing the working tree's bundles: as a publisher, keeping what operators own; or as an operator."""

from collections.abc import Mapping, Sequence

from catalogctl.fetch.reader import Reader
from catalogctl.model.errors import Conflict, Untrusted, VerificationError
from catalogctl.publish.move import Mover
from catalogctl.publish.ownership import as_pushed
from catalogctl.publish.push import Publisher, Pushed, push
from catalogctl.source.draft import Draft
from catalogctl.verify.policy import OPERATOR, PUBLISHER


def push_drafts(
    publisher: Publisher, reader: Reader, drafts: Sequence[Draft], exceptions: Mapping[str, str], reason: str | None
) -> list[Pushed]:
    """The drafts have passed lint. `exceptions` are lint's, for the bundles that differ from them."""
    try:
        kept = as_pushed(reader, drafts)
    except Conflict:
        if not _only_operates(publisher, drafts):
            raise
        kept = []
    except VerificationError:
        if publisher.policy:
            raise
        raise Untrusted(
            "operators own definitions here, and without a policy their versions cannot be verified",
            hint="Nothing was pushed. Name the policy with --trust or CATALOG_TRUST.",
        ) from None
    if _only_operates(publisher, drafts):
        from catalogctl.publish.edit import push_as_operator

        mover = Mover(reader, publisher.signer, publisher.dry_run, reason)
        return [push_as_operator(mover, draft, exceptions, publisher.legacy_signatures) for draft in drafts]
    for draft in kept:
        if draft.kept:
            from catalogctl.lint.bundles import require_clean

            require_clean(draft.bundle, exceptions)
    return push(publisher, kept)


def _only_operates(publisher: Publisher, drafts: Sequence[Draft]) -> bool:
    policy, products = publisher.policy, {draft.bundle.product for draft in drafts}
    if not (policy and publisher.signer and all(policy.members(product, OPERATOR) for product in products)):
        return False
    names = policy.party(publisher.signer.principal).names
    return all(
        names & policy.members(name, OPERATOR) and not names & policy.members(name, PUBLISHER) for name in products
    )
