"""Keeping each namespace's custom resources equal to the verified labels."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from lightkube import ApiError, Client
from lightkube.generic_resource import create_namespaced_resource
from lightkube.resources.core_v1 import Namespace
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from catalogctl.cluster.crds import PLURALS
from catalogctl.cluster.kube import Informer, kube_errors
from catalogctl.cluster.label_cache import LabelCache
from catalogctl.cluster.manifests import Manifest
from catalogctl.cluster.placement import GROUP, Placement, placement_of
from catalogctl.cluster.resources import resources
from catalogctl.model.errors import Unreachable

log = logging.getLogger("catalogctl")

# On what the controller wrote. Outside a product's namespace it removes nothing else.
KEPT_FOR = f"{GROUP}/kept-for"

KINDS: dict[str, Any] = {kind: create_namespaced_resource(GROUP, "v1", kind, name) for kind, name in PLURALS.items()}


class _Key(NamedTuple):
    namespace: str
    kind: str
    name: str


_Objects = dict[_Key, Manifest]


class Reconciler(Collector):
    """Replicas need no leader. Each looks at the objects, then reads the labels again, and then writes only over the
    versions that it saw. So one that lags cannot undo the work of one that is ahead."""

    def __init__(
        self,
        client: Client,
        labels: LabelCache,
        placements: Callable[[], Mapping[str, Placement]],
        refresh: Callable[[], None],
        on_change: Callable[[], None],
    ) -> None:
        self._client, self._labels, self._placements, self._refresh = client, labels, placements, refresh
        self.informers = {kind: Informer(client, shape, on_change=on_change) for kind, shape in KINDS.items()}
        # What was wanted when each object was last right. If that is still wanted, a difference is somebody's edit.
        self._settled: _Objects = {}
        self._differing: Counter[str] = Counter()
        self._put_back: Counter[str] = Counter()
        self._failing: set[str] = set()

    def run_pass(self) -> None:
        if not all(informer.synced and not informer.error for informer in self.informers.values()):
            return
        seen = {
            _Key(item["metadata"]["namespace"], kind, item["metadata"]["name"]): item
            for kind, informer in self.informers.items()
            for item in informer.items()
        }
        placements = self._placements()
        wanted, differing = self._compare(seen, placements)
        if any(self._may_write(key, seen, placements) for key in differing):
            self._refresh()
            wanted, differing = self._compare(seen, placements)
        work: dict[str, list[_Key]] = {}
        for key in differing:
            if self._may_write(key, seen, placements):
                work.setdefault(key.namespace, []).append(key)
        self._failing &= work.keys()
        for namespace, keys in work.items():
            try:
                with kube_errors():
                    keys = keys if self._is_still(namespace, placements.get(namespace)) else []
            except Unreachable as error:
                self._report(namespace, error)
                continue
            for key in keys:
                try:
                    with kube_errors():
                        self._mend(key, seen.get(key), wanted.get(key))
                except Unreachable as error:
                    self._report(namespace, error)

    def collect(self) -> Iterator[Metric]:
        differing = GaugeMetricFamily(
            "catalog_resource_drift", "Custom resources that differ from the labels.", labels=["namespace"]
        )
        for namespace, count in self._differing.items():
            differing.add_metric([namespace], count)
        put_back = CounterMetricFamily(
            "catalog_resource_repairs", "Edits and deletions of custom resources that were undone.", labels=["kind"]
        )
        for kind in KINDS:
            put_back.add_metric([kind], self._put_back[kind])
        return iter((differing, put_back))

    def _compare(self, seen: _Objects, placements: Mapping[str, Placement]) -> tuple[_Objects, list[_Key]]:
        made = {placement: self._resources(placement) for placement in set(placements.values())}
        wanted = {
            _Key(namespace, item["kind"], item["metadata"]["name"]): item
            for namespace, placement in placements.items()
            for item in made[placement]
        }
        right = {key: item for key, item in wanted.items() if key in seen and _agrees(seen[key], item)}
        self._settled = {key: item for key, item in self._settled.items() if key in wanted} | right
        differing = [key for key in wanted if key not in right]
        differing += [key for key in seen if key not in wanted and (key.namespace in placements or _kept(seen[key]))]
        self._differing = Counter(dict.fromkeys(placements, 0) | Counter(key.namespace for key in differing))
        return wanted, differing

    def _resources(self, placement: Placement) -> list[Manifest]:
        cell = self._labels.get(placement)
        made = resources([cell], self._labels.policy, self._labels.store.location) if cell else []
        for item in made:
            item["metadata"].setdefault("annotations", {})[KEPT_FOR] = str(placement)
        return made

    def _may_write(self, key: _Key, seen: _Objects, placements: Mapping[str, Placement]) -> bool:
        """Not while the label cannot be read: another replica may know better."""
        placement = placements.get(key.namespace)
        if placement is None or self._labels.is_current(placement):
            return True
        return key in seen and _kept(seen[key]) not in (None, str(placement))

    def _is_still(self, name: str, placement: Placement | None) -> bool:
        """The cache of namespaces may lag behind that of the resources."""
        metadata = self._client.get(Namespace, name).metadata
        return metadata is not None and not metadata.deletionTimestamp and placement_of(metadata.labels) == placement

    def _mend(self, key: _Key, found: Manifest | None, wanted: Manifest | None) -> None:
        try:
            if wanted is None:
                self._client.delete(KINDS[key.kind], key.name, namespace=key.namespace)
            else:
                self._write(key, found, wanted)
        except ApiError as error:
            # Somebody else came first, and the watch will tell of it.
            if error.status.code not in (404, 409):
                raise
            return
        if wanted is None:
            log.info("Removed %s %s/%s", key.kind, key.namespace, key.name)
        elif self._settled.pop(key, None) == wanted:
            self._put_back[key.kind] += 1
            log.warning("Put back %s %s/%s, which was edited or deleted", key.kind, key.namespace, key.name)

    def _write(self, key: _Key, found: Manifest | None, wanted: Manifest) -> None:
        shape = KINDS[key.kind]
        if found and not _agrees(found | {"status": wanted["status"]}, wanted):
            try:
                found = self._client.replace(shape(_over(found, wanted)))
            except ApiError as error:
                if error.status.code != 422 or "is immutable" not in (error.status.message or ""):
                    raise
                self._client.delete(shape, key.name, namespace=key.namespace)
                found = None
        if found is None:
            found = self._client.create(shape(wanted), namespace=key.namespace)
        assert found
        if found.get("status", {}) != wanted["status"]:
            self._client.replace(shape.Status(_over(found, wanted)))

    def _report(self, namespace: str, error: Unreachable) -> None:
        if namespace not in self._failing:
            self._failing.add(namespace)
            log.warning("The resources of %s were not all written: %s", namespace, error)


def _kept(found: Manifest) -> str | None:
    placement: str | None = found["metadata"].get("annotations", {}).get(KEPT_FOR)
    return placement


def _agrees(found: Manifest, wanted: Manifest) -> bool:
    """Other tools may add labels and annotations of their own."""
    return all(found.get(part, {}) == wanted[part] for part in ("spec", "status")) and all(
        wanted["metadata"][part].items() <= found["metadata"].get(part, {}).items()
        for part in ("labels", "annotations")
    )


def _over(found: Manifest, wanted: Manifest) -> Manifest:
    """Keeps `resourceVersion`, so the write fails if the object has changed since."""
    ours = {part: found["metadata"].get(part, {}) | wanted["metadata"][part] for part in ("labels", "annotations")}
    return wanted | {"metadata": found["metadata"] | ours}
