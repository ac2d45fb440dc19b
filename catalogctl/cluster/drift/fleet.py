"""Gathers the answers of all named workers: those at some URLs, and the pods of any number of clusters."""

import re
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import timedelta
from functools import partial
from typing import Protocol
from urllib.parse import urlsplit

from catalogctl.cluster.drift.ask_workers import TIMEOUT_SECONDS, Nudge, WorkerReport, WorkerTarget, ask
from catalogctl.cluster.drift.found_workers import FleetReports, FoundNamespace, FoundWorkers, RelayedReport
from catalogctl.model.errors import CatalogError, Denied, UsageError
from catalogctl.model.value import replace
from catalogctl.util.address import is_loopback
from catalogctl.util.concurrency import gather

_URL = re.compile(r"https?://(?:\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9._-]+)(?::([0-9]{1,5}))?(?:/[A-Za-z0-9._~%:/-]*)?")
# A controller's next report is waited for during its rest between passes, and this much longer.
_PASS_SECONDS = 10
_REPORT_POLL_SECONDS = 1
# A controller reports once for each nudge, and a registry that lags or a slow worker may need a second report.
_NUDGE_AGAIN_SECONDS = 2


class WorkerSource(Protocol):
    name: str

    def find(self, products: Collection[str] | None) -> FoundWorkers: ...

    def nudge_controller(self, namespaces: Sequence[FoundNamespace]) -> None: ...


class _UrlWorkers:
    name = "the workers named by URL"

    def __init__(self, urls: Sequence[str]) -> None:
        self._targets = [WorkerTarget(name=url, url=url) for url in dict.fromkeys(map(_worker_url, urls))]

    def find(self, products: Collection[str] | None) -> FoundWorkers:
        return FoundWorkers(to_ask=self._targets)

    def nudge_controller(self, namespaces: Sequence[FoundNamespace]) -> None:
        """These workers have no controller."""


class ControllerNudger:
    """Nudges one source's controller. A nudge that fails costs only time, as it reads the labels by itself too."""

    def __init__(self, source: WorkerSource, waiting: str) -> None:
        """`waiting` says in a warning what takes longer without a nudge."""
        self.source, self._waiting = source, waiting
        self.failure: str | None = None
        self._due_at = 0.0

    def nudge(self, namespaces: Sequence[FoundNamespace]) -> None:
        if not namespaces or time.monotonic() < self._due_at:
            return
        self._due_at = time.monotonic() + _NUDGE_AGAIN_SECONDS
        try:
            self.source.nudge_controller(namespaces)
        except CatalogError as error:
            hint = "Ask for the role catalogctl:nudge." if isinstance(error, Denied) else error.hint
            self.failure = (
                f"The controller of {self.source.name} was not nudged, so {self._waiting} takes up to its --ttl: "
                f"{error.message}. {hint}"
            )


