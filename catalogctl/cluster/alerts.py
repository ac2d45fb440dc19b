"""Prometheus rules and a Grafana dashboard, over the metrics of the controller and of workers."""

from typing import Any

from catalogctl.cluster.manifests import MANAGED_BY, Manifest
from catalogctl.model.value import Value

_CELL = "product, cell, label"
_WHERE = "{{ $labels.product }}/{{ $labels.cell }}:{{ $labels.label }}"
_LAST_PASS = "catalog_drift_last_pass_timestamp_seconds"
_BREAK_GLASS = "catalog_break_glass_expiry_timestamp_seconds"
_MAX_AGE = "catalog_max_age_expiry_timestamp_seconds"
_REJECTS = "catalog_unsigned_reject_total"
_DELTA = "prompt_canary_quality_delta"
_PAIR = "product, baseline, candidate"
_LEAST_PAIRS = 30


class _Alert(Value):
    name: str
    severity: str
    expression: str
    lasting: str | None
    summary: str
    step: str


def _worst(series: str) -> str:
    """Replicas and workers each export a cell, and one cell is one alert."""
    return f"max by ({_CELL}) ({series})"


def _left(series: str) -> str:
    return f"min by ({_CELL}) ({series}) - time()"


_ALERTS = (
    _Alert(
        "CatalogDrift",
        "critical",
        f"{_worst('catalog_digest_drift')} > 0",
        "2m",
        f"Workers of {_WHERE} do not run what the label wants.",
        f"Run `catalogctl drift {_WHERE}` to see which, and why.",
    ),
    _Alert(
        "CatalogCellSilent",
        "critical",
        f"{_worst('catalog_workers_silent')} > 0",
        "2m",
        f"Workers of {_WHERE} do not say what they run.",
        f"Run `catalogctl drift {_WHERE}` to see which, and why.",
    ),
    _Alert(
        "CatalogCellEmpty",
        "warning",
        f"{_worst('catalog_workers_expected')} == 0",
        "10m",
        f"{_WHERE} has a namespace and no ready worker.",
        "Look at the namespace's pods, or take its labels off.",
    ),
    _Alert(
        "CatalogExporterDown",
        "critical",
        f"absent({_LAST_PASS}) or time() - max({_LAST_PASS}) > 60",
        "2m",
        "No controller is asking the workers, so drift would go unseen.",
        "Look at the controller's pods and log, and check that Prometheus scrapes them.",
    ),
    _Alert(
        "CatalogWatchDown",
        "critical",
        "min by (resource) (catalog_controller_watch_up) == 0",
        "2m",
        "A controller cannot watch {{ $labels.resource }}, so it judges by an old list.",
        "Read its log, and check that the CRDs and its role are applied.",
    ),
    _Alert(
        "CatalogControllerStuck",
        "critical",
        # The oldest replica: it still answers admission requests. A pass that fails leaves the time as it was.
        "time() - min by (part) (catalog_controller_pass_timestamp_seconds) > 300",
        "2m",
        "A controller has finished no {{ $labels.part }} pass for 5 minutes.",
        "Read its log. While its labels pass is stuck, it admits by old labels and an old policy.",
    ),
    _Alert(
        "CatalogResourceDrift",
        "warning",
        # The Prometheus Operator sets `namespace` itself, and renames the metric's own.
        "max by (namespace, exported_namespace) (catalog_resource_drift) > 0",
        "2m",
        "Catalog resources in {{ or $labels.exported_namespace $labels.namespace }} keep differing from the labels.",
        "Look for another writer, such as a GitOps sync of `export resources`, and read the controller's log.",
    ),
    _Alert(
        "CatalogUnsignedReject",
        "critical",
        # `increase` misses the events before a series' first sample, so a new series above zero counts too.
        f"sum by (product, reason) (increase({_REJECTS}[10m]) > 0 "
        f"or ({_REJECTS} > 0 unless {_REJECTS} offset 10m)) > 0",
        None,
        "A pod was denied, or a worker met data that failed verification.",
        "The log of the controller or worker names the digest. Run `catalogctl verify --all`.",
    ),
    _Alert(
        "CatalogCanaryFalling",
        "critical",
        # Each worker has its own interval. With many, one is below zero by chance, so most of them must be.
        f"avg by ({_PAIR}) (({_DELTA}_high and {_DELTA}_pairs >= {_LEAST_PAIRS}) < bool 0) > 0.5",
        "5m",
        "The canary {{ $labels.candidate }} of {{ $labels.product }} scores below production.",
        "End it with `catalogctl rollback {{ $labels.product }} --from {{ $labels.candidate }}`.",
    ),
    _Alert(
        "CatalogReloadFailing",
        "warning",
        f"{_worst('catalog_reload_failing')} > 0 or {_worst('catalog_label_unverified')} > 0",
        "5m",
        f"{_WHERE} cannot be loaded again.",
        f"Run `catalogctl verify {_WHERE}`, and read `problems` in a worker's /v1/status.",
    ),
    _Alert(
        "CatalogServingConfigMismatch",
        "warning",
        f"{_worst('serving_config_mismatch')} > 0",
        "10m",
        f"Engines of {_WHERE} run with other settings than the bundle's.",
        "Restart them with what `catalogctl export vllm` gives.",
    ),
    _Alert(
        "CatalogBreakGlassExpiring",
        "critical",
        f"{_left(_BREAK_GLASS)} < 900",
        None,
        f"The break-glass in {_WHERE} ends within 15 minutes.",
        "Promote the bundle through its gates, or workers go back to what a rollback would give.",
    ),
    _Alert(
        "CatalogMaxAgeExpiring",
        "warning",
        # In the last quarter of the time that it had, and at most a day ahead, or a short maxAge would always fire.
        f"{_left(_MAX_AGE)} < clamp(0.25 * {_worst(f'max_over_time(({_MAX_AGE} - time())[4d:5m])')}, 300, 86400) "
        f"or {_left(_MAX_AGE)} < 300",
        None,
        f"{_WHERE} is about to pass its maxAge, or has.",
        "Run `catalogctl renew {{ $labels.product }}:{{ $labels.label }}`.",
    ),
)


