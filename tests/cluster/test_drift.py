"""Real `serve` processes, behind pod objects in a real API server or named by URL."""

import secrets
import signal
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from unittest import mock

import pytest
import yaml
from lightkube.resources.core_v1 import Pod
from lightkube.types import PatchType
from prometheus_client import CollectorRegistry

from catalogctl.cluster.drift.monitor import Monitor
from catalogctl.cluster.label_cache import LabelCache
from catalogctl.cluster.namespace_labels import CELL_LABEL, PRODUCT_LABEL, REPORTED_PREFIX, STATUS_PORT, Placement
from catalogctl.store.open import open_store
from tests.support.admission import IN_A_POD, RULES
from tests.support.kubernetes import free_ports
from tests.support.shop import BUNDLE, PRODUCT, PRODUCTION
from tests.support.worker import Worker, wait_until

HERE = Placement(PRODUCT, "us-east", "production")
SERVE = ("--ttl", "0.2", "--preload", f"{PRODUCT}/us-east")
TWO_HANDLERS = ("--handler", "get_order", "--handler", "refund_order")
TOOLS = "tools/support-tools-v4.json"


def add_tool(shop):
    tools = shop.read(TOOLS)["tools"]
    shop.update(TOOLS, tools=[*tools, tools[0] | {"name": "track_parcel"}])


def make_pod(cluster, namespace, name, port, ready="True"):
    metadata = {"name": name, "namespace": namespace, "annotations": {STATUS_PORT: str(port)}}
    spec = {"containers": [{"name": "app", "image": "app"}]}
    cluster.client.create(Pod.from_dict({"metadata": metadata, "spec": spec}))
    status = {"status": {"podIP": "127.0.0.1", "conditions": [{"type": "Ready", "status": ready}]}}
    cluster.client.patch(Pod.Status, name, status, namespace=namespace, patch_type=PatchType.MERGE)


@contextmanager
def frozen(worker):
    worker.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        worker.process.send_signal(signal.SIGCONT)


@pytest.mark.slow
def test_three_pods_converge_stick_fall_silent_and_roll_back(shop, cluster):
    token = secrets.token_hex(16)
    shop.env["CATALOG_SERVE_TOKEN"] = token
    first = shop.release()
    namespace = cluster.namespace({PRODUCT_LABEL: PRODUCT, CELL_LABEL: "us-east"})
    in_cluster = ("--kubeconfig", cluster.kubeconfig)
    with ExitStack() as stack:
        stack.callback(cluster.kubectl, "label", "namespace", namespace, f"{PRODUCT_LABEL}-")
        store = stack.enter_context(closing(open_store(".catalog/registry", base=shop.cwd)))
        workers = {
            name: stack.enter_context(Worker(shop, *SERVE, *options, token=token, ready=False))
            for name, options in {"a": (), "b": (), "c": TWO_HANDLERS}.items()
        }
        for name, worker in workers.items():
            worker.wait_until_ready()
            make_pod(cluster, namespace, name, worker.port)
        make_pod(cluster, namespace, "starting", free_ports(1)[0], ready="False")
        make_pod(cluster, namespace, "runner", "none")

        def pods():
            return [pod.to_dict() for pod in cluster.client.list(Pod, namespace=namespace)]

        def field(read):
            return {
                pod["metadata"]["name"]: read(pod["metadata"]) for pod in pods() if pod["metadata"]["name"] in "abc"
            }

        reported = partial(field, lambda metadata: metadata["annotations"].get(f"{REPORTED_PREFIX}bundle-digest"))
        versions = partial(field, lambda metadata: metadata["resourceVersion"])
        uids = partial(field, lambda metadata: metadata["uid"])
        labels = LabelCache(store, shop.cwd / "trust.yaml", None)
        replica = partial(Monitor, cluster.client, labels, lambda: {namespace: HERE}, token=token)
        monitor, metrics, born = replica(pods), CollectorRegistry(), uids()
        metrics.register(monitor)

        def measured():
            labels.refresh([HERE])
            monitor.run_pass()
            names = ("catalog_workers_expected", "catalog_digest_drift", "catalog_workers_silent")
            place = {"product": PRODUCT, "cell": "us-east", "label": "production"}
            samples = [each for family in metrics.collect() for each in family.samples]
            here = [each for each in samples if place.items() <= each.labels.items()]
            return tuple(sum(each.value for each in here if each.name == name) for name in names)

        def drift(code):
            [cell] = shop.json("drift", PRODUCTION, *in_cluster, code=code)["cells"]
            whys = {worker["name"].partition("/")[2]: worker["why"] for worker in cell["workers"]}
            # Other tests of this cluster may have pods of the same product.
            return cell["state"], {name: why for name, why in whys.items() if name in workers}

        def converge_on(digest):
            wait_until(lambda: measured() == (3, 0, 0) and reported() == dict.fromkeys("abc", digest), explain=measured)
            assert drift(0) == ("converged", dict.fromkeys("abc"))

        converge_on(first)
        before, outdated = versions(), pods()
        measured()
        replica(pods).run_pass()
        assert versions() == before

        second = shop.release("Be brief.", *in_cluster)
        converge_on(second)
        before = versions()
        replica(lambda: outdated).run_pass()
        assert versions() == before

        add_tool(shop)
        third = shop.push()
        refusal = shop.json("promote", BUNDLE, "--to", "production", *in_cluster, code=1)["error"]
        assert f"{namespace}/c: track_parcel" in refusal["message"]
        shop("promote", BUNDLE, "--to", "production")
        wait_until(lambda: measured() == (3, 1, 0) and reported() == {"a": third, "b": third, "c": second})
        with frozen(workers["b"]):
            assert measured() == (3, 1, 1)
            assert reported() == {"a": third, "b": None, "c": second}
            assert drift(1) == ("drifted", {"a": None, "b": "silent", "c": "missing-handler"})

        shop("rollback", PRODUCTION, *in_cluster)
        converge_on(second)
        shop("rollback", PRODUCTION, "--to", first, *in_cluster)
        converge_on(first)
        assert uids() == born
        assert all(worker.process.poll() is None for worker in workers.values())


