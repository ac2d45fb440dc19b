"""Exports Prometheus alert rules and a Grafana dashboard for the metrics of the controller and of workers."""

from typing import Any

from catalogctl.cluster.manifests import KubeObject, kube_object
from catalogctl.model.value import Value

_CELL_KEYS = "product, cell, label"
_LABEL_REF = "{{ $labels.product }}/{{ $labels.cell }}:{{ $labels.label }}"
_LAST_PASS = "catalog_drift_last_pass_timestamp_seconds"
_BREAK_GLASS = "catalog_break_glass_expiry_timestamp_seconds"
_MAX_AGE = "catalog_max_age_expiry_timestamp_seconds"
_REJECTS = "catalog_unsigned_reject_total"
_DELTA = "prompt_canary_quality_delta"
_PAIR_KEYS = "product, baseline, candidate"
_MIN_PAIRS = 30


class _Alert(Value):
    name: str
    severity: str
    expression: str
    pending_for: str | None
    summary: str
    next_step: str


def _max_by_cell(series: str) -> str:
    """Returns a query with one value for each cell, since every replica and worker exports the same cell."""
    return f"max by ({_CELL_KEYS}) ({series})"


def _seconds_left(series: str) -> str:
    return f"min by ({_CELL_KEYS}) ({series}) - time()"


_ALERTS = (
    _Alert(
        name="CatalogDrift",
        severity="critical",
        expression=f"{_max_by_cell('catalog_digest_drift')} > 0",
        pending_for="2m",
        summary=f"Workers of {_LABEL_REF} do not run what the label wants.",
        next_step=f"Run `catalogctl drift {_LABEL_REF}` to see which, and why.",
    ),
    _Alert(
        name="CatalogCellSilent",
        severity="critical",
        expression=f"{_max_by_cell('catalog_workers_silent')} > 0",
        pending_for="2m",
        summary=f"Workers of {_LABEL_REF} do not say what they run.",
        next_step=f"Run `catalogctl drift {_LABEL_REF}` to see which, and why.",
    ),
    _Alert(
        name="CatalogCellEmpty",
        severity="warning",
        expression=f"{_max_by_cell('catalog_workers_expected')} == 0",
        pending_for="10m",
        summary=f"{_LABEL_REF} has a namespace and no ready worker.",
        next_step="Look at the namespace's pods, or take its labels off.",
    ),
    _Alert(
        name="CatalogExporterDown",
        severity="critical",
        expression=f"absent({_LAST_PASS}) or time() - max({_LAST_PASS}) > 60",
        pending_for="2m",
        summary="No controller is asking the workers, so drift would go unseen.",
        next_step="Look at the controller's pods and log, and check that Prometheus scrapes them.",
    ),
    _Alert(
        name="CatalogWatchDown",
        severity="critical",
        expression="min by (resource) (catalog_controller_watch_up) == 0",
        pending_for="2m",
        summary="A controller cannot watch {{ $labels.resource }}, so it judges by an old list.",
        next_step="Read its log, and check that the CRDs and its role are applied.",
    ),
    _Alert(
        name="CatalogControllerStuck",
        severity="critical",
        # The slowest replica counts, since it still answers admission requests. A failed pass does not move its time.
        expression="time() - min by (part) (catalog_controller_pass_timestamp_seconds) > 300",
        pending_for="2m",
        summary="A controller has finished no {{ $labels.part }} pass for 5 minutes.",
        next_step="Read its log. While its labels pass is stuck, it admits by old labels and an old policy.",
    ),
    _Alert(
        name="CatalogResourceDrift",
        severity="warning",
        # The Prometheus Operator sets `namespace` itself, and renames the metric's own.
        expression="max by (namespace, exported_namespace) (catalog_resource_drift) > 0",
        pending_for="2m",
        summary="Catalog resources in {{ or $labels.exported_namespace $labels.namespace }} "
        "keep differing from the labels.",
        next_step="Look for another writer, such as a GitOps sync of `export resources`, "
        "and read the controller's log.",
    ),
    _Alert(
        name="CatalogUnsignedReject",
        severity="critical",
        # `increase` misses the events before a series' first sample, so a new series above zero counts too.
        expression=f"sum by (product, reason) (increase({_REJECTS}[10m]) > 0 "
        f"or ({_REJECTS} > 0 unless {_REJECTS} offset 10m)) > 0",
        pending_for=None,
        summary="A pod was denied, or a worker met data that failed verification.",
        next_step="The log of the controller or worker names the digest. Run `catalogctl verify --all`.",
    ),
    _Alert(
        name="CatalogCanaryFalling",
        severity="critical",
        # Each worker has its own interval. With many, one is below zero by chance, so most of them must be.
        expression=f"avg by ({_PAIR_KEYS}) (({_DELTA}_high and {_DELTA}_pairs >= {_MIN_PAIRS}) < bool 0) > 0.5",
        pending_for="5m",
        summary="The canary {{ $labels.candidate }} of {{ $labels.product }} scores below production.",
        next_step="End it with `catalogctl rollback {{ $labels.product }} --from {{ $labels.candidate }}`.",
    ),
    _Alert(
        name="CatalogReloadFailing",
        severity="warning",
        expression=f"{_max_by_cell('catalog_reload_failing')} > 0 or {_max_by_cell('catalog_label_unverified')} > 0",
        pending_for="5m",
        summary=f"{_LABEL_REF} cannot be loaded again.",
        next_step=f"Run `catalogctl verify {_LABEL_REF}`, and read `problems` in a worker's /v1/status.",
    ),
    _Alert(
        name="CatalogServingConfigMismatch",
        severity="warning",
        expression=f"{_max_by_cell('serving_config_mismatch')} > 0",
        pending_for="10m",
        summary=f"Engines of {_LABEL_REF} run with other settings than the bundle's.",
        next_step="Restart them with what `catalogctl export vllm` gives.",
    ),
    _Alert(
        name="CatalogBreakGlassExpiring",
        severity="critical",
        expression=f"{_seconds_left(_BREAK_GLASS)} < 900",
        pending_for=None,
        summary=f"The break-glass in {_LABEL_REF} ends within 15 minutes.",
        next_step="Promote the bundle through its gates, or workers go back to what a rollback would give.",
    ),
    _Alert(
        name="CatalogMaxAgeExpiring",
        severity="warning",
        # This fires in the last quarter of maxAge, at most a day ahead. A fixed lead would always fire for a short one.
        expression=f"{_seconds_left(_MAX_AGE)} "
        f"< clamp(0.25 * {_max_by_cell(f'max_over_time(({_MAX_AGE} - time())[4d:5m])')}, 300, 86400) "
        f"or {_seconds_left(_MAX_AGE)} < 300",
        pending_for=None,
        summary=f"{_LABEL_REF} is about to pass its maxAge, or has.",
        next_step="Run `catalogctl renew {{ $labels.product }}:{{ $labels.label }}`.",
    ),
)


