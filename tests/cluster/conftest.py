import pytest

from tests.support.kubernetes import Cluster


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """Shared by every test: use fresh namespaces, and remove what acts on the whole cluster."""
    with Cluster(tmp_path_factory.mktemp("cluster")) as started:
        yield started