def test_workers_by_url(shop):
    serving = "serving/support-serve-default.yaml"
    shop.update(serving, spec=shop.read(serving)["spec"] | {"engine": {"maxModelLen": 8192}})
    first = shop.release(None, "--all-cells")
    with Worker(shop, "--ttl", "3600", "--preload", f"{PRODUCT}/us-east", "--engine", "maxModelLen=4096") as worker:
        named = {"CATALOG_WORKERS": worker.url}

        def cells(*arguments, code):
            document = shop.json("drift", *arguments, code=code, env=named)
            return {cell["ref"].partition("/")[2].partition(":")[0]: cell for cell in document["cells"]}

        def follows():
            [behind] = cells(code=1)["us-east"]["workers"]
            assert behind["why"] == "behind"
            worker.post("/v1/reload")
            return cells(code=0)["us-east"]

        found = cells(code=0)
        assert {name: cell["state"] for name, cell in found.items()} == {
            "eu-west": "unknown",
            "us-east": "converged",
            "us-west": "unknown",
        }
        assert found["us-east"]["workers"][0]["serving_config_mismatch"] == ["maxModelLen"]
        text = shop("drift", env=named).out
        assert "serving_config_mismatch" in text
        assert "1 converged, 2 with no worker" in text
        cells(f"{PRODUCT}/eu-west:production", code=1)
        cells(f"{PRODUCT}/nowhere:production", code=3)

        second = shop.release("Be brief.", "--cell", "eu-west")
        assert cells(code=0)["us-east"]["state"] == "converged"
        shop("promote", BUNDLE, "--to", "canary", "--percent", "5")
        assert follows()["canary_digest"] == second
        shop("promote", BUNDLE, "--to", "canary", "--percent", "7")
        assert follows()["canary_percent"] == 7

        def give(**tenants):
            for tenant, digest in tenants.items():
                shop("promote", f"{PRODUCT}@{digest}", "--to", "production", "--cell", "us-east", "--tenant", tenant)

        give(acme=first, bolt=second)
        follows()
        give(acme=second, bolt=first)
        assert follows()["tenants"] == {"acme": second, "bolt": first}
        shop("promote", BUNDLE, "--to", "production", "--cell", "us-west")
        assert cells(code=0)["us-east"]["state"] == "converged"

        nobody = f"http://127.0.0.1:{free_ports(1)[0]}"
        document = shop.json("drift", PRODUCTION, "--worker", worker.url, "--worker", nobody, code=1)
        assert [(each["name"], each["detail"]) for each in document["silent"]] == [(nobody, "connection refused")]
        assert document["cells"][0]["state"] == "unknown"


def test_cells_that_drift_alike_are_shown_once(shop):
    shop.release(None, "--all-cells")
    with Worker(shop, "--ttl", "3600") as worker:
        shop.release("Be brief.", "--all-cells")
        text = shop("drift", "--worker", worker.url, code=1).out
    assert "eu-west, us-east, us-west" in text
    assert text.count(worker.url) == 1


