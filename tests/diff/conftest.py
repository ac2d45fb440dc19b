import pytest

from tests.support.shop import Shop


@pytest.fixture
def shop(tmp_path):
    return Shop.make(tmp_path / "repository" / "shop")
