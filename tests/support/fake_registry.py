"""The one fake registry: HTTP over a MemoryStore, with a switch for each habit of hosted registries."""

import base64
import json
import re
import secrets
from urllib.parse import parse_qs, urlsplit

import msgspec

from catalogctl.model.digests import digest_of, is_digest
from catalogctl.model.errors import Malformed, TagRefused
from catalogctl.model.manifest import INDEX_TYPE, MANIFEST_TYPE, parse_manifest
from catalogctl.store.content_checks import MissingContent
from tests.support.http_server import Answer, LoopbackServer, error
from tests.support.memory_store import MemoryStore

_ROUTE = re.compile(r"/v2/(.+)/(manifests|blobs/uploads|blobs|tags|referrers)/([^/]*)")


def _json(value, headers=None):
    return Answer(200, msgspec.json.encode(value), {"Content-Type": "application/json", **(headers or {})})


class FakeRegistry(LoopbackServer):
    """It serves stored bytes unchecked. Immutable tags and the referrers API are switches of `store`.

    For "another host", start a second one over the same store and name it in `elsewhere`.
    """

    def __init__(self, store=None, **options):
        super().__init__(**options)
        self.store = store or MemoryStore()
        self.auth = None  # or "basic" or "token"
        self.user, self.password, self.identity_token = "user", secrets.token_hex(8), secrets.token_hex(8)
        self.anonymous_pull = False
        self.may_push = True
        self.realm = f"{self.url}/token"
        self.token_field = "token"
        self.token_seconds = 300
        self.tokens = {}  # token to scopes; clear it to make them expire
        self.page_size = None
        self.absolute_links = False
        self.elsewhere = None  # a URL that blob reads, uploads and further pages are sent to
        self.single_post = True  # or False: 202 and the body is dropped, as distribution does
        self.has_catalog = True
        self.tag_refusal = error(400, "TAG_INVALID", "the tag exists and the repository is immutable")
        self._uploads = {}

    @property
    def basic(self):
        return base64.b64encode(f"{self.user}:{self.password}".encode()).decode()

    def answer(self, exchange):
        url = urlsplit(exchange.path)
        query = parse_qs(url.query)
        if url.path == "/token":
            return self._token(exchange, query)
        if url.path == "/v2/_catalog" and self.has_catalog:
            return self._challenge(exchange, "registry:catalog", "*") or self._page(
                url.path, query, self.store.products(), lambda names: {"repositories": names}
            )
        if url.path == "/v2/":
            return self._challenge(exchange, None, None) or _json({})
        route = _ROUTE.fullmatch(url.path)
        if not route:
            return Answer(404, b"404 page not found")
        name, kind, reference = route.groups()
        reading = exchange.method in ("GET", "HEAD")
        if refusal := self._challenge(exchange, f"repository:{name}", "pull" if reading else "pull,push"):
            return refusal
        if not reading and not self.may_push:
            return error(403, "DENIED", "requested access to the resource is denied")
        repo = self.store.repository_at(name)
        if kind == "manifests":
            return self._get_manifest(repo, reference) if reading else self._put_manifest(repo, reference, exchange)
        if kind == "blobs":
            return self._get_blob(repo, reference, url.path)
        if kind == "blobs/uploads":
            return self._upload(repo, reference, query, exchange)
        if kind == "tags":
            if not repo.manifests:
                return error(404, "NAME_UNKNOWN")
            return self._page(url.path, query, repo.tags()[::-1], lambda tags: {"name": name, "tags": tags})
        found = repo.referrers(reference)
        if found is None:
            return Answer(404, b"404 page not found")
        index = {"schemaVersion": 2, "mediaType": INDEX_TYPE}
        answer = self._page(url.path, query, found, lambda part: {**index, "manifests": part})
        answer.headers["Content-Type"] = INDEX_TYPE
        return answer

    def _challenge(self, exchange, resource, actions):
        sent = exchange.headers.get("Authorization", "")
        if self.auth == "basic" and sent != f"Basic {self.basic}":
            return error(401, "UNAUTHORIZED", "authentication required", {"WWW-Authenticate": 'Basic realm="fake"'})
        if self.auth != "token":
            return None
        granted = self.tokens.get(sent.removeprefix("Bearer "))
        if granted is not None and (not resource or all((resource, each) in granted for each in actions.split(","))):
            return None
        challenge = f'Bearer realm="{self.realm}",service="fake"' + (
            f',scope="{resource}:{actions}"' if resource else ""
        )
        return error(401, "UNAUTHORIZED", "authentication required", {"WWW-Authenticate": challenge})

    def _token(self, exchange, query):
        sent = exchange.headers.get("Authorization")
        if exchange.method == "POST":
            query = parse_qs(exchange.body.decode())
            known = (query.get("grant_type"), query.get("refresh_token")) == (["refresh_token"], [self.identity_token])
        else:
            known = sent == f"Basic {self.basic}"
        if query.get("service") != ["fake"] or not (known or (self.anonymous_pull and not sent)):
            return error(401, "UNAUTHORIZED", "wrong credentials")
        scopes = [scope.rpartition(":") for scope in " ".join(query.get("scope", [])).split()]
        token = secrets.token_hex(16)
        self.tokens[token] = {
            (resource, action)
            for resource, _, actions in scopes
            for action in actions.split(",")
            if known or action == "pull"
        }
        return _json({self.token_field: token, "expires_in": self.token_seconds})

    def _page(self, path, query, items, wrap):
        start = int(query.get("next", [0])[0])
        end = start + (self.page_size or len(items))
        base = self.elsewhere or (self.url if self.absolute_links else "")
        link = {"Link": f'<{base}{path}?next={end}>; rel="next"'} if end < len(items) else None
        return _json(wrap(items[start:end]), link)

    def _get_manifest(self, repo, reference):
        self.store.note("get_manifest", reference, repo.product)
        digest = repo.tag_map.get(reference, reference)
        if digest not in repo.manifests:
            return error(404, "MANIFEST_UNKNOWN")
        data = repo.manifests[digest]
        media_type = INDEX_TYPE if b'"manifests"' in data else MANIFEST_TYPE
        return Answer(200, data, {"Content-Type": media_type, "Docker-Content-Digest": digest})

    def _put_manifest(self, repo, reference, exchange):
        try:
            repo.put_manifest(exchange.body, None if is_digest(reference) else reference)
        except TagRefused:
            return self.tag_refusal
        except MissingContent:
            return error(400, "MANIFEST_BLOB_UNKNOWN", "blob unknown to registry")
        except Malformed:
            return error(400, "MANIFEST_INVALID")
        headers = {"Docker-Content-Digest": digest_of(exchange.body)}
        if self.store.referrers_api and (subject := parse_manifest(exchange.body).subject):
            headers["OCI-Subject"] = subject.digest
        return Answer(201, headers=headers)

    def _get_blob(self, repo, digest, path):
        self.store.note("get_blob", digest, repo.product)
        if digest not in repo.blobs:
            return error(404, "BLOB_UNKNOWN")
        if self.elsewhere:
            return Answer(307, headers={"Location": f"{self.elsewhere}{path}?signature=abc"})
        return Answer(200, repo.blobs[digest], {"Docker-Content-Digest": digest})

    def _upload(self, repo, upload, query, exchange):
        digest = query.get("digest", [None])[0]
        if exchange.method == "PATCH" or (exchange.method == "POST" and not (digest and self.single_post)):
            upload = upload or secrets.token_hex(8)
            self._uploads[upload] = self._uploads.get(upload, b"") + (
                exchange.body if exchange.method == "PATCH" else b""
            )
            location = f"{self.elsewhere or ''}/v2/{repo.product}/blobs/uploads/{upload}?state=abc"
            return Answer(202, headers={"Location": location})
        data = self._uploads.pop(upload, b"") + exchange.body
        if digest_of(data) != digest:
            return error(400, "DIGEST_INVALID")
        repo.put_blob(data)
        return Answer(201, headers={"Docker-Content-Digest": digest})


def write_docker_config(folder, **config):
    (folder / "config.json").write_text(json.dumps(config))
