"""What is left to do in a wave, and its moves. The plan and the run both go by this."""

from collections.abc import Collection, Sequence
from datetime import datetime

from catalogctl.fetch.label import Label
from catalogctl.fetch.reader import Reader
from catalogctl.fetch.soak import soaked_promotion
from catalogctl.model.names import CANARY, PRODUCTION
from catalogctl.model.value import Value
from catalogctl.ops.rollout.route import Leg
from catalogctl.publish.move import Move, Mover
from catalogctl.publish.promote import CanaryTerms, Promotion, Wish, plan_promotion


class Trial(Value):
    """The wave's other cells have passed, or are new and follow their bundle's canary into production."""

    product: str
    leg: Leg
    canary: Sequence[str]
    # Cells that are tried in production itself.
    direct: Sequence[str]

    @property
    def cells(self) -> dict[str, Sequence[str]]:
        """By the label in which they are tried. Empty if the wave has passed."""
        return {label: cells for label, cells in ((CANARY, self.canary), (PRODUCTION, self.direct)) if cells}

    def plan(self, mover: Mover, label: str, cells: Sequence[str]) -> Move:
        groups: dict[tuple[str, CanaryTerms | None], list[str]] = {}
        for cell in cells:
            terms = self.leg.terms[cell] if label == CANARY else None
            groups.setdefault((self.leg.bundles[cell], terms), []).append(cell)
        wishes = tuple(Wish(digest, tuple(its), terms) for (digest, terms), its in groups.items())
        return plan_promotion(mover, Promotion(self.product, label, wishes))

    def soaked_at(self, reader: Reader) -> datetime:
        """Once its cells have moved: when the wave's soak ends, and any that production asks of a canary."""
        content = reader.content(self.product)
        records = {
            reader.head(self.product, label).state.entries[cell].changed_in
            for label, cells in self.cells.items()
            for cell in cells
        }
        ends = [content.brief_record(digest).time + self.leg.soak for digest in records if digest]
        after = reader.policy.gates(self.product, PRODUCTION).after
        if after and after[0] == CANARY:
            for digest in self.leg.by_bundle(self.canary):
                if promotion := soaked_promotion(reader, content.bundle(digest), *after):
                    ends.append(promotion.time + after[1])
        return max(ends)


def trial_of(production: Label, leg: Leg, passed: Collection[str]) -> Trial:
    state = production.state
    due = [cell for cell in leg.bundles if cell not in passed]
    canary = [cell for cell in due if cell in leg.terms and state.bundle(cell) not in (None, leg.bundles[cell])]
    tried = leg.by_bundle(canary)
    direct = [cell for cell in due if cell not in canary and (state.bundle(cell) or leg.bundles[cell] not in tried)]
    return Trial(production.chain.ref.product, leg, canary, direct)
