"""Login by workload identity, with each cloud's real library against stand-ins on loopback.

A proxy takes every other host name to the fake registry. Commands run in a process of their own, because google-auth
reads the address of its metadata server when it is imported.
"""

import base64
import json
import os
import sys
import time
from contextlib import ExitStack
from urllib.parse import parse_qs

import pytest
from moto.moto_server.werkzeug_app import create_backend_app
from urllib3.util import parse_url

from catalogctl.model.errors import Denied
from catalogctl.store.cloud_identity import cloud_credentials
from tests.support.artifacts import hasty_store
from tests.support.fake_registry import FakeRegistry, write_docker_config
from tests.support.http_server import Answer, LoopbackServer
from tests.support.private_ca import server_context
from tests.support.proxy import Proxy
from tests.support.shop import Shop

ECR = "123456789012.dkr.ecr.eu-west-1.amazonaws.com"
GOOGLE = "europe-docker.pkg.dev"
AZURE = "acme.azurecr.io"


def as_json(value):
    return Answer(200, json.dumps(value).encode(), {"Content-Type": "application/json", "Metadata-Flavor": "Google"})


class IdentityService(LoopbackServer):
    """It is moto for AWS, the metadata server for Google, and App Service's endpoint for Azure."""

    def __init__(self, registry):
        super().__init__()
        self._registry = registry

    def answer(self, exchange):
        if exchange.method == "POST":
            answer = (
                create_backend_app("ecr").test_client().post("/", data=exchange.body, headers=dict(exchange.headers))
            )
            token = json.loads(answer.data)["authorizationData"][0]["authorizationToken"]
            self._registry.user, self._registry.password = base64.b64decode(token).decode().split(":")
            return Answer(answer.status_code, answer.data)
        if exchange.path.startswith("/azure"):
            return as_json({"access_token": "entra", "expires_on": int(time.time()) + 3600, "token_type": "Bearer"})
        if "/token" in exchange.path:
            return as_json({"access_token": self._registry.password, "expires_in": 3600})
        return as_json({"email": "worker@example.test", "scopes": []})


@pytest.fixture
def cloud(tmp_path, monkeypatch):
    """Returns a function that starts a registry under a host name, and returns it with the identity service."""
    for name in list(os.environ):
        if name.upper().startswith(("AWS_", "GOOGLE_", "GCE_", "CLOUDSDK_", "AZURE_", "IDENTITY_", "MSI_", "IMDS_")):
            monkeypatch.delenv(name)

    def start(host):
        registry = stack.enter_context(FakeRegistry(tls=server_context(tmp_path, host)))
        registry.auth, registry.realm = "basic" if host == ECR else "token", f"https://{host}/token"
        proxy, service = stack.enter_context(Proxy(registry.url)), stack.enter_context(IdentityService(registry))
        settings = {
            "HOME": tmp_path,
            "SSL_CERT_FILE": tmp_path / "ca.pem",
            "http_proxy": proxy.url,
            "https_proxy": proxy.url,
            "no_proxy": "127.0.0.1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": service.url,
            "AWS_ACCESS_KEY_ID": "made-up",
            "AWS_SECRET_ACCESS_KEY": "made-up",
            "GCE_METADATA_HOST": service.host,
            "GCE_METADATA_IP": service.host,
            "GOOGLE_CLOUD_PROJECT": "acme",
            "AZURE_TOKEN_CREDENTIALS": "ManagedIdentityCredential",
            "IDENTITY_ENDPOINT": f"{service.url}/azure",
            "IDENTITY_HEADER": "made-up",
        }
        for name, value in settings.items():
            monkeypatch.setenv(name, str(value))
        return registry, service

    with ExitStack() as stack:
        yield start


@pytest.mark.parametrize("host", [ECR, GOOGLE, AZURE])
def test_a_push_logs_in_with_no_docker_configuration(cloud, tmp_path, host):
    registry, service = cloud(host)
    registry.user = "oauth2accesstoken" if host == GOOGLE else "00000000-0000-0000-0000-000000000000"
    registry.inject(as_json({"refresh_token": registry.password}), when=lambda each: each.path == "/oauth2/exchange")
    process = Shop.make(tmp_path / "shop", f"{host}/acme").spawn("push", "--key", "keys/ci.key")
    assert (process.communicate()[1], process.returncode) == ("", 0)
    assert registry.store.products() == ["acme/support-agent"]
    if host == ECR:
        assert ["/eu-west-1/ecr/" in each.headers["Authorization"] for each in service.log] == [True]
    if host == AZURE:
        [exchange] = [parse_qs(each.body.decode()) for each in registry.log if each.path == "/oauth2/exchange"]
        assert exchange == {"grant_type": ["access_token"], "service": [AZURE], "access_token": ["entra"]}


def test_an_expired_ecr_password_is_renewed(cloud):
    registry, service = cloud(ECR)
    repository = hasty_store(ECR).repository("shop")
    assert repository.tags() == []
    registry.expired_password_status = 403
    registry.expire_password()
    renewed = as_json({"authorizationData": [{"authorizationToken": registry.basic}]})
    service.inject(renewed)
    assert repository.tags() == [] and len(service.log) == 2


def test_the_cloud_is_not_asked_if_docker_has_a_login_or_the_repository_is_public(cloud, docker_config):
    registry, service = cloud(ECR)
    registry.auth, registry.anonymous_pull = "token", True
    assert hasty_store(ECR).repository("shop").tags() == []
    write_docker_config(docker_config, auths={ECR: {"username": "AWS", "password": "wrong"}})
    with pytest.raises(Denied):
        hasty_store(ECR).repository("shop").tags()
    assert service.log == []


def test_a_failed_login_is_named_and_not_quoted(cloud, monkeypatch):
    _, service = cloud(ECR)
    service.inject(Answer(400, b'{"__type": "AccessDeniedException", "message": "hunter2"}'))
    with pytest.raises(Denied, match="AWS identity failed: AccessDeniedException") as caught:
        hasty_store(ECR).repository("shop").tags()
    assert "hunter2" not in str(caught.value)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(Denied, match="NoCredentialsError"):
        hasty_store(ECR).repository("shop").tags()


@pytest.mark.parametrize(
    ("host", "library", "extra"),
    [(ECR, "botocore", "aws"), (GOOGLE, "google.auth", "google"), (AZURE, "azure.identity", "azure")],
)
def test_the_missing_extra_is_named(cloud, monkeypatch, host, library, extra):
    cloud(host)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(Denied, match=f"extra `{extra}`.*docker login"):
        hasty_store(host).repository("shop").tags()


@pytest.mark.parametrize(
    "url",
    [
        f"http://{ECR}",
        f"https://{ECR}.test",
        f"https://{ECR}:8443",
        "https://notgcr.io",
        f"https://{AZURE}.test",
        f"https://{ECR.replace('eu-west-1', 's3')}",
        f"https://{ECR.replace('eu-west-1', 's3-eu-west-1')}",
    ],
)
def test_no_other_host_gets_a_token(monkeypatch, url):
    for library in ("botocore", "google.auth", "azure.identity"):
        monkeypatch.setitem(sys.modules, library, None)
    assert cloud_credentials(parse_url(url), None) is None