def rule_file() -> dict[str, Any]:
    rules = [
        {"alert": alert.name, "expr": alert.expression}
        | ({"for": alert.lasting} if alert.lasting else {})
        | {"labels": {"severity": alert.severity}, "annotations": {"summary": alert.summary, "description": alert.step}}
        for alert in _ALERTS
    ]
    return {"groups": [{"name": "catalogctl", "interval": "15s", "rules": rules}]}


def prometheus_rule(namespace: str) -> Manifest:
    return {
        "apiVersion": "monitoring.coreos.com/v1",
        "kind": "PrometheusRule",
        "metadata": {"name": "catalogctl", "namespace": namespace, "labels": MANAGED_BY},
        "spec": rule_file(),
    }


class _Panel(Value):
    title: str
    # Each query, by its legend.
    queries: dict[str, str]
    unit: str = "none"
    # A single number that turns red from this value on; else a graph.
    red_from: float | None = None


_OF = '{product=~"$product"}'
_BY_CELL = "{{product}}/{{cell}}:{{label}}"
_PANELS = (
    _Panel("Drifted workers", {"": f"sum({_worst(f'catalog_digest_drift{_OF}')})"}, red_from=1),
    _Panel("Silent workers", {"": f"sum({_worst(f'catalog_workers_silent{_OF}')})"}, red_from=1),
    _Panel("Mismatched engines", {"": f"sum({_worst(f'serving_config_mismatch{_OF}')})"}, red_from=1),
    _Panel("Since the last pass", {"": f"time() - max({_LAST_PASS})"}, "s", red_from=60),
    _Panel("Drift by cell", {_BY_CELL: _worst(f"catalog_digest_drift{_OF}")}),
    _Panel("Ready workers by cell", {_BY_CELL: _worst(f"catalog_workers_expected{_OF}")}),
    _Panel(
        "Workers by bundle",
        {"{{product}} {{bundle}} {{source}}": f"sum by (product, bundle, source) (catalog_release_info{_OF})"},
    ),
    _Panel(
        "Canary quality against production",
        {
            f"{{{{candidate}}}} {name}": f"avg by (candidate) ({_DELTA}{suffix}{_OF})"
            for name, suffix in (("mean", ""), ("low", "_low"), ("high", "_high"))
        },
    ),
    _Panel("Rejects", {"{{product}}{{reason}}": f"sum by (product, reason) (increase({_REJECTS}[5m]))"}),
    _Panel(
        "Denied tool calls",
        {"{{side_effect}}": f"sum by (side_effect) (increase(tool_side_effect_denied_total{_OF}[5m]))"},
    ),
    _Panel(
        "Time to resolve",
        {"p99": "histogram_quantile(0.99, sum by (le) (rate(catalog_resolve_latency_seconds_bucket[5m])))"},
        "s",
    ),
    _Panel("Edits put back", {"{{kind}}": "sum by (kind) (increase(catalog_resource_repairs_total[5m]))"}),
    _Panel("Failed passes", {"{{part}}": "sum by (part) (increase(catalog_controller_pass_failures_total[5m]))"}),
    _Panel(
        "Time left",
        {f"break-glass {_BY_CELL}": _left(_BREAK_GLASS + _OF), f"maxAge {_BY_CELL}": _left(_MAX_AGE + _OF)},
        "s",
    ),
)
_DATA_SOURCE = {"type": "prometheus", "uid": "${datasource}"}
_COLUMNS = 24


def dashboard() -> dict[str, Any]:
    panels, x, y = [], 0, 0
    for number, panel in enumerate(_PANELS, 1):
        width, height = (12, 8) if panel.red_from is None else (6, 4)
        panels.append({"id": number, "gridPos": {"x": x, "y": y, "w": width, "h": height}} | _panel(panel))
        x, y = (0, y + height) if x + width == _COLUMNS else (x + width, y)
    product = {
        "name": "product",
        "type": "query",
        "datasource": _DATA_SOURCE,
        "query": "label_values(catalog_digest_drift, product)",
        "refresh": 2,
        "multi": True,
        "includeAll": True,
        "allValue": ".*",
        "current": {"text": "All", "value": "$__all"},
    }
    return {
        "uid": "catalogctl",
        "title": "catalogctl",
        "schemaVersion": 39,
        "refresh": "30s",
        "time": {"from": "now-3h", "to": "now"},
        "templating": {"list": [{"name": "datasource", "type": "datasource", "query": "prometheus"}, product]},
        "panels": panels,
    }


def _panel(panel: _Panel) -> dict[str, Any]:
    defaults: dict[str, Any] = {"unit": panel.unit}
    if panel.red_from is not None:
        steps = [{"color": "green", "value": None}, {"color": "red", "value": panel.red_from}]
        defaults["thresholds"] = {"mode": "absolute", "steps": steps}
    return {
        "type": "timeseries" if panel.red_from is None else "stat",
        "title": panel.title,
        "datasource": _DATA_SOURCE,
        "fieldConfig": {"defaults": defaults, "overrides": []},
        "targets": [
            # A number is for now: the last value of a range would hide an exporter that has died.
            {"refId": chr(ord("A") + index), "expr": query, "legendFormat": legend, "instant": bool(panel.red_from)}
            for index, (legend, query) in enumerate(panel.queries.items())
        ],
    }
