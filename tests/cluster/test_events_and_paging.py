"""What real controllers tell people: events, and the metric that pages. They have only the exported role."""

import json
import subprocess
from collections import Counter
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from unittest import mock

import pytest
import yaml
from lightkube.resources.core_v1 import Event

from catalogctl.cluster.drift.compare import CellDrift, WorkerDrift
from catalogctl.cluster.events import EventRecorder
from catalogctl.cluster.namespace_labels import (
    CELL_LABEL,
    CONTROLLER,
    CONTROLLER_NAMESPACE,
    PRODUCT_LABEL,
    STATUS_PORT,
    Placement,
)
from catalogctl.model.errors import Tampered, Unreachable
from tests.support.cli import Cli
from tests.support.controller import Replica
from tests.support.every_key import TOOLS
from tests.support.kubernetes import Cluster
from tests.support.shop import BUNDLE, PRODUCT, PRODUCTION
from tests.support.tools import tool
from tests.support.worker import Worker

pytestmark = pytest.mark.slow

HERE = Placement(PRODUCT, "us-east", "production")
READY = {"status": {"podIP": "127.0.0.1", "conditions": [{"type": "Ready", "status": "True"}]}}
NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.apply(Cli(cluster.folder)("export", "crds").out)
        yield cluster


@pytest.fixture
def fleet(installed, shop, request):
    """A namespace with one real worker, which has the handlers for the first release and no others."""
    cluster, first = installed, shop.release()
    exported = [each for each in yaml.safe_load_all(shop("export", "admission").out) if each]
    access = ("Namespace", "ServiceAccount", "ClusterRole", "ClusterRoleBinding")
    cluster.apply(yaml.safe_dump_all(each for each in exported if each["kind"] in access))
    namespace = cluster.namespace({PRODUCT_LABEL: PRODUCT, CELL_LABEL: "us-east"}, f"serve-{request.node.name[5:8]}")
    kubeconfig = cluster.kubeconfig_of(CONTROLLER_NAMESPACE, CONTROLLER)
    made = SimpleNamespace(shop=shop, first=first, namespace=namespace, kubeconfig=kubeconfig, replicas=[])
    with ExitStack() as stack:
        stack.callback(cluster.kubectl, "label", "namespace", namespace, f"{PRODUCT_LABEL}-")
        stack.callback(lambda: [replica.stop() for replica in made.replicas])
        handlers = ("--handler", "get_order", "--handler", "refund_order")
        worker = stack.enter_context(Worker(shop, "--preload", PRODUCTION, *handlers))
        for words in (
            ("run", "app", "--image=app", f"--annotations={STATUS_PORT}={worker.port}"),
            ("patch", "pod", "app", "--subresource=status", "--type=merge", "-p", json.dumps(READY)),
        ):
            cluster.kubectl("-n", namespace, *words)
        yield made
    assert not any("Traceback" in replica.log for replica in made.replicas)


def release_what_the_worker_cannot_run(shop, line):
    tools = shop.read(TOOLS)["tools"]
    shop.update(TOOLS, tools=[*tools[:2], tools[0] | {"name": "track_parcel"}])
    digest = shop.release(line)
    shop.update(TOOLS, tools=tools)
    return digest


def test_two_replicas_write_each_event_once(installed, fleet):
    shop, one, two = fleet.shop, Replica(fleet), Replica(fleet)

    def events():
        return list(installed.client.list(Event, namespace=fleet.namespace))

    def wait_for(**counts):
        one.wait(lambda: Counter(counts) <= Counter(event.reason for event in events()))

    two.wait(lambda: two.metric("catalog_workers_expected") == 1)
    wait_for(LabelMoved=1, Converged=1)
    shop.release("Elsewhere.", "--cell", "eu-west")
    release_what_the_worker_cannot_run(shop, "Track parcels.")
    wait_for(LabelMoved=2, Drifted=1)
    shop("rollback", PRODUCTION)
    wait_for(LabelMoved=3, Converged=2)
    urgent = shop.push("Urgent.")
    shop("promote", BUNDLE, "--to", "production", "--break-glass", "1h", "--reason", "Down", "--key", "keys/pager.key")
    wait_for(LabelMoved=4, Converged=3, BreakGlass=1)

    # A replica that starts now finds the same move and break-glass.
    three = Replica(fleet)
    three.wait(lambda: three.metric("catalog_workers_expected") == 1)
    shop.update("trust.yaml", revoked=[urgent])
    wait_for(Revoked=1, VerificationFailed=1)
    for replica in fleet.replicas:
        replica.wait_for_passes()

    found = {(event.reason, event.message): event for event in events()}
    counts = Counter(event.reason for event in events())
    assert (counts["Converged"], counts["BreakGlass"], counts["Revoked"]) == (3, 1, 1)
    # The cell has been given the first bundle twice, and the revocation leaves it nothing.
    assert counts["LabelMoved"] == 5
    # A fault that lasts is repeated every ten minutes, and one such period may have ended meanwhile.
    assert counts["Drifted"] + counts["VerificationFailed"] <= 3
    assert found["Drifted", f"{HERE} has drifted: {fleet.namespace}/app (missing-handler)."].type == "Warning"
    assert found["Revoked", f"{urgent} is revoked in {PRODUCT}."].involvedObject.name == fleet.namespace
    assert "BreakGlass" in installed.kubectl("events", "-n", fleet.namespace).stdout
    assert [replica.metric("catalog_controller_events_dropped_total") for replica in fleet.replicas] == [0, 0, 0]


