import pytest

from tests.support.sigstore import Sigstore, without_ambient_identity


@pytest.fixture
def sigstore(monkeypatch):
    without_ambient_identity(monkeypatch)
    with Sigstore() as instance:
        yield instance
