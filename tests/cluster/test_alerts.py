"""The exported rules and queries, as promtool reads them."""

import json
import re
import subprocess
from types import SimpleNamespace

import pytest
import yaml

from tests.support.cli import Cli
from tests.support.controller import Replica
from tests.support.kubernetes import Cluster
from tests.support.mirrors import CopyWatch
from tests.support.shop import Shop
from tests.support.tools import tool
from tests.support.worker import Worker

pytestmark = pytest.mark.slow

CELL = '{product="shop",cell="eu",label="production"}'
DRIFT = 'catalog_digest_drift{{product="shop",cell="eu",label="production",{}}}'.format
PAIR = '{{product="shop",baseline="a",candidate="b",instance="{}"}}'.format
FAILING = 'catalog_canary_failing{{product="shop",baseline="a",candidate="b",signal="{}"}}'.format
LAST_PASS = "catalog_drift_last_pass_timestamp_seconds"
PASSES = 'catalog_controller_pass_timestamp_seconds{part="labels"}'
REJECTS = 'catalog_unsigned_reject_total{product="shop"}'
MAX_AGE = f"catalog_max_age_expiry_timestamp_seconds{CELL}"
MIRROR_POLL = "catalog_mirror_last_poll_timestamp_seconds"
MIRROR_INTERVAL = "catalog_mirror_poll_interval_seconds"


def canary(*workers):
    """From each worker's upper end of the interval, and its number of pairs."""
    return {
        f"prompt_canary_quality_delta_{name}{PAIR(number)}": f"{value}+0x99"
        for number, worker in enumerate(workers)
        for name, value in zip(("high", "pairs"), worker, strict=True)
    }


# An alert, series with a sample every 15 s, and whether it fires at each of some times.
CASES = [
    ("Drift", {f"catalog_digest_drift{CELL}": "0x3 1x20 0x9"}, {"2m59s": False, "3m": True, "6m30s": False}),
    ("Drift", {f"catalog_digest_drift{CELL}": "1x6 0 1x6 0x9"}, {"1m45s": False, "2m15s": False, "3m30s": False}),
    (
        "Drift",
        {DRIFT('kind="prompt"'): "1x4 0x20", DRIFT('kind="toolset"'): "0x4 1x20"},
        {"1m59s": False, "2m": True},
    ),
    ("NamespaceRenamed", {DRIFT('exported_namespace="serve-shop"'): "0x99"}, {"9m": False, "10m": True}),
    ("NamespaceRenamed", {DRIFT('namespace="serve-shop"'): "0x99"}, {"10m": False}),
    ("CellSilent", {f"catalog_workers_silent{CELL}": "1x20"}, {"1m59s": False, "2m": True}),
    ("CellEmpty", {f"catalog_workers_expected{CELL}": "0x99"}, {"9m": False, "10m": True}),
    ("ExporterDown", {}, {"1m59s": False, "2m": True}),
    ("ExporterDown", {LAST_PASS: "0+15x99"}, {"10m": False}),
    ("ExporterDown", {LAST_PASS: "0x99"}, {"3m": False, "3m15s": True}),
    ("WatchDown", {'catalog_controller_watch_up{resource="pods"}': "1x3 0x99"}, {"2m59s": False, "3m": True}),
    ("ControllerStuck", {PASSES: "0+15x99"}, {"10m": False}),
    ("ControllerStuck", {PASSES: "0x99"}, {"7m": False, "7m15s": True}),
    ("ResourceDrift", {'catalog_resource_drift{namespace="n"}': "1 0 1x99"}, {"2m15s": False, "2m30s": True}),
    ("UnsignedReject", {REJECTS: "0x3 1x99"}, {"45s": False, "1m": True, "12m": False}),
    ("UnsignedReject", {REJECTS: "1x99"}, {"15s": True, "12m": False}),
    ("CanaryFalling", canary((-0.1, 50)), {"45s": False, "1m": True}),
    ("CanaryFalling", canary((0.1, 50)) | {FAILING("quality"): "0x3 1x99"}, {"1m45s": False, "2m": True}),
    ("CanaryFalling", canary((-0.1, 50)) | {FAILING("quality"): "0x99"}, {"10m": False}),
    ("CanaryFalling", {FAILING("invalidOutput"): "1x99"}, {"1m": True}),
    ("CanaryFalling", {FAILING("latency"): "1x99"}, {"10m": False}),
    ("CanaryFalling", canary((0.1, 50)), {"10m": False}),
    ("CanaryFalling", canary((-0.1, 3)), {"10m": False}),
    ("CanaryFalling", canary((-0.1, 50), (0.1, 50), (0.1, 50)), {"10m": False}),
    ("ReloadFailing", {f"catalog_reload_failing{CELL}": "1x99"}, {"4m": False, "5m": True}),
    ("ReloadFailing", {f"catalog_label_unverified{CELL}": "1x99"}, {"4m": False, "5m": True}),
    ("OldPolicy", {f"catalog_policy_drift{CELL}": "1x99"}, {"1m59s": False, "2m": True}),
    ("PolicyFailing", {"catalog_policy_failing": "1x3 0 1x99"}, {"3m": False, "3m15s": True}),
    ("ServingConfigMismatch", {f"serving_config_mismatch{CELL}": "1x99"}, {"9m": False, "10m": True}),
    (
        "BreakGlassExpiring",
        {f"catalog_break_glass_expiry_timestamp_seconds{CELL}": "1200x99"},
        {"5m": False, "6m": True},
    ),
    ("MaxAgeExpiring", {MAX_AGE: "3600x299"}, {"44m": False, "46m": True, "70m": True}),
    ("MirrorLagging", {"catalog_mirror_lag_seconds": "0+15x99", MIRROR_INTERVAL: "5x99"}, {"2m": False, "2m15s": True}),
    ("MirrorLagging", {"catalog_mirror_lag_seconds": "590x99", MIRROR_INTERVAL: "600x99"}, {"10m": False}),
    ("MirrorForked", {"catalog_mirror_forked": "1x99"}, {"45s": False, "1m": True}),
    ("MirrorStopped", {MIRROR_POLL: "0 stale", MIRROR_INTERVAL: "5 stale"}, {"2m": False, "2m15s": True}),
]


