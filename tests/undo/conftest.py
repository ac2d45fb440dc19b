import pytest

from tests.undo.desk import Desk


@pytest.fixture
def desk(tmp_path):
    """The bundle `desk.first` is in production in all three cells."""
    desk = Desk.open(tmp_path)
    desk.first = desk.release(None, "--all-cells")
    return desk
