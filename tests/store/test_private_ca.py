"""Python 3.13 is the first whose defaults refuse this authority."""

import pytest

from catalogctl.model.digests import digest_of
from catalogctl.model.errors import Unreachable
from catalogctl.util.tls import client_context
from tests.support.artifacts import hasty_store
from tests.support.fake_registry import FakeRegistry
from tests.support.private_ca import server_context


def test_an_authority_without_key_usage_is_trusted(tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with FakeRegistry(tls=server_context(tmp_path)) as registry:
        assert hasty_store(registry.host).repository("shop").tags() == []
    assert client_context().check_hostname


def test_the_authorities_are_loaded_once_for_all_hosts(tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    context = server_context(tmp_path)
    with FakeRegistry(tls=context) as registry, FakeRegistry(registry.store, tls=context) as storage:
        repository = hasty_store(registry.host).repository("shop")
        repository.put_blob(b"x")
        (tmp_path / "ca.pem").unlink()
        registry.elsewhere = storage.url
        assert repository.get_blob(digest_of(b"x"), 1) == b"x"
        assert len(storage.log) == 1


@pytest.mark.parametrize(
    ("certificate", "trusted", "words"),
    [
        ({"days_left": -1}, "ca.pem", "Renew the certificate"),
        ({"host": "other.test"}, "ca.pem", "subject alternative name"),
        ({}, "missing.pem", "names no file"),
        ({}, "other/ca.pem", "SSL_CERT_FILE is set"),
    ],
)
def test_a_refused_certificate_gets_its_own_hint(tmp_path, monkeypatch, certificate, trusted, words):
    (tmp_path / "other").mkdir()
    server_context(tmp_path / "other")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / trusted))
    with FakeRegistry(tls=server_context(tmp_path, **certificate)) as registry, pytest.raises(Unreachable, match=words):
        hasty_store(registry.host).repository("shop").tags()
