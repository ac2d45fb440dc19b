"""Two real API servers, `us` and `eu`, and one kubeconfig that has both."""

import json
import secrets
import socket
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest import mock

from lightkube.resources.core_v1 import Pod
from lightkube.types import PatchType

from catalogctl.cluster.drift.report_format import ASKED_AT, REPORT_NAME, asked_at, reports_in
from catalogctl.cluster.kube_requests import KubeRequests
from catalogctl.cluster.namespace_labels import (
    CELL_LABEL,
    CONTROLLER,
    CONTROLLER_NAMESPACE,
    PRODUCT_LABEL,
    STATUS_PORT,
)
from tests.support.controller import Replica
from tests.support.kubernetes import Cluster
from tests.support.shop import PRODUCT, Shop
from tests.support.worker import Worker, wait_until

HOMES = {"us-east": "us", "us-west": "us", "eu-west": "eu"}


@contextmanager
def installed_clusters(new_folder):
    """Yields the clusters by name. Each has the CRDs and the roles, and no webhook."""
    shop = Shop.make(new_folder("exports") / "shop")
    with ExitStack() as stack:
        clusters = {name: stack.enter_context(Cluster(new_folder(name))) for name in ("us", "eu")}
        for cluster in clusters.values():
            cluster.apply(shop("export", "crds").out)
            cluster.apply(shop("export", "admission").out + "---\n" + shop("export", "rbac").out)
            cluster.kubectl("delete", "validatingwebhookconfigurations", "--all")
            cluster.controller_kubeconfig = cluster.kubeconfig_of(CONTROLLER_NAMESPACE, CONTROLLER)
        yield clusters


def merged_kubeconfig(path, kubeconfigs):
    """Writes a kubeconfig with a context for each of the given ones, by name. The first is the current one."""
    document = {"current-context": next(iter(kubeconfigs)), "clusters": [], "users": [], "contexts": []}
    for name, source in kubeconfigs.items():
        own = json.loads(source.read_text())
        document["clusters"].append(own["clusters"][0] | {"name": name})
        document["users"].append(own["users"][0] | {"name": name})
        document["contexts"].append({"name": name, "context": {"cluster": name, "user": name}})
    path.write_text(json.dumps(document))
    return path


@contextmanager
def ports_contacted():
    """Yields the set of ports to which this process connects. Controllers are other processes."""
    ports, connect = set(), socket.socket.connect

    def noting(self, address):
        ports.add(address[1])
        return connect(self, address)

    with mock.patch.object(socket.socket, "connect", noting):
        yield ports


class Regions:
    """A shop whose three cells have a namespace each. Its commands lack the workers' token, as a laptop does."""

    def __init__(self, shop, clusters, stack):
        self.shop, self.clusters, self._stack = shop, clusters, stack
        self.token, self.workers, self.namespaces = secrets.token_hex(16), {}, {}
        (shop.cwd / "token").write_text(self.token)
        kubeconfigs = {name: cluster.kubeconfig for name, cluster in clusters.items()}
        shop.env["KUBECONFIG"] = str(merged_kubeconfig(shop.cwd / "kubeconfig", kubeconfigs))
        for cell in HOMES:
            self.namespaces[cell] = self.add_namespace(HOMES[cell], cell)

    def add_namespace(self, context, cell, product=PRODUCT):
        cluster = self.clusters[context]
        name = cluster.namespace({PRODUCT_LABEL: product, CELL_LABEL: cell})
        self._stack.callback(cluster.kubectl, "label", "namespace", name, f"{PRODUCT_LABEL}-")
        return name

    def start_workers(self, *options):
        for cell in HOMES:
            worker = Worker(self.shop, f"--preload={PRODUCT}/{cell}", *options, token=self.token, ready=False)
            self.workers[cell] = self._stack.enter_context(worker)
        for cell, worker in self.workers.items():
            worker.wait_until_ready()
            self.add_pod(cell, "a", worker.port)

    def add_pod(self, cell, name, port):
        client, namespace = self.clusters[HOMES[cell]].client, self.namespaces[cell]
        metadata = {"name": name, "namespace": namespace, "annotations": {STATUS_PORT: str(port)}}
        client.create(Pod.from_dict({"metadata": metadata, "spec": {"containers": [{"name": "app", "image": "app"}]}}))
        status = {"status": {"podIP": "127.0.0.1", "conditions": [{"type": "Ready", "status": "True"}]}}
        client.patch(Pod.Status, name, status, namespace=namespace, patch_type=PatchType.MERGE)

    def start_controller(self, context, *options):
        home = SimpleNamespace(shop=self.shop, replicas=[], kubeconfig=self.clusters[context].controller_kubeconfig)
        replica = Replica(home, "--worker-token-file=token", *options)
        self._stack.callback(replica.stop)
        return replica

    def start_controllers(self, *options):
        controllers = {context: self.start_controller(context, *options) for context in self.clusters}
        wait_until(lambda: all(map(self.report, HOMES)), explain=lambda: [each.log for each in controllers.values()])
        return controllers

    def report(self, cell):
        """The object of the cell's report, or None."""
        items = KubeRequests(self.clusters[HOMES[cell]].client).list(reports_in(self.namespaces[cell])).body
        return items[0] if items else None

    def age_report(self, cell, by):
        earlier = (asked_at(self.report(cell)) - by).isoformat()
        self.kubectl(cell, "annotate", "--overwrite", "catalogreport", REPORT_NAME, f"{ASKED_AT}={earlier}")

    def kubectl(self, cell, *arguments, **options):
        return self.clusters[HOMES[cell]].kubectl("-n", self.namespaces[cell], *arguments, **options)

    def pod_name(self, cell, name="a"):
        return f"{HOMES[cell]}/{self.namespaces[cell]}/{name}"

    def served(self):
        return [self.shop.serves(f"{PRODUCT}/{cell}:production") for cell in HOMES]

    @contextmanager
    def out_of_reach(self, context):
        cluster = self.clusters[context]
        cluster.stop_api_server()
        try:
            yield
        finally:
            cluster.start_api_server()

    @contextmanager
    def contacting_no_pod(self):
        with ports_contacted() as ports:
            yield
        assert ports and ports <= {cluster.port for cluster in self.clusters.values()}
