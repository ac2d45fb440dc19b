import pytest

from tests.support.shop import Shop


@pytest.fixture(params=["directory", "registry"])
def any_shop(request, tmp_path):
    """The shop on each back end."""
    registry = request.getfixturevalue("registry_location") if request.param == "registry" else None
    return Shop.make(tmp_path / "shop", registry)
