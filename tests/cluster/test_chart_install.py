"""The real helm installs the chart on a real API server, and the pods' commands run as processes."""

import json
import secrets
import shutil

import pytest

from catalogctl.cluster.namespace_labels import CELL_LABEL, CONTROLLER, PRODUCT_LABEL
from tests.support.admission import digest
from tests.support.fake_registry import FakeRegistry
from tests.support.helm import CHART, Helm
from tests.support.kubernetes import Cluster
from tests.support.loopback_model import LoopbackModel
from tests.support.pod_process import PodProcess
from tests.support.private_ca import server_context
from tests.support.proxy import Proxy
from tests.support.registry import RealRegistry, free_port
from tests.support.shop import BUNDLE, PRODUCT, Shop
from tests.support.worker import wait_until

pytestmark = pytest.mark.slow

IMAGE = f"registry.example.com/catalogctl@{digest('image')}"
RESTRICTED = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}


@pytest.fixture
def cluster(tmp_path):
    """A cluster of its own, as a release of the controller acts on every namespace."""
    with Cluster(tmp_path) as started:
        yield started


class Release:
    def __init__(self, cluster, name):
        self.cluster, self.name, self.namespace = cluster, name, cluster.namespace(RESTRICTED)
        self.helm = Helm(cluster.folder, cluster.kubeconfig)

    def kubectl(self, *arguments, **options):
        return self.cluster.kubectl("-n", self.namespace, *arguments, **options)

    def secret(self, name, **keys):
        self.kubectl("create", "secret", "generic", name, *(f"--from-literal={key}={keys[key]}" for key in keys))

    def run(self, verb, values, *options):
        """Installs or upgrades. Pod Security warns of a Deployment that it would refuse the pods of."""
        assert self.helm(verb, self.name, CHART, "-n", self.namespace, *options, values=values).stderr == ""
        manifest = self.helm("get", "manifest", self.name, "-n", self.namespace).stdout
        self.cluster.apply(manifest, dry_run=True)
        self.assert_is_restricted()

    @property
    def template(self):
        (deployment,) = json.loads(self.kubectl("get", "deployments", "-o=json").stdout)["items"]
        return deployment["spec"]["template"]

    def assert_is_restricted(self):
        pod = self.template | {"apiVersion": "v1", "kind": "Pod"}
        pod["metadata"] |= {"name": "a", "namespace": self.namespace}
        self.cluster.apply(json.dumps(pod), dry_run=True)
        # Only the `restricted` level asks for this, so its refusal shows that the level is enforced.
        del pod["spec"]["securityContext"]["seccompProfile"]
        refusal = self.cluster.apply(json.dumps(pod), dry_run=True, check=False).stderr
        assert 'violates PodSecurity "restricted:latest": seccompProfile' in refusal

    def uninstall(self):
        """Returns what is left of the release."""
        self.helm("uninstall", self.name, "-n", self.namespace)
        kinds = "deploy,svc,pdb,cm,sa,pvc,crd,clusterrole,clusterrolebinding,validatingwebhookconfiguration"
        kinds += ",validatingadmissionpolicy,validatingadmissionpolicybinding"
        return self.kubectl("get", kinds, "-l", "app.kubernetes.io/managed-by=Helm", "-o=name").stdout.split()


