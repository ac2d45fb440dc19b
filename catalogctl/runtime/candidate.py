"""From verdicts to tables: each scope is checked against the worker, or stays on its last known good. No I/O."""

import copy
from collections.abc import Mapping
from functools import cache

from catalogctl.fetch.label import Label, Verdict
from catalogctl.fetch.reader import Reader
from catalogctl.fetch.served import Served
from catalogctl.model.digests import short
from catalogctl.model.errors import CatalogError, Held
from catalogctl.model.names import CANARY, split_scope
from catalogctl.model.refs import LabelRef
from catalogctl.model.value import replace
from catalogctl.runtime.judging import Judged, judge, label_at
from catalogctl.runtime.release import Denials, Prepared, Release, Source
from catalogctl.runtime.snapshot import Basis, Origin
from catalogctl.runtime.table import Slot, Table, unconfirmed
from catalogctl.runtime.worker import Worker


class Candidate:
    """One build. Each bundle is prepared, checked and activated once, however many scopes get it.

    Tables keep copies of errors: a traceback would keep this build, and through it every build before.
    """

    def __init__(
        self, reader: Reader, ref: LabelRef, worker: Worker, denials: Denials, serving: Mapping[str, Table], fresh: bool
    ) -> None:
        """`fresh` says whether the registry has just given these records."""
        self._reader = reader
        self._ref = ref
        self._worker = worker
        self._denials = denials
        self._fresh = fresh
        self._active = {
            release.bundle_digest: release._prepared for table in serving.values() for release in table.releases
        }
        self._refused: dict[str, CatalogError] = {}
        self._slots: dict[tuple[object, ...], tuple[Slot, CatalogError | None]] = {}
        self._label = cache(lambda digest: label_at(reader, ref.product, ref.label, digest))

    def tables(self, bases: Mapping[str, Basis], earlier: Mapping[str, Basis]) -> dict[str, Table]:
        """A scope that fails goes back to the record that `earlier` served it from."""
        together: dict[tuple[Origin | None, str | None], list[str]] = {}
        for cell, basis in bases.items():
            together.setdefault((basis.head, basis.other), []).append(cell)
        tables: dict[str, Table] = {}
        for cells in together.values():
            try:
                judged = judge(self._reader, self._ref, bases[cells[0]], set(cells))
            except CatalogError as raised:
                error = copy.copy(raised)
                tables |= {cell: Table(bases[cell], Slot(None, error), {}, failures={cell: error}) for cell in cells}
            else:
                tables |= {cell: self._table(judged, cell, bases[cell], earlier.get(cell)) for cell in cells}
        return tables

    def _table(self, judged: Judged, cell: str, basis: Basis, earlier: Basis | None) -> Table:
        label, scopes = judged.label, judged.cells[cell]
        slots: dict[str, Slot] = {}
        failures: dict[str, CatalogError] = {}
        kept: dict[str, Origin] = {}
        canary_failure = judged.other_error
        source: Source = "code" if basis.head and basis.head.from_code else "published"
        for scope, item in scopes.items():
            slots[scope], problem = self._slot(label, judged.other, item, source)
            if slots[scope].release:
                canary_failure = canary_failure or problem or item.canary_error
            elif problem:
                failures[scope] = problem
                origin = earlier.kept.get(scope, earlier.head) if earlier else None
                if origin and (slot := self._kept(origin, scope)):
                    slots[scope], kept[scope] = slot, origin
            if basis.later and (withdrawn := self._withdrawn(basis.later, scope, slots[scope])):
                slots[scope], failures[scope] = Slot(None, withdrawn), withdrawn
        if self._ref.label == CANARY and judged.other:
            # A tenant with its own production entry is outside its cell's canary.
            outside = (scope for scope in judged.other.state.live_scopes if split_scope(scope)[0] == cell)
            slots = dict.fromkeys(outside, Slot(None, label.nothing_at(None))) | slots
        ends = [judged.ends[scope] for scope in scopes if scope in judged.ends]
        ends += [end for slot in slots.values() if (end := slot.ends)]
        max_age = self._reader.policy.gates(self._ref.product, self._ref.label).max_age
        return Table(
            basis=replace(basis, kept=kept),
            cell=slots.pop(cell) if cell in slots else Slot(None, label.nothing_at(cell)),
            tenants={scope.partition("/")[2]: slot for scope, slot in slots.items()},
            wanted=scopes[cell].verdict.entry.bundle if cell in scopes else None,
            failures=failures,
            notes=tuple(
                dict.fromkeys(note for item in scopes.values() if not item.canary_error for note in item.notes)
            ),
            canary_failure=copy.copy(canary_failure),
            expires=min((end for end in ends if end > label.now), default=None),
            stale_at=label.record.time + max_age if label.record and max_age else None,
        )

    def _slot(
        self, label: Label, canaries: Label | None, item: Served, source: Source
    ) -> tuple[Slot, CatalogError | None]:
        """With the error of its release, or else of its canary. Scopes that fare alike share a slot."""
        if error := copy.copy(item.verdict.error):
            return Slot(None, error), error
        terms = item.canary.change.canary if item.canary and item.canary.change else None
        shape = (terms.percent, terms.shadow_sample_rate, item.canary.entry.bundle) if item.canary and terms else None
        key = (label, item.verdict.entry.bundle, shape, source)
        if key not in self._slots:
            release = None
            try:
                release = self._release(label, item.verdict, source)
                slot = Slot(release)
                if item.canary and canaries and terms:
                    canary, rate = self._release(canaries, item.canary, source), terms.shadow_sample_rate
                    shadow = (replace(canary, is_shadow=True), rate * 100) if rate else None
                    slot = Slot(replace(release, _shadow=shadow), None, canary, terms.percent)
                self._slots[key] = slot, None
            except CatalogError as raised:
                refusal = copy.copy(raised)
                self._slots[key] = Slot(release, None if release else refusal), refusal
        return self._slots[key]

    def _release(self, label: Label, verdict: Verdict, source: Source) -> Release:
        bundle = verdict.bundle
        assert label.record
        if bundle.digest in self._refused:
            raise self._refused[bundle.digest]
        try:
            prepared = self._active.get(bundle.digest)
            if prepared is None:
                self._worker.check(bundle)
                prepared = Prepared(bundle, self._denials)
            release = prepared.release(label.chain.label, label.record.seq, source, self._worker.app_image)
            if bundle.digest not in self._active:
                self._worker.activate(release if self._fresh else unconfirmed(release))
        except CatalogError as error:
            self._refused[bundle.digest] = error
            raise
        self._active[bundle.digest] = prepared
        return release

    def _withdrawn(self, later: str, scope: str, slot: Slot) -> CatalogError | None:
        """What a later record has retired or rolled back does not come back from an older copy."""
        try:
            label = self._label(later)
        except CatalogError:
            return None
        if scope in label.state.entries and not label.state.bundle(scope):
            return label.nothing_at(scope)
        digest = slot.release.bundle_digest if slot.release else ""
        if any((name, hold.bundle) == (scope, digest) for name, hold in label.state.holds):
            message = f"the only copy at hand is {short(digest)}, which was rolled back"
            return Held(message, place=str(label.ref(scope)), hint="Check the registry.")
        return None

    def _kept(self, origin: Origin, scope: str) -> Slot | None:
        """The last known good, if today's policy and clock still allow it. A canary that fails has none."""
        try:
            label = self._label(origin.record)
            if self._ref.label == CANARY or not label.state.bundle(scope):
                return None
            verdict = label.verdict(scope)
        except CatalogError:
            return None
        slot, _ = self._slot(label, None, Served(verdict), "code" if origin.from_code else "last-known-good")
        ends = verdict.change.expires if verdict.change else None
        return (replace(slot, ends=ends) if ends else slot) if slot.release else None
