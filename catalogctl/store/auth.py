"""Answers a registry's authentication challenges, with Basic credentials or with bearer tokens."""

import re
import time
from dataclasses import dataclass, replace
from typing import NamedTuple
from urllib.parse import urlencode

import msgspec
from urllib3.util import Url

from catalogctl.model.errors import Denied, Malformed, Unreachable
from catalogctl.model.limits import MIB
from catalogctl.model.value import decode
from catalogctl.store.credentials import Credentials, credentials_for
from catalogctl.store.response import RegistryResponse, origin_of, place_of
from catalogctl.store.transport import RegistryRequest, Transport
from catalogctl.util.concurrency import SingleFlight

# The parser in oras drops the scheme, misses unquoted values, garbles empty ones and imports `requests`.
_CHALLENGE_PART = re.compile(r'([\w-]+)(?:\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*)))?')
_ANONYMOUS = Credentials()
_DEFAULT_TOKEN_SECONDS = 60
_MAX_SENDS = 3  # A request can go with no credential, then with an expired one, then with a fresh one.


class TokenScope(NamedTuple):
    resource: str  # such as `repository:NAME`
    actions: str

    def __str__(self) -> str:
        return f"{self.resource}:{self.actions}"


class _AuthChallenge(NamedTuple):
    realm: Url | None  # None asks for Basic credentials.
    service: str = ""


@dataclass(frozen=True, repr=False)
class _BearerToken:
    authorization: str
    expires_at: float  # This is wall-clock time, because the monotonic clock stops while a laptop sleeps.


class _TokenResponse(msgspec.Struct):
    token: str | None = None
    access_token: str | None = None
    expires_in: float | None = None


def parse_challenges(header: str) -> dict[str, dict[str, str]]:
    """Returns the parameters of each scheme in a `WWW-Authenticate` header, with all names in lower case."""
    schemes: dict[str, dict[str, str]] = {}
    parameters: dict[str, str] = {}
    for part in _CHALLENGE_PART.finditer(header[:8192]):
        name, quoted, bare = part.groups()
        if quoted is None and bare is None:
            parameters = schemes.setdefault(name.lower(), {})
        else:
            parameters.setdefault(name.lower(), bare if quoted is None else re.sub(r"\\(.)", r"\1", quoted))
    return schemes


