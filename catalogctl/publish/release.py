"""Promoting several targets together: every gate is checked before any label moves."""

from collections.abc import Sequence
from functools import partial

from catalogctl.model.bundle import Bundle
from catalogctl.publish.commit import carry_out
from catalogctl.publish.move import Moved, Mover
from catalogctl.publish.promote import Promotion, Wish, plan_promotion
from catalogctl.publish.targets import Target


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
    return carry_out(mover, mover.reader.store.gather(partial(plan_promotion, mover, item) for item in promotions))
