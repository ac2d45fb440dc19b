import pytest

from tests.support.cli import Cli
from tests.support.kubernetes import Cluster
from tests.support.two_clusters import installed_clusters


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """Shared by every test: use fresh namespaces, and remove what acts on the whole cluster."""
    with Cluster(tmp_path_factory.mktemp("cluster")) as started:
        yield started


@pytest.fixture(scope="session")
def with_crds(cluster):
    """The cluster, with the custom resource definitions."""
    cluster.apply(Cli(cluster.folder)("export", "crds").out)
    return cluster


@pytest.fixture(scope="module")
def clusters(tmp_path_factory):
    with installed_clusters(tmp_path_factory.mktemp) as started:
        yield started