def rule_file() -> dict[str, Any]:
    """Returns the alerts as a Prometheus rule file."""
    rules = [
        {"alert": alert.name, "expr": alert.expression}
        | ({"for": alert.pending_for} if alert.pending_for else {})
        | {
            "labels": {"severity": alert.severity},
            "annotations": {"summary": alert.summary, "description": alert.next_step},
        }
        for alert in _ALERTS
    ]
    return {"groups": [{"name": "catalogctl", "interval": "15s", "rules": rules}]}


def prometheus_rule(namespace: str) -> KubeObject:
    """Returns the alerts as a resource for the Prometheus Operator."""
    return kube_object("monitoring.coreos.com/v1", "PrometheusRule", "catalogctl", namespace) | {"spec": rule_file()}


class _Panel(Value):
    title: str
    # Each query, by its legend.
    queries: dict[str, str]
    unit: str = "none"
    # If this is set, the panel is a single number that turns red from this value on. Otherwise it is a graph.
    red_from: float | None = None


_BY_PRODUCT = '{product=~"$product"}'
_BY_CELL = "{{product}}/{{cell}}:{{label}}"
_PANELS = (
    _Panel("Drifted workers", {"": f"sum({_max_by_cell(f'catalog_digest_drift{_BY_PRODUCT}')})"}, red_from=1),
    _Panel("Silent workers", {"": f"sum({_max_by_cell(f'catalog_workers_silent{_BY_PRODUCT}')})"}, red_from=1),
    _Panel("Mismatched engines", {"": f"sum({_max_by_cell(f'serving_config_mismatch{_BY_PRODUCT}')})"}, red_from=1),
    _Panel("Since the last pass", {"": f"time() - max({_LAST_PASS})"}, "s", red_from=60),
    _Panel("Drift by cell", {_BY_CELL: _max_by_cell(f"catalog_digest_drift{_BY_PRODUCT}")}),
    _Panel("Ready workers by cell", {_BY_CELL: _max_by_cell(f"catalog_workers_expected{_BY_PRODUCT}")}),
    _Panel(
        "Workers by bundle",
        {"{{product}} {{bundle}} {{source}}": f"sum by (product, bundle, source) (catalog_release_info{_BY_PRODUCT})"},
    ),
    _Panel(
        "Canary quality against production",
        {
            f"{{{{candidate}}}} {name}": f"avg by (candidate) ({_DELTA}{suffix}{_BY_PRODUCT})"
            for name, suffix in (("mean", ""), ("low", "_low"), ("high", "_high"))
        },
    ),
    _Panel("Rejects", {"{{product}}{{reason}}": f"sum by (product, reason) (increase({_REJECTS}[5m]))"}),
    _Panel(
        "Denied tool calls",
        {"{{side_effect}}": f"sum by (side_effect) (increase(tool_side_effect_denied_total{_BY_PRODUCT}[5m]))"},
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
        {
            f"break-glass {_BY_CELL}": _seconds_left(_BREAK_GLASS + _BY_PRODUCT),
            f"maxAge {_BY_CELL}": _seconds_left(_MAX_AGE + _BY_PRODUCT),
        },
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
            # A single number uses an instant query, because the last value of a range would hide a dead exporter.
            {"refId": chr(ord("A") + index), "expr": query, "legendFormat": legend, "instant": bool(panel.red_from)}
            for index, (legend, query) in enumerate(panel.queries.items())
        ],
    }
