import pytest

from tests.source.values import copy_shop


@pytest.fixture
def shop(tmp_path):
    return copy_shop(tmp_path / "shop")
