"""The one fake registry: HTTP over a MemoryStore, with a switch for each habit of hosted registries."""

import base64
import json
import re
import secrets
import threading
import time
from bisect import bisect_right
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


class Rate:
    """Allows `burst` requests at once, and `per_second` more each second."""

    def __init__(self, per_second, burst):
        self.per_second, self.burst = per_second, burst
        self._left, self._counted_at = burst, time.monotonic()
        self._lock = threading.Lock()

    def allows(self):
        with self._lock:
            now = time.monotonic()
            self._left = min(self.burst, self._left + (now - self._counted_at) * self.per_second)
            self._counted_at = now
            if self._left < 1:
                return False
            self._left -= 1
            return True


class FakeRegistry(LoopbackServer):
    """It serves stored bytes unchecked. Immutable tags and the referrers API are switches of `store`.

    For "another host", start a second one over the same store and name it in `elsewhere`.
    tests/support/profiles.py combines the switches as each hosted registry does.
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
        self.max_page_size = None  # With this, links have an `n`, which may be raised up to it.
        self.sorts_tags = False  # or True: it lists them in order, and takes `last`
        self.drops_after_last = 0  # how many tags it leaves out after a `last`, as Distribution 3 does one
        self.tag_list_refusal = None  # an answer that it gives in place of the list of tags
        self.absolute_links = False
        self.elsewhere = None  # a URL that blob reads, uploads and further pages are sent to
        self.single_post = True  # or False: 202 and the body is dropped, as distribution does
        self.has_catalog = True
        self.tag_refusal = error(400, "TAG_INVALID", "the tag exists and the repository is immutable")
        self.expired_password_status = 401  # what a password gets after `expire_password`
        self.write_rate = None  # a Rate for manifest writes, past which the answer is 429
        self.request_rate = None  # a Rate for all requests under /v2/
        self.tag_lag = 0  # seconds for which reads see a tag as it was before a write
        self.blob_lag = 0  # seconds for which a new blob is unknown
        self.hides_missing_repositories = False  # 401, until a token with push rights creates the repository
        self.repository_must_exist = False  # 404, until its name is in `created`
        self.created = set()
        self.denied = set()  # names of repositories that this account may not use
        self.nested_names = True  # or False: a name is ACCOUNT/REPOSITORY
        self.empty_anonymous_catalog = False
        self.miss_cache_seconds = 0  # how long a 404 for a manifest is remembered
        self.tag_cache_seconds = 0  # how long a tag's digest is remembered
        self.missing_tag_status = 404
        self.subject_first = False  # or True: a manifest is refused until its subject is there
        self.media_types = None  # a pattern that the types of artifacts, configs and layers must match
        self.only_signed = False  # or True: reading a manifest that cosign has not signed gets 412
        self.cache = {}  # (name, reference) to (digest or None, expiry); clear it to make them expire
        self._expired = set()
        self._tag_writes = {}  # (name, tag) to a list of (time, the digest before)
        self._blob_writes = {}  # (name, digest) to the time of the first upload
        self._uploads = {}

    def expire_password(self):
        """Replaces the password. The caller gives the new one to the client."""
        self._expired.add(f"Basic {self.basic}")
        self.password = secrets.token_hex(8)

    def exists(self, name):
        repo = self.store.repositories.get(name)
        return name in self.created or bool(repo and (repo.blobs or repo.manifests))

    @property
    def basic(self):
        return base64.b64encode(f"{self.user}:{self.password}".encode()).decode()

    def answer(self, exchange):
        url = urlsplit(exchange.path)
        query = parse_qs(url.query)
        if url.path == "/token":
            return self._token(exchange, query)
        if self.request_rate and not self.request_rate.allows():
            return error(429, "TOOMANYREQUESTS", "too many requests")
        if exchange.headers.get("Authorization") in self._expired and self.expired_password_status == 403:
            return error(403, "DENIED", "Your authorization token has expired. Reauthenticate and try again.")
        if url.path == "/v2/_catalog" and self.has_catalog:
            if self.empty_anonymous_catalog and "Authorization" not in exchange.headers:
                return _json({"repositories": []})
            return self._challenge(exchange, "registry:catalog", "*") or self._page(
                url.path, query, self.store.products(), lambda names: {"repositories": names}
            )
        if url.path == "/v2/":
            return self.challenge_for(exchange) or _json({})
        route = _ROUTE.fullmatch(url.path)
        if not route:
            return Answer(404, b"404 page not found")
        name, kind, reference = route.groups()
        reading = exchange.method in ("GET", "HEAD")
        if refusal := self.challenge_for(exchange):
            return refusal
        if name in self.denied or (not reading and not self.may_push):
            return error(403, "DENIED", "requested access to the resource is denied")
        if self.repository_must_exist and not self.exists(name):
            return error(404, "NAME_UNKNOWN", f"The repository with name '{name}' does not exist in the registry")
        repo = self.store.repository_at(name)
        if kind == "manifests":
            return self._get_manifest(repo, reference) if reading else self._put_manifest(repo, reference, exchange)
        if kind == "blobs":
            return self._get_blob(repo, reference, url.path)
        if kind == "blobs/uploads":
            return self._upload(repo, reference, query, exchange)
        if kind == "tags":
            return self.tag_list_refusal or self._tags(repo, name, url.path, query)
        found = repo.referrers(reference)
        if found is None:
            return Answer(404, b"404 page not found")
        index = {"schemaVersion": 2, "mediaType": INDEX_TYPE}
        answer = self._page(url.path, query, found, lambda part: {**index, "manifests": part})
        answer.headers["Content-Type"] = INDEX_TYPE
        return answer

    def _tags(self, repo, name, path, query):
        if not repo.manifests:
            return error(404, "NAME_UNKNOWN")
        visible = [tag for tag in repo.tags() if self._visible_digest(repo, tag)]
        if self.sorts_tags and "last" in query:
            query = {"next": [bisect_right(visible, query["last"][0]) + self.drops_after_last], **query}
        ordered = visible if self.sorts_tags else visible[::-1]
        return self._page(path, query, ordered, lambda tags: {"name": name, "tags": tags})

    def challenge_for(self, exchange):
        """The 401 for a request that lacks the rights to its repository, or None."""
        route = _ROUTE.fullmatch(urlsplit(exchange.path).path)
        actions = "pull" if exchange.method in ("GET", "HEAD") else "pull,push"
        return self._challenge(exchange, route and f"repository:{route[1]}", actions)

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
            if (known or action == "pull") and self._grants(resource, known and "push" in actions)
        }
        return _json({self.token_field: token, "expires_in": self.token_seconds})

    def _grants(self, resource, pushing):
        kind, _, name = resource.partition(":")
        if kind != "repository":
            return True
        if not self.nested_names and name.count("/") != 1:
            return False
        if self.hides_missing_repositories and pushing and self.may_push:
            self.created.add(name)
        return self.exists(name) or not self.hides_missing_repositories

    def _page(self, path, query, items, wrap):
        start = int(query.get("next", [0])[0])
        size, n = self.page_size or len(items), ""
        if self.max_page_size:
            size = min(int(query.get("n", [size])[0]), self.max_page_size)
            n = f"n={size}&"
        end = start + size
        base = self.elsewhere or (self.url if self.absolute_links else "")
        link = {"Link": f'<{base}{path}?{n}next={end}>; rel="next"'} if end < len(items) else None
        return _json(wrap(items[start:end]), link)

    def _get_manifest(self, repo, reference):
        self.store.note("get_manifest", reference, repo.product)
        digest = self._cached_digest(repo, reference)
        if digest not in repo.manifests:
            if self.missing_tag_status == 403 and not is_digest(reference):
                return error(403, "DENIED", "Forbidden")
            return error(404, "MANIFEST_UNKNOWN")
        if self.only_signed and not _is_signed_or_a_signature(repo, digest):
            return error(412, "PROJECTPOLICYVIOLATION", "The image is not signed by cosign.")
        data = repo.manifests[digest]
        media_type = INDEX_TYPE if b'"manifests"' in data else MANIFEST_TYPE
        return Answer(200, data, {"Content-Type": media_type, "Docker-Content-Digest": digest})

    def _visible_digest(self, repo, reference):
        digest = repo.tag_map.get(reference, reference)
        for written_at, before in self._tag_writes.get((repo.product, reference), ()):
            if time.monotonic() < written_at + self.tag_lag:
                return before
        return digest if digest in repo.manifests else None

    def _cached_digest(self, repo, reference):
        digest, expiry = self.cache.get((repo.product, reference), (None, 0))
        if time.monotonic() >= expiry:
            digest = self._visible_digest(repo, reference)
            if seconds := self.tag_cache_seconds if digest else self.miss_cache_seconds:
                self.cache[repo.product, reference] = digest, time.monotonic() + seconds
        return digest

    def _blob_lags(self, repo, digest):
        written_at = self._blob_writes.get((repo.product, digest))
        return written_at is not None and time.monotonic() < written_at + self.blob_lag

    def _refuse_manifest(self, repo, manifest):
        blobs = [blob for blob in (manifest.config, *(manifest.layers or ())) if blob]
        for media_type in filter(None, (manifest.artifact_type, *(blob.media_type for blob in blobs))):
            if self.media_types and not re.fullmatch(self.media_types, media_type):
                return error(400, "MANIFEST_INVALID", f"unknown media type: {media_type}")
        if any(self._blob_lags(repo, blob.digest) for blob in blobs):
            return error(400, "BLOB_UNKNOWN", "unknown blob")
        if self.subject_first and manifest.subject and manifest.subject.digest not in repo.manifests:
            return error(400, "MANIFEST_BLOB_UNKNOWN", f"blob unknown to registry: {manifest.subject.digest}")
        return None

    def _put_manifest(self, repo, reference, exchange):
        if self.write_rate and not self.write_rate.allows():
            return error(429, "TOOMANYREQUESTS", "Rate exceeded")
        tag = None if is_digest(reference) else reference
        try:
            if refusal := self._refuse_manifest(repo, parse_manifest(exchange.body)):
                return refusal
            if tag and self.tag_lag:
                self._tag_writes.setdefault((repo.product, tag), []).append((time.monotonic(), repo.tag_map.get(tag)))
            repo.put_manifest(exchange.body, tag)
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
        if digest not in repo.blobs or self._blob_lags(repo, digest):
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
        if digest not in repo.blobs:
            self._blob_writes[repo.product, digest] = time.monotonic()
        repo.put_blob(data)
        return Answer(201, headers={"Docker-Content-Digest": digest})


def _is_signed_or_a_signature(repo, digest):
    for own_digest, data in list(repo.manifests.items()):
        manifest = parse_manifest(data)
        is_signature = manifest.subject and "sigstore.bundle" in (manifest.artifact_type or "")
        if is_signature and digest in (own_digest, manifest.subject.digest):
            return True
    return False


def scopes_asked(server):
    return [parse_qs(urlsplit(each.path).query)["scope"] for each in server.log if each.path.startswith("/token")]


def write_docker_config(folder, **config):
    (folder / "config.json").write_text(json.dumps(config))