def test_the_controller_is_installed_run_upgraded_and_removed(cluster, tmp_path):
    release = Release(cluster, "catalogctl")
    server_context(tmp_path, f"{CONTROLLER}.{release.namespace}.svc")
    pair = (tmp_path / "server.pem").read_text()
    release.secret(f"{CONTROLLER}-tls", **{"tls.crt": pair, "tls.key": pair})
    release.secret("workers", token=secrets.token_hex(16))
    with RealRegistry(tmp_path / "registry") as registry:
        shop = Shop.make(tmp_path / "shop", f"{registry.url}/catalog")
        shop.release()
        shutil.copytree(registry.storage, tmp_path / "backup")
        newest = shop.release("Be brief.")
        values = {
            "image": IMAGE,
            "trust": shop("export", "trust", "--full").out,
            "registry": {"url": f"{registry.url}/catalog"},
            "controller": {"caBundle": (tmp_path / "ca.pem").read_text(), "workerTokenSecret": "workers"},
        }
        release.run("install", values)
        cluster.kubectl("get", "clusterrole", "catalogctl:read-reports", "catalogctl:nudge")
        # The two share no object, so neither takes one from the other.
        assert set(cluster.apply(shop("export", "rbac").out, dry_run=True).stdout.split()).isdisjoint(
            cluster.kubectl("get", "clusterroles", "-o=name").stdout.split()
        )
        # Nothing listens at the proxy, so the controller works only if it reaches the API server directly.
        more = {"replicas": 3, "state": {"storageClass": "shared"}, "proxy": {"url": f"http://127.0.0.1:{free_port()}"}}
        release.run("upgrade", values | more)
        assert release.kubectl("get", "deployment", CONTROLLER, "-o=jsonpath={.spec.replicas}").stdout == "3"

        account = f"--kubeconfig={cluster.kubeconfig_of(release.namespace, CONTROLLER)}"
        with PodProcess(cluster, release.namespace, release.template, "controller", account) as pod:
            # There is no pod network, so the Service is led to the process. The certificate's name is still checked.
            address = {"spec": {"type": "ExternalName", "externalName": "127.0.0.1"}}
            release.kubectl("patch", "service", CONTROLLER, "--type=merge", "-p", json.dumps(address))
            ports = [
                {"op": "replace", "path": f"/webhooks/{n}/clientConfig/service/port", "value": pod.ports["webhook"]}
                for n in range(2)
            ]
            cluster.kubectl(
                "patch", "validatingwebhookconfiguration", CONTROLLER, "--type=json", "-p", json.dumps(ports)
            )
            served = cluster.namespace({PRODUCT_LABEL: PRODUCT, CELL_LABEL: "us-east"})
            shown = ("get", "catalogbundle", BUNDLE, "-n", served, "-o=jsonpath={.status.bundleDigest}")
            pod.wait(lambda: pod.passes() and cluster.kubectl(*shown, check=False).stdout == newest)
            run = ("run", "a", "--image=other", "-n", served, "--dry-run=server")
            pod.wait(lambda: "[unpinned]" in cluster.kubectl(*run, check=False).stderr)

        # The next pod remembers the newest move, so it does not follow a registry that has lost it.
        registry.stop()
        shutil.rmtree(registry.storage)
        shutil.copytree(tmp_path / "backup", registry.storage)
        registry.start()
        with PodProcess(cluster, release.namespace, release.template, "controller", account) as pod:
            pod.wait(lambda: "has seen record 2" in pod.log)
            assert cluster.kubectl(*shown).stdout == newest

    left = release.uninstall()
    assert [name for name in left if not name.startswith("customresource")] == [
        f"persistentvolumeclaim/{CONTROLLER}-state"
    ]
    assert cluster.kubectl(*shown).stdout == newest
    release.run("install", values | more)


def test_a_release_takes_over_what_the_exports_installed_through_kustomize(cluster, tmp_path):
    release, shop = Release(cluster, "catalogctl"), Shop.make(tmp_path / "shop")
    server_context(tmp_path)
    options = ("--image", IMAGE, "--registry", "registry.example.com/catalog", "--ca-bundle", tmp_path / "ca.pem")
    shop("export", "admission", *options, "-o", tmp_path / "admission.yaml")
    for name in ("crds", "kustomize"):
        shop("export", name, "-o", tmp_path / f"{name}.yaml")
    files = {"resources": ["crds.yaml", "admission.yaml"], "transformers": ["kustomize.yaml"]}
    cluster.apply(release.helm.kustomize({"namespace": release.namespace} | files))
    before = release.template
    values = {
        "image": IMAGE,
        "trust": shop("export", "trust", "--full").out,
        "registry": {"url": "registry.example.com/catalog"},
        "controller": {"caBundle": (tmp_path / "ca.pem").read_text()},
    }
    release.run("install", values, "--take-ownership", "--force-conflicts")
    assert release.template == before


