"""A real controller, beside a writer that applies catalog resources as Argo CD and Flux do."""

import json
from types import SimpleNamespace

import pytest
import yaml

from catalogctl.cluster.namespace_labels import CELL_LABEL, CONTROLLER, CONTROLLER_NAMESPACE, PRODUCT_LABEL
from tests.support.controller import Replica
from tests.support.kubernetes import Cluster
from tests.support.shop import BUNDLE, PRODUCT, Shop

pytestmark = pytest.mark.slow

TOOLS = {
    "Flux": ("labels", "kustomize.toolkit.fluxcd.io/name", ("--server-side", "--force-conflicts")),
    "Argo CD": ("annotations", "argocd.argoproj.io/tracking-id", ()),
}


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        shop = Shop.make(cluster.folder / "shop")
        shop.release()
        cluster.apply(
            shop("export", "crds").out + "---\n" + shop("export", "admission", "--url", "https://127.0.0.1:1").out
        )
        kubeconfig = cluster.kubeconfig_of(CONTROLLER_NAMESPACE, CONTROLLER)
        replica = Replica(SimpleNamespace(shop=shop, replicas=[], kubeconfig=kubeconfig))
        yield cluster, shop, replica
        assert replica.stop() == 0 and "Traceback" not in replica.log


class Synced:
    def __init__(self, running, tool):
        self.cluster, self.shop, self.replica = running
        self.namespace = self.cluster.namespace({PRODUCT_LABEL: PRODUCT, CELL_LABEL: "us-east"})
        self.part, self.mark, self.options = TOOLS[tool]
        self.replica.wait(lambda: self.get(BUNDLE).get("status"))

    def kubectl(self, *arguments, **options):
        return self.cluster.kubectl("-n", self.namespace, *arguments, **options)

    def sync(self, name, spec):
        item = {"apiVersion": "catalog.corp/v1", "kind": "CatalogBundle", "spec": spec}
        item["metadata"] = {"name": name, self.part: {self.mark: "support"}}
        return self.kubectl("apply", *self.options, "-f", "-", input=json.dumps(item)).stderr

    def get(self, name):
        return json.loads(self.kubectl("get", "catalogbundle", name, "--ignore-not-found", "-o=json").stdout or "{}")

    def wait_for(self, name, reason):
        def noted():
            found = self.get(name)
            return found if found.get("status", {}).get("conditions", [{}])[0].get("reason") == reason else None

        return self.replica.wait(noted)


@pytest.mark.parametrize("tool", TOOLS)
def test_what_a_tool_applies_stays_and_says_that_it_releases_nothing(running, tool):
    synced = Synced(running, tool)
    _, shop, replica = running
    served, spec = shop.serves(), shop.read(f"bundles/{BUNDLE}.yaml")["spec"] | {"catalogVer": "from-git"}
    for name, reason in ((BUNDLE, "DiffersFromLabel"), ("next", "NotInLabels")):
        assert "This changes nothing that is served" in synced.sync(name, spec)
        found = synced.wait_for(name, reason)
        assert found["spec"]["catalogVer"] == "from-git"
        assert found["status"].get("bundleDigest") == (served if name == BUNDLE else None)
        assert f"Take it out of what {tool} applies" in found["status"]["conditions"][0]["message"]
        assert reason in synced.kubectl("get", "catalogbundle", name).stdout
        replica.wait_for_passes()
        assert synced.sync(name, spec) == ""
        replica.wait_for_passes()
        assert synced.get(name) == found
    assert (replica.metric("catalog_resource_drift"), replica.metric("catalog_resource_repairs_total")) == (2, 0)

    newer = shop.release(f"After {tool}.")
    replica.wait(lambda: synced.get(BUNDLE)["status"]["bundleDigest"] == newer)
    # The tool prunes them once they have left Git, and the controller's own view comes back.
    synced.kubectl("delete", "catalogbundle", BUNDLE, "next")
    replica.wait(lambda: synced.get(BUNDLE).get("status", {}).get("bundleDigest") == newer)
    assert "conditions" not in synced.get(BUNDLE)["status"]
    replica.wait(lambda: replica.metric("catalog_resource_drift") == 0)


def test_a_synced_copy_of_the_label_is_ready_until_the_namespace_loses_its_product(running):
    synced = Synced(running, "Flux")
    exported = next(yaml.safe_load_all(synced.shop("export", "resources").out))
    assert synced.sync(BUNDLE, exported["spec"]) == ""
    synced.wait_for(BUNDLE, "SameAsLabel")
    synced.kubectl("wait", "--for=condition=Ready", f"catalogbundle/{BUNDLE}")
    synced.kubectl("label", "namespace", synced.namespace, f"{PRODUCT_LABEL}-")
    assert "bundleDigest" not in synced.wait_for(BUNDLE, "NotInLabels")["status"]


def test_an_edit_by_hand_is_warned_of_and_put_back(running):
    synced = Synced(running, "Flux")
    spec = synced.get(BUNDLE)["spec"]
    done = synced.kubectl("patch", "catalogbundle", BUNDLE, "--type=merge", "-p", '{"spec": {"catalogVer": "edit"}}')
    assert "catalogctl promote" in done.stderr
    synced.replica.wait(lambda: synced.get(BUNDLE)["spec"] == spec)
