"""Promoting several targets together: every gate is checked before any label moves."""

from collections.abc import Sequence
from functools import partial

from catalogctl.model.bundle import Bundle
from catalogctl.model.errors import NotFound, VerificationError
from catalogctl.model.refs import DigestRef
from catalogctl.model.tags import content_tag
from catalogctl.publish.commit import carry_out
from catalogctl.publish.move import Moved, Mover
from catalogctl.publish.promote import Promotion, Wish, plan_promotion
from catalogctl.publish.targets import Target
from catalogctl.store.content import ReadsLag


def promote_all(mover: Mover, targets: Sequence[Target], just_pushed: Sequence[Bundle] = ()) -> list[Moved]:
    """One record for each product and label. A dry run takes `just_pushed` as published and signed."""
    for bundle in just_pushed:
        mover.reader.content(bundle.product).adopt_bundle(bundle)
    wishes: dict[tuple[str, str], list[Wish]] = {}
    for target in targets:
        wishes.setdefault((target.product, target.label), []).append(target.wish)
    unsigned = frozenset(bundle.digest for bundle in just_pushed if mover.dry_run)
    promotions = [
        Promotion(product, label, tuple(its), about_to_be_signed=unsigned) for (product, label), its in wishes.items()
    ]
    reader, written = mover.reader, () if mover.dry_run else just_pushed
    if written and reader.settle:
        reader.sleep(reader.settle)
    try:
        moves = reader.store.gather(partial(plan_promotion, mover, item) for item in promotions)
    except (NotFound, VerificationError):
        # A bundle's tag is the last thing that a push writes.
        for bundle in written:
            if not reader.store.repository(bundle.product).has_manifest(content_tag("bundle", bundle.digest)):
                raise ReadsLag("the bundle", place=str(DigestRef(bundle.product, bundle.digest))) from None
        raise
    return carry_out(mover, moves)