def test_a_missing_handler_stops_promote_and_apply_and_only_warns_a_rollback(shop):
    two_tools = shop.read(TOOLS)["tools"]
    add_tool(shop)
    needy = shop.release()
    three_tools = shop.read(TOOLS)["tools"]
    shop.update(TOOLS, tools=two_tools)
    modest = shop.release()
    shop.update(TOOLS, tools=three_tools)
    shop.edit_prompt("Offer to track parcels.")
    releases = [
        {"product": PRODUCT, "label": label, "bundle": BUNDLE, "cells": ["us-east"]}
        for label in ("staging", "production")
    ]
    shop.update("releases.yaml", releases=releases)
    with Worker(shop, *SERVE, *TWO_HANDLERS) as worker:
        named = ("--worker", worker.url)
        assert shop.json("apply", "--dry-run", *named, code=1)["error"]["code"] == "missing-handler"
        newest, stored = shop.push(), shop.stored()
        for command in (("apply",), ("promote", BUNDLE, "--to", "production"), ("promote", BUNDLE, "--to", "canary")):
            assert "Ship an image first" in shop(*command, *named, code=1).err
        shop("push", BUNDLE, "--to", "production", code=1, env={"CATALOG_WORKERS": worker.url})
        assert shop.serves() == modest
        assert not any(b'"staging"' in data for path, data in shop.stored().items() if stored.get(path) != data)
        shop("promote", BUNDLE, "--to", "production", "--cell", "eu-west", *named)
        assert "track_parcel" in shop("rollback", PRODUCTION, *named).err
        assert shop.serves() == needy
    with Worker(shop, *SERVE, *TWO_HANDLERS, "--handler", "track_parcel") as worker:
        assert shop.json("promote", BUNDLE, "--to", "production", "--worker", worker.url)["warnings"] == []
    assert shop.serves() == newest
    assert "the kubeconfig cannot be used" in shop("rollback", PRODUCTION, "--kubeconfig", "absent").err
    assert shop.serves() == needy


@pytest.mark.parametrize("url", ["127.0.0.1:8470", "ftp://127.0.0.1", "http://127.0.0.1:99999", "http://127.0.0.1/a b"])
def test_a_bad_url_is_wrong_usage(shop, url):
    assert url in shop("drift", "--worker", url, code=2).err


def test_no_fleet_is_wrong_usage_and_a_password_is_not_shown(shop):
    assert "no workers are named" in shop("drift", code=2).err
    password = secrets.token_hex(8)
    assert password not in shop("drift", "--worker", f"http://me:{password}@127.0.0.1:1", code=2).err


def test_the_controller_nudges_a_worker_that_is_behind(shop, caplog):
    caplog.set_level("INFO", "catalogctl")
    good = shop.release()
    shop.release("Bad.")
    with (
        Worker(shop, "--ttl", "3600", "--preload", f"{PRODUCT}/us-east") as worker,
        closing(open_store(".catalog/registry", base=shop.cwd)) as store,
    ):
        metadata = {"name": "a", "namespace": "shop", "annotations": {STATUS_PORT: str(worker.port)}}
        pod = {
            "metadata": metadata,
            "status": {"podIP": "127.0.0.1", "conditions": [{"type": "Ready", "status": "True"}]},
        }
        labels = LabelCache(store, shop.cwd / "trust.yaml", None)
        monitor = Monitor(mock.Mock(), labels, lambda: {"shop": HERE}, lambda: [pod], None)
        labels.refresh([HERE])
        assert not labels.refresh([HERE])
        shop("rollback", PRODUCTION)
        assert labels.refresh([HERE])
        wait_until(lambda: monitor.run_pass()[0].state == "converged")
        assert worker.get("/v1/status").json["cells"][0]["bundle_digest"] == good
    assert caplog.text.count("record 3 is confirmed by all workers (1)") == 1


def test_the_commands_find_a_missing_engine_and_send_a_pod_only_the_status_token(shop, cluster):
    token = shop.env["CATALOG_SERVE_TOKEN"] = secrets.token_hex(16)
    shop.release()
    shop.release(None, "--tenant", "acme")
    deployment = list(yaml.safe_load_all(shop("export", "vllm", PRODUCTION, *IN_A_POD).out))[-1]
    namespace = cluster.namespace({PRODUCT_LABEL: PRODUCT, CELL_LABEL: "us-east"})
    in_cluster = ("--kubeconfig", cluster.kubeconfig)
    with ExitStack() as stack:
        stack.callback(cluster.kubectl, "label", "namespace", namespace, f"{PRODUCT_LABEL}-")
        cluster.kubectl("annotate", "namespace", namespace, *(f"{key}={value}" for key, value in RULES.items()))
        worker = stack.enter_context(Worker(shop, "--ttl", "3600", "--preload", PRODUCTION, token=token))
        pod = deployment["spec"]["template"]
        pod["metadata"] |= {"name": "old", "namespace": namespace}
        pod["metadata"]["annotations"][STATUS_PORT] = str(worker.port)
        cluster.client.create(Pod.from_dict(pod))
        status = {"status": {"podIP": "127.0.0.1", "conditions": [{"type": "Ready", "status": "True"}]}}
        cluster.client.patch(Pod.Status, "old", status, namespace=namespace, patch_type=PatchType.MERGE)
        shop("drift", PRODUCTION, *in_cluster)

        def next_command():
            return shop.json("status", *in_cluster)["products"][0]["next"]["command"]

        shop.release("Be brief.")
        assert f'Bearer $(catalogctl export status-token)" {worker.url}/v1/nudge' in next_command()
        shop.set_spec(f"bundles/{BUNDLE}.yaml", weightDigest="sha256:" + "7" * 64)
        shop.release()
        worker.post("/v1/reload")
        [cell] = shop.json("drift", PRODUCTION, *in_cluster, code=1)["cells"]
        assert [each["why"] for each in cell["workers"]] == [None, "no-engine"]
        assert next_command().startswith(f"catalogctl export vllm {PRODUCTION}")
