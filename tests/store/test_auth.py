import base64
import datetime
import ipaddress
import ssl
from functools import partial

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from urllib3.util import parse_url

from catalogctl.model.digests import digest_of
from catalogctl.model.errors import Denied, Unreachable
from catalogctl.store import credentials
from catalogctl.store.artifact_io import put_artifact
from catalogctl.store.auth import parse_challenges
from catalogctl.store.credentials import Credentials, credentials_for
from catalogctl.store.transport import MAX_CONNECTIONS, proxy_for
from tests.support.artifacts import hasty_store, note
from tests.support.fake_registry import FakeRegistry, scopes_asked, write_docker_config
from tests.support.http_server import Answer, error
from tests.support.proxy import Proxy

ONE = note("one")


@pytest.fixture
def secure_registry(tmp_path, monkeypatch):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=registry.test")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    names = [x509.DNSName("registry.test"), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, path = serialization.Encoding.PEM, tmp_path / "registry.pem"
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem) + private)
    monkeypatch.setenv("SSL_CERT_FILE", str(path))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    with FakeRegistry(tls=context) as registry:
        yield registry


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ('Bearer realm="r",scope="a:b:pull,push"', {"bearer": {"realm": "r", "scope": "a:b:pull,push"}}),
        ('bearer Realm=https://r/t, service=""', {"bearer": {"realm": "https://r/t", "service": ""}}),
        (r'Basic realm="a \"b\"", Bearer realm="r"', {"basic": {"realm": 'a "b"'}, "bearer": {"realm": "r"}}),
        ("", {}),
    ],
)
def test_challenges(header, expected):
    assert parse_challenges(header) == expected


@pytest.mark.parametrize("field", ["token", "access_token"])
def test_threads_share_one_token_and_readers_ask_only_to_pull(guarded, client, field):
    guarded.token_field, guarded.delay = field, 0.01
    client.gather([partial(client.has_manifest, "v1")] * 10)
    assert scopes_asked(guarded) == [["repository:shop:pull"]]
    put_artifact(client, ONE, "v1")
    assert client.get_manifest("v1") == ONE.manifest
    assert scopes_asked(guarded) == [["repository:shop:pull"], ["repository:shop:pull,push"]]


@pytest.mark.parametrize("auth", ["basic", "token"])
def test_only_the_first_repository_pays_for_a_challenge(guarded, auth):
    guarded.auth = auth
    store = hasty_store(guarded.url)
    store.repository("a").tags()
    for product in "bc":
        put_artifact(store.repository(product), ONE, "v1")
    assert [exchange.status for exchange in guarded.log].count(401) == 1


@pytest.mark.parametrize(
    ("fault", "path", "tokens"), [(None, "/token", 1), (400, "/token", 3), (401, "/v2/b/", 2), (403, "/v2/b/", 2)]
)
def test_products_share_a_token_and_get_their_own_where_that_fails(guarded, fault, path, tokens):
    store = hasty_store(guarded.url)
    store.expect_products(["a", "b"])
    guarded.inject(fault, when=lambda exchange: exchange.path.startswith(path))
    assert [store.repository(product).tags() for product in "ab"] == [[], []]
    assert scopes_asked(guarded)[0] == ["repository:a:pull", "repository:b:pull"]
    assert len(scopes_asked(guarded)) == tokens


def test_a_shared_token_that_leaves_a_product_out_neither_hides_it_nor_its_denial(guarded, monkeypatch):
    put_artifact(hasty_store(guarded.url).repository("b"), note("kept"), "v1")
    asked = []

    def grants(resource, pushing):
        # The first token lacks b, as from a service that reads only one scope. No token has c.
        asked.append(resource)
        return resource == "repository:a" or (resource == "repository:b" and asked.count(resource) > 1)

    monkeypatch.setattr(guarded, "_grants", grants)
    store = hasty_store(guarded.url)
    store.expect_products(["a", "b", "c"])
    assert [store.repository(product).has_manifest("v1") for product in "ab"] == [False, True]
    with pytest.raises(Denied):
        store.repository("c").has_manifest("v1")
    assert asked[:4] == ["repository:a", "repository:b", "repository:c", "repository:b"]


def test_a_shared_token_has_few_scopes_and_one_login(guarded, docker_config):
    other = base64.b64encode(b"other:password").decode()
    auths = {guarded.host: {"auth": guarded.basic}, f"{guarded.host}/p1": {"auth": other}}
    write_docker_config(docker_config, auths=auths)
    store = hasty_store(guarded.url)
    store.expect_products([f"p{number}" for number in range(20)])
    store.repository("p0").tags()
    assert scopes_asked(guarded) == [[f"repository:p{number}:pull" for number in range(16) if number != 1]]