class AuthSession:
    """Sends authenticated requests to one registry.

    Credentials go only to that registry and to the token service that it names.
    """

    def __init__(self, transport: Transport, root: Url, host: str) -> None:
        self._transport = transport
        self._origin = origin_of(root)
        self._host = host
        self._challenge: _AuthChallenge | None = None
        self._credentials: Credentials | None = None  # This is None until they are looked up.
        self._tokens: dict[TokenScope, _BearerToken] = {}
        self._loading = SingleFlight[Credentials]()
        self._fetching = SingleFlight[str]()

    def send(self, request: RegistryRequest, scope: TokenScope) -> RegistryResponse:
        """Sends a request, and sends it again with new credentials if the registry answers 401."""
        if origin_of(request.url) != self._origin:
            return self._transport.send(request)
        authorization = self._authorization(scope)
        for sends in range(1, _MAX_SENDS + 1):
            response = self._transport.send(replace(request, authorization=authorization))
            if response.status != 401 or origin_of(response.url) != self._origin or sends == _MAX_SENDS:
                break
            rejected, authorization = authorization, self._answer_challenge(response, scope, authorization)
            if authorization in (None, rejected):
                break
        return response

    def login_hint(self) -> str:
        if self._credentials == _ANONYMOUS:
            return f"Docker has no credentials for {self._host}: run `docker login {self._host}`."
        return f"Check that the repository exists and that your account may use it, or run `docker login {self._host}`."

    def _answer_challenge(self, response: RegistryResponse, scope: TokenScope, rejected: str | None) -> str | None:
        """Remembers the challenge in a 401, and returns the Authorization header to try next, if there is one."""
        offered = parse_challenges(response.headers.get("WWW-Authenticate", ""))
        bearer = offered.get("bearer", {})
        if bearer.get("realm"):
            self._challenge = _AuthChallenge(response.resolve(bearer["realm"]), bearer.get("service", ""))
        elif "basic" in offered:
            self._challenge = _AuthChallenge(None)
            if rejected:
                self._credentials = None  # A credential helper's password expires, so the helper is asked again.
        else:
            return None
        return self._authorization(scope, rejected, bearer.get("scope", ""))

    def _authorization(self, scope: TokenScope, rejected: str | None = None, challenge_scopes: str = "") -> str | None:
        """Returns the Authorization header for the last challenge. A token equal to `rejected` is fetched anew."""
        challenge = self._challenge
        if challenge is None:
            return None
        realm = challenge.realm
        if realm is None:
            return self._load_credentials().basic

        def fetch() -> str:
            return self._cached_token(scope, rejected) or self._fetch_token(
                realm, challenge.service, scope, challenge_scopes
            )

        return self._cached_token(scope, rejected) or self._fetching.run((scope, rejected), fetch)

    def _cached_token(self, scope: TokenScope, rejected: str | None) -> str | None:
        for candidate in (scope._replace(actions="pull,push"), scope):
            token = self._tokens.get(candidate)
            if token and token.authorization == rejected:
                self._tokens.pop(candidate, None)
            elif token and time.time() < token.expires_at:
                return token.authorization
        return None

    def _load_credentials(self) -> Credentials:
        def load() -> Credentials:
            loaded = self._credentials or credentials_for(self._host) or _ANONYMOUS
            self._credentials = loaded
            return loaded

        return self._loading.run(None, load)

    def _fetch_token(self, realm: Url, service: str, scope: TokenScope, challenge_scopes: str) -> str:
        scopes = [str(scope), *(other for other in challenge_scopes.split() if not _covers(scope, other))]
        started, remembered = time.time(), self._credentials
        response = self._transport.send(_token_request(realm, service, scopes, self._load_credentials()))
        if not response.ok and remembered:
            self._credentials = None
            if (fresh := self._load_credentials()) != remembered:
                response = self._transport.send(_token_request(realm, service, scopes, fresh))
        if not response.ok:
            raise Denied(
                f"the token service answered {response.status} for {scope}",
                place=place_of(realm),
                hint=self.login_hint(),
            )
        try:
            answer = decode(response.body, _TokenResponse, "a token")
        except Malformed:
            answer = _TokenResponse()
        token = answer.token or answer.access_token or ""
        if not re.fullmatch(r"[!-~]+", token):
            raise Unreachable(
                "the token service gave no usable token", place=place_of(realm), hint="Check the registry's realm."
            )
        authorization = f"Bearer {token}"
        self._tokens[scope] = _BearerToken(authorization, started + 0.9 * (answer.expires_in or _DEFAULT_TOKEN_SECONDS))
        return authorization


def _covers(scope: TokenScope, other: str) -> bool:
    """Returns whether `scope` already grants all that the scope `other` asks for."""
    resource, _, actions = other.rpartition(":")
    return resource == scope.resource and set(actions.split(",")) <= set(scope.actions.split(","))


def _token_request(realm: Url, service: str, scopes: list[str], credentials: Credentials) -> RegistryRequest:
    fields = [("service", service)] if service else []
    if credentials.identity_token:
        fields += [
            ("scope", " ".join(scopes)),
            ("grant_type", "refresh_token"),
            ("client_id", "catalogctl"),
            ("refresh_token", credentials.identity_token),
        ]
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        return RegistryRequest("POST", realm, headers, body=urlencode(fields).encode(), limit=MIB, secret_body=True)
    fields += [("scope", scope) for scope in scopes]
    query = f"{realm.query}&{urlencode(fields)}" if realm.query else urlencode(fields)
    return RegistryRequest("GET", realm._replace(query=query), limit=MIB, authorization=credentials.basic)
