import os
from unittest import mock

import pytest

from tests.support.shop import Shop
from tests.support.worker import Worker


@pytest.fixture(scope="package")
def worker(tmp_path_factory):
    """One server for the tests that move no label: `baseline` in production, and `candidate` at 5%."""
    folder = tmp_path_factory.mktemp("serve")
    clean = {name: value for name, value in os.environ.items() if not name.startswith("CATALOG_")}
    with mock.patch.dict(os.environ, clean | {"CATALOG_STATE_DIR": str(folder / "state")}, clear=True):
        shop = Shop.make(folder / "shop")
        baseline, candidate = shop.release(), shop.release("Be kind.", to="canary")
        worker = Worker(shop, "--app-image", "app:1")
    worker.shop, worker.baseline, worker.candidate = shop, baseline, candidate
    with worker:
        yield worker
        assert "Traceback" not in worker.log