def test_a_request_that_waits_for_a_connection_learns_from_the_first_challenge(guarded, client):
    guarded.delay = 0.05
    client.gather([partial(client.has_manifest, "v1")] * 2 * MAX_CONNECTIONS)
    assert [exchange.status for exchange in guarded.log].count(401) <= MAX_CONNECTIONS


def test_a_token_that_is_rejected_or_has_run_out_is_replaced(guarded, client):
    client.tags()
    guarded.tokens.clear()
    guarded.token_seconds = 1e-6
    guarded.reset()
    client.tags()
    client.tags()
    assert [exchange.status for exchange in guarded.log] == [401, 200, 404, 200, 404]


def test_anonymous_users_pull_and_are_told_to_log_in(fake_registry, client):
    fake_registry.auth, fake_registry.anonymous_pull = "token", True
    assert client.tags() == []
    with pytest.raises(Denied, match="has no credentials"):
        client.put_blob(b"x")


@pytest.mark.parametrize("auth", ["basic", "token"])
def test_a_wrong_password_is_denied_and_not_absence(guarded, client, auth):
    guarded.auth, guarded.password = auth, "changed"
    with pytest.raises(Denied, match="docker login"):
        client.has_manifest("v1")
    assert len(guarded.log) == 2


def test_an_echoed_credential_is_hidden(guarded, client):
    guarded.auth = "basic"
    guarded.inject(lambda exchange: error(403, "DENIED", f"bad {exchange.headers['Authorization']}"), at=2)
    with pytest.raises(Denied, match=r"bad Basic \[hidden\]"):
        client.tags()


@pytest.mark.parametrize("body", [b"<html>", b"{}", b'{"token":"a\\r\\nX: y"}'])
def test_an_unusable_token_is_refused(guarded, client, body):
    guarded.inject(Answer(200, body), at=2)
    with pytest.raises(Unreachable, match="no usable token"):
        client.tags()


@pytest.mark.parametrize("auth", ["basic", "token"])
def test_redirects_uploads_and_links_take_no_credential_to_another_host(guarded, other_host, client, auth):
    guarded.auth, guarded.elsewhere, guarded.single_post, guarded.page_size = auth, other_host.url, False, 1
    put_artifact(client, ONE, "a")
    put_artifact(client, ONE, "b")
    assert (client.get_blob(digest_of(b"one"), 3), client.tags()) == (b"one", ["a", "b"])
    assert [exchange.method for exchange in other_host.log] == ["PUT", "PUT", "GET", "GET"]
    other_host.auth = "token"
    with pytest.raises(Denied) as caught:
        client.get_blob(digest_of(b"one"), 3)
    assert "signature" not in str(caught.value)
    assert not any("Authorization" in exchange.headers or "/token" in exchange.path for exchange in other_host.log)


def test_an_identity_token_is_posted_and_follows_no_redirect(guarded, other_host, docker_config, client):
    write_docker_config(docker_config, auths={guarded.url: {"identitytoken": guarded.identity_token}})
    assert client.tags() == []
    guarded.inject(
        Answer(307, headers={"Location": f"{other_host.url}/token"}), when=lambda each: each.path == "/token"
    )
    with pytest.raises(Denied, match="307"):
        client.put_blob(b"x")
    assert other_host.log == []


@pytest.mark.parametrize("auth", ["basic", "token"])
def test_a_helper_is_asked_once_and_again_when_its_password_runs_out(guarded, docker_config, helper, tmp_path, auth):
    guarded.auth = auth
    write_docker_config(docker_config, credHelpers={guarded.host: "own"}, credsStore="missing")
    store = hasty_store(guarded.url)
    for round_number in (1, 2):
        guarded.password = f"round-{round_number}"
        guarded.tokens.clear()
        helper("own", Username=guarded.user, Secret=guarded.password)
        assert [store.repository(product).tags() for product in "ab"] == [[], []]
        assert (tmp_path / "asked").read_text() == guarded.host * round_number


