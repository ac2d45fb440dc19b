"""What a controller's report holds, and its limits, against a real API server."""

import random
from contextlib import closing
from datetime import UTC, datetime
from types import SimpleNamespace
from uuid import uuid4

import msgspec
import pytest

from catalogctl.cluster.drift.ask_workers import WorkerReport, WorkerTarget
from catalogctl.cluster.drift.fleet import Fleet
from catalogctl.cluster.drift.found_workers import FoundWorkers
from catalogctl.cluster.drift.publish_reports import ReportPublisher
from catalogctl.cluster.drift.report_format import MAX_PACKED_BYTES, REPORT_NAME, asked_at, read_report, reports_in
from catalogctl.cluster.kube_requests import KubeRequests
from catalogctl.cluster.label_cache import LabelCache
from catalogctl.cluster.namespace_labels import Placement
from catalogctl.model.value import replace
from catalogctl.runtime.canary.reports import CanaryReport
from catalogctl.runtime.canary.samples import TwoSamples
from catalogctl.runtime.status import Status
from catalogctl.store.open import open_store
from tests.support.shop import PRODUCT
from tests.support.worker import Worker

HERE = Placement(PRODUCT, "us-east", "production")


@pytest.fixture
def status(shop):
    """A real worker's status, with three cells and a canary."""
    shop.old = shop.release(None, "--all-cells")
    shop.new = shop.release("Be brief.", "--percent=5", to="canary")
    with Worker(shop, "--preload", PRODUCT) as worker:
        return msgspec.json.decode(worker.get("/v1/status").text, type=Status)


@pytest.fixture
def publish(with_crds, shop, status):
    """Publishes a pass in which pods gave these statuses, and returns the object that the API server then has."""
    namespace = with_crds.namespace()
    with closing(open_store(".catalog/registry", base=shop.cwd)) as store:
        labels = LabelCache(store, shop.cwd / "trust.yaml", None)
        labels.refresh([HERE])
        publisher = ReportPublisher(with_crds.client, labels, interval=10)

        def run(statuses):
            pods = [{"metadata": {"namespace": namespace, "name": name, "uid": str(uuid4())}} for name in statuses]
            answers = [
                WorkerReport(WorkerTarget(f"{namespace}/{name}", "http://127.0.0.1:1", HERE), each, "no answer")
                for name, each in statuses.items()
            ]
            publisher.end_pass(publisher.begin_pass({namespace: HERE}, pods), answers)
            publisher.publish()
            return KubeRequests(with_crds.client).get(f"{reports_in(namespace)}/{REPORT_NAME}").body

        yield run


def counting(shop, status, tally_id, calls, product=PRODUCT):
    report = CanaryReport(product=product, baseline_digest=shop.old, candidate_digest=shop.new, tally_id=tally_id)
    for call in range(calls):
        report.traffic.setdefault("errors", TwoSamples()).add_pair(call % 64, 0, 1)
    return replace(status, canaries=[report])


@pytest.mark.slow
def test_a_thousand_workers_fit_and_only_their_own_cell_is_told(shop, status, publish):
    chance = random.Random(0)
    statuses = {}
    for number in range(1000):
        cells = [replace(cell, seconds_since_confirmed=round(chance.uniform(0, 10), 3)) for cell in status.cells]
        statuses[f"p{number}"] = counting(shop, replace(status, cells=cells), str(number), 3)
    item = publish(statuses)
    report = read_report(item)
    print(f"The report of 1,000 workers takes {len(item['data']):,} bytes.")
    assert (len(report.pods), report.seq, report.other_seq) == (1000, 1, 1)
    assert len(item["data"]) < MAX_PACKED_BYTES / 10
    assert len(status.cells) == 3
    assert {cell.cell for answer in report.pods.values() for cell in answer.status.cells} == {"us-east"}
    assert [each.traffic["errors"].candidate.count for each in report.canaries] == [3000]
    assert 0 <= (datetime.now(UTC) - asked_at(item)).total_seconds() < 60


def test_a_report_past_the_limit_says_so_and_one_huge_status_spoils_only_itself(status, publish):
    chance = random.Random(0)

    def padded(size):
        return replace(status, app_image=chance.randbytes(size // 2).hex())

    small, huge = read_report(publish({"small": status, "huge": padded(2_000_000)})).pods.values()
    assert (small.status.ready, huge.silence) == (True, "its status is past the limit of 64 KiB for a report")
    report = read_report(publish({f"p{number}": padded(60_000) for number in range(40)}))
    assert (report.pods, report.fault) == ({}, "the report of its 40 workers is too large for the API server")


def test_counts_are_taken_once_and_outlast_a_silence_and_a_restart(shop, status, publish):
    def counted(statuses):
        return [each.traffic["errors"].candidate.count for each in read_report(publish(statuses)).canaries]

    stranger = counting(shop, status, "other", 9, product="billing")
    assert counted({"a": counting(shop, status, "first", 5), "b": stranger}) == [5]
    assert counted({"a": counting(shop, status, "first", 7)}) == [7]
    assert counted({"a": None}) == [7]
    assert counted({"a": counting(shop, status, "restarted", 2)}) == [9]


def test_pods_of_two_clusters_that_have_one_address_are_not_asked(monkeypatch):
    class Listed(SimpleNamespace):
        __hash__ = object.__hash__

        def find(self, products):
            targets = [WorkerTarget(f"{self.name}/shop/{url}", url, HERE) for url in self.urls]
            return FoundWorkers(to_ask=targets, pod_urls=frozenset(self.urls))

    monkeypatch.setattr("catalogctl.cluster.drift.fleet.ask", lambda targets, token: targets)
    shared, own = "http://192.0.2.1:8470", "http://192.0.2.2:8470"
    fleet = Fleet([], [Listed(name="us", urls=[shared, own]), Listed(name="eu", urls=[shared])], None)
    assert [target.url for target in fleet.ask().reports] == [None, own, None]