@pytest.fixture
def export(tmp_path):
    return lambda *options: Cli(tmp_path).json("export", "alerts", *options)["content"]


def promtool(folder, *arguments):
    done = subprocess.run([tool("promtool"), *arguments], cwd=folder, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def rules_of(export):
    return yaml.safe_load(export())["groups"][0]["rules"]


def queries_of(export):
    panels = json.loads(export("--format", "dashboard"))["panels"]
    return [target["expr"] for panel in panels for target in panel["targets"]]


def test_each_alert_fires_on_time_and_not_before(tmp_path, export):
    (tmp_path / "rules.yaml").write_text(export())
    assert {rule["alert"] for rule in rules_of(export)} == {f"Catalog{name}" for name, _, _ in CASES}
    tests = [
        {
            "interval": "15s",
            "input_series": [{"series": name, "values": values} for name, values in series.items()],
            "promql_expr_test": [
                {
                    "expr": f'count(ALERTS{{alertname="Catalog{alert}",alertstate="firing"}})',
                    "eval_time": time,
                    "exp_samples": [{"labels": "{}", "value": 1}] * fires,
                }
                for time, fires in times.items()
            ],
        }
        for alert, series, times in CASES
    ]
    document = {"rule_files": ["rules.yaml"], "evaluation_interval": "15s", "tests": tests}
    (tmp_path / "test.yaml").write_text(json.dumps(document))
    assert f"{len(rules_of(export))} rules found" in promtool(tmp_path, "check", "rules", "rules.yaml")
    promtool(tmp_path, "test", "rules", "test.yaml")


def test_the_dashboards_queries_parse(tmp_path, export):
    rules = [{"record": f"query{number}", "expr": query} for number, query in enumerate(queries_of(export))]
    (tmp_path / "queries.yaml").write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    assert f"{len(rules)} rules found" in promtool(tmp_path, "check", "rules", "queries.yaml")


def test_the_operators_resource_has_the_same_rules(export):
    resource = yaml.safe_load(export("--format", "prometheus-rule", "--namespace", "monitoring"))
    assert (resource["kind"], resource["metadata"]["namespace"]) == ("PrometheusRule", "monitoring")
    assert resource["spec"] == yaml.safe_load(export())


def test_every_metric_that_is_named_is_exported(tmp_path, export):
    shop = Shop.make(tmp_path / "shop")
    shop.release()
    with Worker(shop) as worker:
        text = worker.get("/metrics").text
    with CopyWatch(shop, "./mirror") as watch:
        text += "".join(f"{sample.name}\n" for sample in watch.samples())
    with Cluster(tmp_path) as cluster:
        controller = Replica(SimpleNamespace(shop=shop, replicas=[], kubeconfig=cluster.kubeconfig))
        try:
            text += controller.get("/metrics")[1]
        finally:
            controller.stop()
    exported = {*re.findall(r"^(?:# TYPE )?(\w+)", text, re.MULTILINE)}
    queries = " ".join([*(rule["expr"] for rule in rules_of(export)), *queries_of(export)])
    # All but labels, numbers, functions and keywords.
    bare = re.sub(r"\{.*?\}|\[.*?\]|\b(?:by|without) \(.*?\)|\w+\(", " ", queries)
    named = set(re.findall(r"\b[a-z]\w+", bare)) - {"and", "or", "unless", "bool", "offset", "sum", "min", "max", "avg"}
    assert "catalog_digest_drift" in named
    assert named <= exported