def test_where_credentials_come_from(docker_config, helper):
    inline = {"auth": base64.b64encode(b"me:a:b").decode()}
    assert credentials_for("a.test") is None
    write_docker_config(docker_config, auths={"https://a.test/v1/": inline, "https://index.docker.io/v1/": inline})
    assert credentials_for("a.test") == credentials_for("docker.io") == Credentials("me", "a:b")
    assert credentials_for("a.test:5000") is credentials_for("aa.test") is None
    write_docker_config(docker_config, auths={"a.test": inline}, credsStore="store")
    helper("store", Username="<token>", Secret="refresh")
    assert credentials_for("a.test") == Credentials(identity_token="refresh")
    helper("store", "echo credentials not found in native keychain; exit 1")
    assert credentials_for("a.test") == Credentials("me", "a:b")


@pytest.mark.parametrize(
    ("script", "words"),
    [("exec sleep 30", "did not answer"), ("echo hunter2; exit 3", "exit code 3"), ("echo hunter2", "did not print")],
)
def test_a_broken_helper_is_named_but_not_quoted(docker_config, helper, monkeypatch, script, words):
    monkeypatch.setattr(credentials, "HELPER_SECONDS", 0.2 if "sleep" in script else 30)
    helper("broken", script)
    write_docker_config(docker_config, credsStore="broken")
    with pytest.raises(Denied, match=words) as caught:
        credentials_for("a.test")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    "text", ["{", '{"auths":{"a.test":{"auth":"%"}}}', '{"credsStore":"../x"}', '{"credsStore":"no"}']
)
def test_a_broken_docker_config_is_an_error(docker_config, text):
    (docker_config / "config.json").write_text(text)
    with pytest.raises(Denied, match=r"config\.json"):
        credentials_for("a.test")


def test_certificates_are_checked(secure_registry, monkeypatch):
    put_artifact(hasty_store(secure_registry.host).repository("shop"), ONE, "v1")
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(Unreachable, match=r"certificate is not trusted.*SSL_CERT_FILE"):
        hasty_store(secure_registry.host).repository("shop").tags()


def test_https_to_a_plain_registry_says_what_to_write(real_registry):
    with pytest.raises(Unreachable, match="http://HOST/PREFIX"):
        hasty_store(real_registry.host).repository("shop").tags()


def test_an_https_registry_never_leads_to_plain_http(secure_registry, fake_registry, docker_config):
    write_docker_config(docker_config, auths={secure_registry.host: {"auth": secure_registry.basic}})
    repo = hasty_store(secure_registry.host).repository("shop")
    secure_registry.inject(Answer(307, headers={"Location": f"{fake_registry.url}/v2/shop/tags/list"}))
    secure_registry.auth, secure_registry.realm = "token", f"{fake_registry.url}/token"
    for _ in ("the redirect", "the realm"):
        with pytest.raises(Denied, match="plain HTTP"):
            repo.tags()
    assert fake_registry.log == []


def test_https_goes_through_the_proxy(secure_registry, monkeypatch):
    with Proxy(secure_registry.url) as proxy:
        monkeypatch.setenv("https_proxy", f"http://me:p%40ss@{proxy.host}")
        monkeypatch.setenv("no_proxy", "other.test")
        assert hasty_store("registry.test").repository("shop").tags() == []
        assert [(exchange.method, exchange.path) for exchange in proxy.log] == [("CONNECT", "registry.test:443")]
        assert proxy.log[0].headers["Proxy-Authorization"] == f"Basic {base64.b64encode(b'me:p@ss').decode()}"
    assert "Proxy-Authorization" not in secure_registry.log[0].headers


def test_plain_http_names_the_registry_to_the_proxy(fake_registry, monkeypatch):
    fake_registry.inject(Answer(200, b'{"tags": ["v1"]}'))
    monkeypatch.setenv("http_proxy", f"http://me:p%40ss@{fake_registry.host}")
    monkeypatch.setenv("no_proxy", "other.test")
    assert hasty_store("http://registry.test:5000").repository("shop").tags() == ["v1"]
    [exchange] = fake_registry.log
    assert exchange.headers["Host"] == "registry.test:5000"
    assert exchange.headers["Proxy-Authorization"] == f"Basic {base64.b64encode(b'me:p@ss').decode()}"


@pytest.mark.parametrize(
    ("host", "proxied"), [("a.test", True), ("x.corp.test", False), ("localhost:5000", False), ("[::1]", False)]
)
def test_no_proxy(monkeypatch, host, proxied):
    for name in ("https_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HTTPS_PROXY", "127.0.0.1:3128")
    monkeypatch.setenv("NO_PROXY", "b.test, .corp.test")
    assert bool(proxy_for(parse_url(f"https://{host}"))) is proxied
