import pytest

from tests.support.shop import Shop

GATES = {"staging": {}, "canary": {"eval": True}, "production": {"eval": {"minScore": 0.5}}}


@pytest.fixture
def shop(tmp_path):
    return Shop.make(tmp_path / "shop", labels=GATES)