class Fleet:
    """`cell_contexts` gives the contexts in which catalog.yaml says that each cell runs.

    `options` name these workers in a command that is suggested to the user.
    """

    def __init__(
        self,
        urls: Sequence[str],
        clusters: Sequence[WorkerSource],
        token: str | None,
        cell_contexts: Mapping[str, Sequence[str]] | None = None,
        options: Sequence[str] = (),
    ) -> None:
        self.options = options
        self.sources: list[WorkerSource] = [_UrlWorkers(urls), *clusters] if urls else list(clusters)
        self._has_urls, self._clusters, self._token = bool(urls), clusters, token
        self._cell_contexts = cell_contexts or {}
        # These are the addresses of each cluster's pods, as last listed.
        self._pod_urls: dict[WorkerSource, frozenset[str]] = dict.fromkeys(clusters, frozenset())

    def ask(self, products: Collection[str] | None = None) -> FleetReports:
        """Returns every worker's status. In a cluster, only the pods of `products` count.

        It raises if nothing that is named can be reached. Otherwise the result says which clusters could not.
        """
        results = gather(partial(_try_to_find, source, products) for source in self.sources)
        found, unreached = [], {}
        for source, result in zip(self.sources, results, strict=True):
            if isinstance(result, CatalogError):
                unreached[source.name] = result
            else:
                found.append((source, result))
                self._note_addresses(source, result)
        if not found:
            raise next(iter(unreached.values()))
        parts = [self._without_shared_addresses(*each) for each in found]
        reports = [
            *ask([target for part in parts for target in part.to_ask], self._token),
            *(report for part in parts for report in part.answered),
            *(WorkerReport(WorkerTarget(name, None), None, error.message) for name, error in unreached.items()),
        ]
        namespaces = [namespace for part in parts for namespace in part.namespaces]
        return FleetReports(
            reports,
            frozenset(namespace.placement for namespace in namespaces),
            namespaces=namespaces,
            unreached=list(unreached.values()),
            has_urls=self._has_urls,
            cell_contexts=self._cell_contexts,
        )

    def ask_with_new_pods(self, products: Collection[str] | None = None) -> FleetReports:
        """Works like `ask`, but gives the controllers one more pass if a ready pod is newer than their reports."""
        answers = self.ask(products)
        if answers.unreached or not any(isinstance(each, RelayedReport) and each.is_new for each in answers.reports):
            return answers
        self.wait_for_reports(products)
        return self.ask(products)

    def wait_for_reports(
        self,
        products: Collection[str] | None,
        cells: Collection[str] | None = None,
        nudge: Callable[[Sequence[FoundNamespace]], None] = lambda namespaces: None,
    ) -> list[str]:
        """Waits for reports of passes that begin after now, and returns the namespaces or clusters that give none.

        `nudge` is called with the namespaces that are awaited, once a pass that began at that moment would count.
        """
        late = gather(partial(_wait_for_reports, cluster, products, cells, nudge) for cluster in self._clusters)
        return [name for names in late for name in names]

    def find(self, source: WorkerSource, products: Collection[str]) -> FoundWorkers:
        """Returns the workers of one of `sources`, and raises if it is a cluster that is out of reach."""
        found = source.find(products)
        self._note_addresses(source, found)
        return self._without_shared_addresses(source, found)

    def ask_these(
        self, targets: Sequence[WorkerTarget], nudges: Mapping[str, Nudge], timeout: float = TIMEOUT_SECONDS
    ) -> list[WorkerReport]:
        return ask(targets, self._token, timeout, nudges)

    def _note_addresses(self, source: WorkerSource, found: FoundWorkers) -> None:
        if source in self._pod_urls:
            self._pod_urls[source] = found.pod_urls

    def _without_shared_addresses(self, source: WorkerSource, found: FoundWorkers) -> FoundWorkers:
        """Clusters often use the same range of pod IPs. One pod would then answer for another cluster's as well."""
        others = (urls for cluster, urls in self._pod_urls.items() if cluster is not source)
        shared = {url for urls in others for url in urls & found.pod_urls if not _is_this_machine(url)}
        fault = "a pod of another cluster has the same address, and no controller's report tells them apart"
        targets = [replace(each, url=None, fault=fault) if each.url in shared else each for each in found.to_ask]
        return replace(found, to_ask=targets)


def _try_to_find(source: WorkerSource, products: Collection[str] | None) -> FoundWorkers | CatalogError:
    try:
        return source.find(products)
    except CatalogError as error:
        return error


def _wait_for_reports(
    cluster: WorkerSource,
    products: Collection[str] | None,
    cells: Collection[str] | None,
    nudge: Callable[[Sequence[FoundNamespace]], None],
) -> list[str]:
    started, first = time.monotonic(), None
    while not isinstance(found := _try_to_find(cluster, products), CatalogError):
        first = first or found.listed_at
        assert first
        # The server's time is rounded down, so only the next second is certainly after now.
        since = first + timedelta(seconds=1)
        own = [each for each in found.namespaces if cells is None or each.placement.cell in cells]
        late = [each for each in own if each.asked_at and each.asked_at < since]
        if all(time.monotonic() - started > each.interval + _PASS_SECONDS for each in late):
            return [each.name for each in late]
        # A report's time is rounded down as well.
        if found.listed_at and found.listed_at > since:
            nudge(late)
        time.sleep(_REPORT_POLL_SECONDS)
    return [cluster.name]


def _is_this_machine(pod_url: str) -> bool:
    """A loopback address stands for the same host, whichever cluster lists it."""
    return is_loopback(urlsplit(pod_url).hostname or "")


def _worker_url(text: str) -> str:
    match = _URL.fullmatch(text)
    if not match or not 0 < int(match[1] or 80) <= 65_535:
        # What stands before an @ or after a ? may be a credential.
        shown = "a worker's URL" if re.search("[@?#]", text) else repr(text)
        hint = "Write it like http://10.0.0.7:8470. The token goes in CATALOG_SERVE_TOKEN."
        raise UsageError(f"{shown} is not http://HOST:PORT or https://HOST:PORT", hint=hint)
    return text.rstrip("/").removesuffix("/v1/status")
