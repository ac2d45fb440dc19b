"""Works out the status of each definition in a product's bundles: its versions, its owner and its next action."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from catalogctl.audit.status.candidates import Candidate
from catalogctl.audit.status.checkout import Checkout, fault_of
from catalogctl.audit.status.documents import Action, DefinitionStatus, Pending, Running, Version, most_urgent
from catalogctl.audit.status.facts import ProductFacts
from catalogctl.audit.status.workers import LoadedBundle, Remedy
from catalogctl.model.bundle import Bundle
from catalogctl.model.names import split_scope
from catalogctl.verify.edit_bounds import DefinitionName

_ORDER = ("prompt", "toolset", "skill", "agent", "model", "serving", "schema", "guardrail")
_UNBUNDLED = Action("nothing", "no bundle references it, so nothing serves it")


@dataclass
class Definitions:
    facts: ProductFacts
    checkout: Checkout
    # Each candidate comes with what keeps it from the label, or None if the label has it.
    candidates: Sequence[tuple[Candidate, Pending | None]]
    loaded: Sequence[LoadedBundle]
    remedies: Sequence[Remedy]

    def all(self) -> list[DefinitionStatus]:
        bundles = [*self._published, *(each.bundle for each in self.loaded if each.bundle)]
        names = {(member.kind, member.id) for bundle in bundles for member in bundle.members if member.id}
        names |= self._drafted | {*self.facts.ownership.owned, *self.checkout.unbundled}
        return [self._status_of(name) for name in sorted(names, key=lambda name: (_ORDER.index(name[0]), name[1]))]

    @cached_property
    def _drafted(self) -> set[DefinitionName]:
        sources = (each for bundle in self.checkout.bundles_of(self.facts.product) for each in bundle.closure())
        return {(source.kind, source.id) for source in sources if source.kind != "bundle"}

    @cached_property
    def _published(self) -> list[Bundle]:
        """The published bundles, with those that are furthest ahead first."""
        ahead = (each.bundle for each, pending in self.candidates if each.bundle and (not pending or pending.published))
        labels = (self.facts.target, *self.facts.labels.values())
        bundles = (*ahead, *(bundle for label in labels for bundle in label.bundles.values()))
        return list({bundle.digest: bundle for bundle in bundles}.values())

    def _status_of(self, name: DefinitionName) -> DefinitionStatus:
        ownership, source, draft = self.facts.ownership, self.checkout.files.get(name), self.checkout.member(*name)
        owned = ownership.owned.get(name)
        published = next(filter(None, (_digest_in(bundle, name) for bundle in self._published)), None)
        if owned and not any(_has_version(bundle, name, owned.versions[-1].version) for bundle in self._published[:1]):
            published = owned.versions[-1].digest
        running = [
            Running(_digest_in(each.bundle, name), each.digest, each.source, each.workers)
            for each in self.loaded
            if each.bundle is None or each.bundle.member(*name)
        ]
        unbundled = not (published or running or name in self._drafted)
        in_code = not published or {each.source for each in running} == {"code"}
        fault = fault_of(source) if source else None
        action = _UNBUNDLED if unbundled else most_urgent([*self._release_actions(name), *self._worker_actions(name)])
        return DefinitionStatus(
            kind=name[0],
            id=name[1],
            path=source.path if source else None,
            draft=draft.digest if draft else None,
            published=published,
            labels={label: self._versions(label, name) for label in self.facts.labels},
            owner="unknown" if ownership.error else "operator" if owned else "code",
            owner_version=ownership.versions.get(name),
            running=running if self.facts.answers else None,
            ships="no-bundle" if unbundled else "code" if in_code else "published",
            next=fault or action,
        )

    def _versions(self, label: str, name: DefinitionName) -> list[Version]:
        scopes: dict[str, list[str]] = {}
        for scope, bundle in self.facts.labels[label].bundles.items():
            if digest := _digest_in(bundle, name):
                scopes.setdefault(digest, []).append(scope)
        return [Version(digest, sorted(found)) for digest, found in scopes.items()]

    def _release_actions(self, name: DefinitionName) -> Iterator[Action]:
        """Yields the action of each pending bundle that would change this definition."""
        served = self.facts.target.bundles
        draft = self.checkout.member(*name) if name in self._drafted else None
        for candidate, pending in self.candidates:
            if pending is None:
                continue
            if candidate.bundle:
                digest = _digest_in(candidate.bundle, name)
                changes = any(_digest_in(served.get(scope), name) != digest for scope in pending.scopes)
                if changes and (digest or any(_digest_in(served.get(scope), name) for scope in pending.scopes)):
                    yield pending.next
            elif draft and all(_digest_in(bundle, name) != draft.digest for bundle in served.values()):
                yield pending.next

    def _worker_actions(self, name: DefinitionName) -> Iterator[Action]:
        """Yields each remedy, unless its workers are known to have this definition as their cell wants it."""
        for remedy in self.remedies:
            for cell, worker in remedy.workers:
                wanted = self._wanted.get(cell or "", [])
                has = [each.bundle for each in self._loaded_by.get(worker.name, ())]
                differs = {_digest_in(each, name) for each in wanted} != {_digest_in(each, name) for each in has}
                unconfirmed = worker.state == "unknown" or (worker.why and worker.source != "published")
                if differs or unconfirmed or (worker.engine_mismatch and name[0] in ("serving", "model")):
                    yield remedy.action
                    break

    @cached_property
    def _wanted(self) -> dict[str, list[Bundle]]:
        cells: dict[str, list[Bundle]] = {}
        for scope, bundle in self.facts.target.bundles.items():
            cells.setdefault(split_scope(scope)[0], []).append(bundle)
        for cell in self.facts.scan.cells:
            canaries = (each for each in cell.wanted.allowed.values() if each.role == "canary") if cell.wanted else ()
            cells.setdefault(cell.placement.cell, []).extend(each.bundle for each in canaries)
        return cells

    @cached_property
    def _loaded_by(self) -> dict[str, list[LoadedBundle]]:
        found: dict[str, list[LoadedBundle]] = {}
        for each in self.loaded:
            for worker in each.workers:
                found.setdefault(worker, []).append(each)
        return found


def _digest_in(bundle: Bundle | None, name: DefinitionName) -> str | None:
    member = bundle.member(*name) if bundle else None
    return member.digest if member else None


def _has_version(bundle: Bundle, name: DefinitionName, version: bytes) -> bool:
    member = bundle.member(*name)
    return member is not None and member.version == version