def test_the_gateway_calls_a_hosted_model_through_a_proxy_and_a_private_authority(cluster, tmp_path):
    release, token, key = Release(cluster, "support"), secrets.token_hex(16), secrets.token_hex(16)
    authorities = {host: tmp_path / host for host in ("127.0.0.1", "model.test")}
    for folder in authorities.values():
        folder.mkdir()
    registry_tls, model_tls = (server_context(folder, host) for host, folder in authorities.items())
    shop = Shop.make(tmp_path / "shop")
    shop.env["SSL_CERT_FILE"] = authorities["127.0.0.1"] / "ca.pem"
    shop.write({"models/hosted.yaml": {"provider": "openai", "name": "gpt-4.1-mini-2025-04-14"}})
    source = f"bundles/{BUNDLE}.yaml"
    shop.update(source, spec={"prompt": "support-system", "model": "hosted"})

    def ask(pod, token=token):
        catalog = {"variables": {"locale": "de", "product_tier": "pro"}}
        body = {"model": PRODUCT, "messages": [{"role": "user", "content": "Hello"}], "catalog": catalog}
        return pod.request("POST", "http", "/v1/chat/completions", json=body, headers={"x-api-key": token})

    with LoopbackModel(tls=model_tls) as model, Proxy(model.origin) as proxy:
        with FakeRegistry(tls=registry_tls) as registry:
            shop.update("catalog.yaml", registry=f"{registry.url}/catalog")
            released = shop.release()
            registry.auth = "basic"
            login = (f"--docker-username={registry.user}", f"--docker-password={registry.password}")
            release.kubectl("create", "secret", "docker-registry", "login", f"--docker-server={registry.host}", *login)
            release.secret("callers", token=token)
            release.secret("openai", key=key)
            release.secret("proxy", url=proxy.url)
            values = {
                "component": "gateway",
                "image": IMAGE,
                "trust": shop("export", "trust", "--full").out,
                "registry": {"url": f"{registry.url}/catalog", "secret": "login"},
                "privateCA": "".join((folder / "ca.pem").read_text() for folder in authorities.values()),
                "proxy": {"secret": "proxy"},
                "gateway": {
                    "preload": [f"{PRODUCT}/us-east"],
                    "upstreams": {"openai": {"url": "https://model.test", "keySecret": "openai"}},
                    "tokenSecret": "callers",
                    "variables": ["locale", "product_tier"],
                },
            }
            release.run("install", values)
            release.run("upgrade", values | {"state": {"storageClass": "shared"}, "env": {"NOTE": "$(HOME) $$"}})
            with PodProcess(cluster, release.namespace, release.template, "gateway") as pod:
                pod.wait(pod.passes)
                assert pod.env["NOTE"] == "$(HOME) $$"
                assert ask(pod, "wrong").status == 401
                reply = ask(pod)
                assert (reply.status, reply.headers["Catalog-Bundle-Digest"]) == (200, released), reply.data
                (sent,) = model.requests
                assert (sent.headers["authorization"], sent.headers["host"]) == (f"Bearer {key}", "model.test")
                wait_until(lambda: list(tmp_path.glob("claim-*/releases/**/*.*")))

        # The next pod starts from the claim while the registry is down.
        with PodProcess(cluster, release.namespace, release.template, "gateway") as pod:
            pod.wait(pod.passes)
            reply = ask(pod)
            assert (reply.status, reply.headers["Catalog-Bundle-Digest"]) == (200, released)
    assert release.uninstall() == ["persistentvolumeclaim/support-state"]