def test_prompt_drift_pages_even_where_events_are_refused(installed, fleet, tmp_path):
    role = json.loads(installed.kubectl("get", "clusterrole", CONTROLLER, "-o", "json").stdout)
    role["rules"] = [rule for rule in role["rules"] if rule["resources"] != ["events"]]
    installed.kubectl("replace", "-f", "-", input=json.dumps(role))
    shop, controller = fleet.shop, Replica(fleet)
    (tmp_path / "rules.yaml").write_text(shop("export", "alerts").out)
    panels = json.loads(shop("export", "alerts", "--format", "dashboard").out)["panels"]
    drifted_workers = panels[0]["targets"][0]["expr"].replace("$product", ".*")

    def check(pages, workers):
        """Gives promtool what the controller exports now, as if from two replicas."""
        lines = [line.split() for line in controller.get("/metrics")[1].splitlines()]
        series = [
            {"series": line[0].replace("{", f'{{instance="{instance}",'), "values": f"{line[1]}+0x20"}
            for line in lines
            for instance in "ab"
            if line[0].startswith("catalog_digest_drift{")
        ]
        expected = {
            'count(catalog_digest_drift{namespace=~"serve-.*", kind="prompt"} > 0) or vector(0)': 2 * pages,
            'sum(catalog_digest_drift{instance="a"})': workers,
            drifted_workers: workers,
            'count(ALERTS{alertname="CatalogDrift", alertstate="firing"}) or vector(0)': workers,
        }
        queries = [
            {"expr": query, "eval_time": "3m", "exp_samples": [{"labels": "{}", "value": value}]}
            for query, value in expected.items()
        ]
        test = {"interval": "15s", "input_series": series, "promql_expr_test": queries}
        (tmp_path / "test.yaml").write_text(json.dumps({"rule_files": ["rules.yaml"], "tests": [test]}))
        command = [tool("promtool"), "test", "rules", "test.yaml"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=100)
        assert done.returncode == 0, done.stdout + done.stderr

    controller.wait(lambda: controller.metric("catalog_controller_events_dropped_total") > 0)
    check(pages=False, workers=0)
    release_what_the_worker_cannot_run(shop, None)
    controller.wait(lambda: controller.metric("catalog_digest_drift") == 1)
    check(pages=False, workers=1)
    release_what_the_worker_cannot_run(shop, "Track parcels.")
    controller.wait(lambda: " 0.5\n" in controller.get("/metrics")[1])
    check(pages=True, workers=1)
    assert controller.get("/readyz")[0] == 200
    assert controller.metric("catalog_controller_pass_failures_total") == 0
    assert controller.log.count("An event was not written") == 1


def recorded(passes):
    """The events for a cell that is seen once a second, as (reason, second)."""
    client = mock.Mock()
    recorder = EventRecorder(client, timedelta(seconds=30))
    for second, cell in enumerate(passes):
        recorder.observe([cell], {"n": HERE}, None, NOON + timedelta(seconds=second))
        recorder.write_some(NOON)
    events = [call.args[0] for call in client.create.call_args_list]
    return [(event.reason, (event.lastTimestamp - NOON).seconds) for event in events]


def test_a_fault_gets_one_event_in_ten_minutes_however_it_comes_and_goes():
    drifted, converged = (CellDrift(HERE, None, [WorkerDrift("n/w", why)]) for why in ("behind", None))
    assert recorded([drifted] * 29 + [converged]) == []
    assert recorded([drifted] * 1201) == [("Drifted", 30), ("Drifted", 600), ("Drifted", 1200)]
    assert recorded(([drifted] * 40 + [converged]) * 10) == [("Drifted", 30), ("Converged", 40)]
    assert recorded([CellDrift(HERE, None, [], Tampered(str(n))) for n in range(99)]) == [("VerificationFailed", 0)]
    assert recorded([CellDrift(HERE, None, [], Unreachable("down"))]) == []


def test_a_burst_is_written_slowly_and_waits_for_an_api_server_that_is_down():
    client = mock.Mock()
    recorder = EventRecorder(client, timedelta(0))
    namespaces = {f"n{number}": HERE for number in range(2010)}
    recorder.observe([CellDrift(HERE, None, [], Tampered("changed"))], namespaces, None, NOON)
    client.create.side_effect = ConnectionRefusedError
    recorder.write_some(NOON)
    assert client.create.call_count == 1
    client.create.side_effect = None
    recorder.write_some(NOON)
    assert client.create.call_count == 21
    for _ in range(200):
        recorder.write_some(NOON)
    assert client.create.call_count == 2001
    assert [metric.samples[0].value for metric in recorder.collect()] == [10]
