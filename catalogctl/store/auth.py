"""Answering a registry's challenges with Basic credentials or with tokens."""

import re
import time
from dataclasses import dataclass, replace
from typing import NamedTuple
from urllib.parse import urlencode

import msgspec
from urllib3.util import Url

from catalogctl.model.errors import Denied, Malformed, Unreachable
from catalogctl.model.limits import MIB
from catalogctl.model.stored import decode
from catalogctl.store.credentials import Credentials, credentials_for
from catalogctl.store.reply import Reply, origin_of, place_of
from catalogctl.store.transport import Request, Transport
from catalogctl.util.concurrency import SingleFlight

# oras has a parser too, but it loads `requests`, drops the scheme and misses unquoted values.
_CHALLENGE_PART = re.compile(r'([\w-]+)(?:\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*)))?')
_DEFAULT_TOKEN_SECONDS = 60
_MAX_SENDS = 3  # with no credential, with one that has just expired, and with a fresh one


class Scope(NamedTuple):
    resource: str  # such as `repository:NAME`
    actions: str

    def __str__(self) -> str:
        return f"{self.resource}:{self.actions}"


class Challenge(NamedTuple):
    realm: Url | None  # None asks for Basic credentials.
    service: str = ""


@dataclass(frozen=True, repr=False)
class _Token:
    authorization: str
    good_until: float  # by the wall clock, which also runs while a laptop sleeps


class _TokenAnswer(msgspec.Struct):
    token: str | None = None
    access_token: str | None = None
    expires_in: float | None = None


def parse_challenges(header: str) -> dict[str, dict[str, str]]:
    """The parameters of each scheme in a `WWW-Authenticate` header, with all names in lower case."""
    schemes: dict[str, dict[str, str]] = {}
    parameters: dict[str, str] = {}
    for part in _CHALLENGE_PART.finditer(header[:8192]):
        name, quoted, bare = part.groups()
        if quoted is None and bare is None:
            parameters = schemes.setdefault(name.lower(), {})
        else:
            parameters.setdefault(name.lower(), bare if quoted is None else re.sub(r"\\(.)", r"\1", quoted))
    return schemes


class Session:
    """Sends requests for one registry. Its credentials go to that origin and to the realm that it names, only."""

    def __init__(self, transport: Transport, root: Url, host: str) -> None:
        self._transport = transport
        self._origin = origin_of(root)
        self._host = host
        self._challenge: Challenge | None = None
        self._credentials: tuple[Credentials | None] | None = None  # None until they were looked for
        self._tokens: dict[Scope, _Token] = {}
        self._loading = SingleFlight[Credentials | None]()
        self._fetching = SingleFlight[str]()

    def send(self, request: Request, scope: Scope) -> Reply:
        if origin_of(request.url) != self._origin:
            return self._transport.send(request)
        authorization = self._authorization(scope)
        for sends in range(1, _MAX_SENDS + 1):
            reply = self._transport.send(replace(request, authorization=authorization))
            if reply.status != 401 or origin_of(reply.url) != self._origin or sends == _MAX_SENDS:
                break
            rejected, authorization = authorization, self._answer(reply, scope, authorization)
            if authorization in (None, rejected):
                break
        return reply

    def login_hint(self) -> str:
        if self._credentials == (None,):
            return f"Docker has no credentials for {self._host}: run `docker login {self._host}`."
        return f"Check that the repository exists and that your account may use it, or run `docker login {self._host}`."

    def _answer(self, reply: Reply, scope: Scope, rejected: str | None) -> str | None:
        offered = parse_challenges(reply.headers.get("WWW-Authenticate", ""))
        bearer = offered.get("bearer", {})
        if bearer.get("realm"):
            self._challenge = Challenge(reply.resolve(bearer["realm"]), bearer.get("service", ""))
        elif "basic" in offered:
            self._challenge = Challenge(None)
            if rejected:
                self._credentials = None  # A helper's password runs out; it may have a new one.
        else:
            return None
        return self._authorization(scope, rejected, bearer.get("scope", ""))

    def _authorization(self, scope: Scope, rejected: str | None = None, asked: str = "") -> str | None:
        challenge = self._challenge
        if challenge is None:
            return None
        realm = challenge.realm
        if realm is None:
            credentials = self._load_credentials()
            return credentials.basic if credentials else None

        def fetch() -> str:
            return self._cached(scope, rejected) or self._fetch_token(realm, challenge.service, scope, asked)

        return self._cached(scope, rejected) or self._fetching.run((scope, rejected), fetch)

    def _cached(self, scope: Scope, rejected: str | None) -> str | None:
        for held in (scope._replace(actions="pull,push"), scope):
            token = self._tokens.get(held)
            if token and token.authorization == rejected:
                self._tokens.pop(held, None)
            elif token and time.time() < token.good_until:
                return token.authorization
        return None

    def _load_credentials(self) -> Credentials | None:
        def load() -> Credentials | None:
            self._credentials = loaded = self._credentials or (credentials_for(self._host),)
            return loaded[0]

        return self._loading.run(None, load)

    def _fetch_token(self, realm: Url, service: str, scope: Scope, asked: str) -> str:
        scopes = [str(scope), *(other for other in asked.split() if not _covers(scope, other))]
        started, remembered = time.time(), self._credentials
        reply = self._transport.send(_token_request(realm, service, scopes, self._load_credentials()))
        if not reply.ok and remembered:
            self._credentials = None
            if (fresh := self._load_credentials()) != remembered[0]:
                reply = self._transport.send(_token_request(realm, service, scopes, fresh))
        if not reply.ok:
            raise Denied(
                f"the token service answered {reply.status} for {scope}", place=place_of(realm), hint=self.login_hint()
            )
        try:
            answer = decode(reply.body, _TokenAnswer, "a token")
        except Malformed:
            answer = _TokenAnswer()
        token = answer.token or answer.access_token or ""
        if not re.fullmatch(r"[!-~]+", token):
            raise Unreachable(
                "the token service gave no usable token", place=place_of(realm), hint="Check the registry's realm."
            )
        authorization = f"Bearer {token}"
        self._tokens[scope] = _Token(authorization, started + 0.9 * (answer.expires_in or _DEFAULT_TOKEN_SECONDS))
        return authorization


def _covers(scope: Scope, other: str) -> bool:
    resource, _, actions = other.rpartition(":")
    return resource == scope.resource and set(actions.split(",")) <= set(scope.actions.split(","))


def _token_request(realm: Url, service: str, scopes: list[str], credentials: Credentials | None) -> Request:
    fields = [("service", service)] if service else []
    if credentials and credentials.identity_token:
        fields += [
            ("scope", " ".join(scopes)),
            ("grant_type", "refresh_token"),
            ("client_id", "catalogctl"),
            ("refresh_token", credentials.identity_token),
        ]
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        return Request("POST", realm, headers, urlencode(fields).encode(), MIB, secret_body=True)
    query = "&".join(filter(None, (realm.query, urlencode([*fields, *(("scope", scope) for scope in scopes)]))))
    return Request(
        "GET", realm._replace(query=query), limit=MIB, authorization=credentials.basic if credentials else None
    )
