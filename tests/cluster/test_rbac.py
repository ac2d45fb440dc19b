import pytest
import yaml
from lightkube import ApiError

from catalogctl.cluster.kube_client import connect
from catalogctl.cluster.reconcile import KINDS
from tests.support.cli import Cli
from tests.support.shop import BUNDLE, Shop
from tests.support.worker import wait_until


def status_of(call, *arguments, **options):
    try:
        result = call(*arguments, **options)
        if call.__name__ == "list":
            list(result)
    except ApiError as error:
        return error.status.code
    return 200


def test_serving_reads_its_own_product_and_only_release_writes(with_crds, tmp_path):
    cluster, shop = with_crds, Shop.make(tmp_path / "shop")
    shop.release()
    ours, theirs = cluster.namespace(), cluster.namespace()
    cluster.apply(shop("export", "rbac", "--namespace", ours, "--namespace", theirs).out)
    text = shop("export", "resources").out
    release = ("--as=pipeline", "--as-group=catalog-release")
    for namespace in (ours, theirs):
        cluster.kubectl("apply", *release, "-n", namespace, "-f", "-", input=text)
    stranger = cluster.kubectl("delete", "--as=pipeline", "catalogbundle", BUNDLE, "-n", ours, check=False)
    assert "Forbidden" in stranger.stderr

    serving = connect(cluster.kubeconfig_of(ours, "default"))
    wait_until(lambda: status_of(serving.list, KINDS["CatalogBundle"], namespace=ours) == 200)
    items = list(yaml.safe_load_all(text))
    assert {item["kind"] for item in items} == set(KINDS)
    for item in items:
        kind, name = KINDS[item["kind"]], item["metadata"]["name"]
        own = serving.get(kind, name, namespace=ours)
        assert own["spec"] == item["spec"]
        refused = [
            status_of(serving.get, kind, name, namespace=theirs),
            status_of(serving.list, kind, namespace=theirs),
            status_of(serving.list, kind, namespace="*"),
            status_of(serving.create, kind(item), namespace=ours),
            status_of(serving.replace, own),
            status_of(serving.replace, kind.Status(own)),
            status_of(serving.apply, kind(item), namespace=ours, field_manager="tests"),
            status_of(serving.delete, kind, name, namespace=ours),
            status_of(serving.deletecollection, kind, namespace=ours),
        ]
        assert set(refused) == {403}, refused


def test_reading_can_be_kept_to_named_accounts(with_crds, tmp_path):
    namespace = with_crds.namespace()
    with_crds.apply(Cli(tmp_path)("export", "rbac", "--namespace", namespace, "--serving-account", "gateway").out)

    def may_read(account):
        who = f"--as=system:serviceaccount:{namespace}:{account}"
        return with_crds.kubectl("auth", "can-i", "get", "catalogbundles", "-n", namespace, who, check=False).stdout

    wait_until(lambda: may_read("gateway") == "yes\n")
    assert may_read("default") == "no\n"


@pytest.mark.parametrize("options", [("--release-group", "system:authenticated"), ("--namespace", "*")])
def test_a_grant_to_everyone_is_refused(tmp_path, options):
    assert Cli(tmp_path)("export", "rbac", *options, code=2).out == ""
