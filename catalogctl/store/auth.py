"""Answers a registry's authentication challenges, with Basic credentials or with bearer tokens."""

import re
import threading
import time
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple
from urllib.parse import urlencode

import msgspec
from urllib3.util import Url

from catalogctl.model.errors import Denied, DeniedOrMissing, Malformed, Unreachable
from catalogctl.model.limits import MIB
from catalogctl.model.value import decode
from catalogctl.store.credentials import ANONYMOUS, Credentials, is_usable_token
from catalogctl.store.logins import Logins
from catalogctl.store.response import RegistryResponse, origin_of, place_of
from catalogctl.store.transport import MAX_CONNECTIONS, RegistryRequest, Transport
from catalogctl.util.concurrency import PerProcess, SingleFlight

# The parser in oras drops the scheme, misses unquoted values, garbles empty ones and imports `requests`.
_CHALLENGE_PART = re.compile(r'([\w-]+)(?:\s*=\s*(?:"((?:[^"\\]|\\.)*)"|([^\s,]*)))?')
_DEFAULT_TOKEN_SECONDS = 60
# A token grows with its scopes, and proxies limit the size of a header.
_MAX_SCOPES_PER_TOKEN = 16


class TokenScope(NamedTuple):
    resource: str  # such as `repository:NAME`
    actions: str
    repository: str  # This chooses the credentials.

    def __str__(self) -> str:
        return f"{self.resource}:{self.actions}"


class _AuthChallenge(NamedTuple):
    realm: Url | None  # None asks for Basic credentials.
    service: str = ""


@dataclass(frozen=True, repr=False)
class _BearerToken:
    authorization: str
    expires_at: float  # This is wall-clock time, because the monotonic clock stops while a laptop sleeps.


class _TokenRefused(Denied):
    """The token service does not take the credentials, or does not grant the scope."""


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
        self._root = root
        self._origin = origin_of(root)
        self._logins = Logins(transport, root, host)
        self._challenge: _AuthChallenge | None = None
        self._has_no_challenge = False
        self._has_answered = False
        self._first_requests = PerProcess(lambda: threading.Semaphore(MAX_CONNECTIONS))
        self._tokens: dict[tuple[Credentials, TokenScope], _BearerToken] = {}
        self._fetching = SingleFlight[str]()
        self._pull_only: set[tuple[Credentials, TokenScope]] = set()  # The token service refuses these push rights.
        # For each repository that has no token yet, all that may share one with it.
        self._groups: dict[str, Sequence[TokenScope]] = {}
        self._sharing = SingleFlight[None]()
        self._shared_tokens: set[str] = set()
        # If this is set, reads ask for push rights too. Docker Hub and Quay create a repository only then.
        self.writing = False

    def send(self, request: RegistryRequest, scope: TokenScope) -> RegistryResponse:
        """Sends a request. If the registry answers 401 or 403, it is sent again with newer credentials, if any."""
        if origin_of(request.url) != self._origin:
            return self._transport.send(request)
        challenge_scopes = ""
        if answered := self._send_without_login(request):
            response, challenge_scopes = answered
            if not self._is_refusal(response):
                return response
            if response.status == 403:
                self.find_challenge()
            if self._challenge is None:
                return response
        credentials = self._logins.credentials(scope.repository)
        try:
            response = self._send_as(credentials, request, scope, challenge_scopes)
        except _TokenRefused as error:
            fresh = self._logins.reload(scope.repository, credentials)
            if fresh is None or fresh == credentials:
                error.hint = self._logins.hint(scope.repository)  # The lookup may have learned why there is no login.
                raise
            rejected = None
        else:
            if not self._is_refusal(response):
                return response
            fresh, rejected = self._logins.reload(scope.repository, credentials), response.authorization
            # A 403 can mean that only the token has expired. After a 401, a new token has been tried already.
            new_token_may_help = response.status == 403 and (rejected or "").startswith("Bearer ")
            if fresh is None or (fresh == credentials and not new_token_may_help):
                return response
        if fresh != credentials:
            self._tokens = {key: token for key, token in self._tokens.copy().items() if key[0] != credentials}
        response = self._send_as(fresh, request, scope, challenge_scopes, rejected)
        if not self._is_refusal(response):
            self._logins.note_accepted(scope.repository)
        return response

    @property
    def has_challenge(self) -> bool:
        return self._challenge is not None

    def find_challenge(self) -> bool:
        """Asks a registry that has given no challenge yet for one, and returns whether there is one now."""
        if not (self._challenge or self._has_no_challenge):
            self._remember_challenge(self._transport.send(RegistryRequest("GET", self._root._replace(path="/v2/"))))
            self._has_no_challenge = self._challenge is None
        return self.has_challenge

    def share_tokens(self, scopes: Sequence[TokenScope]) -> None:
        """Lets these repositories ask for their first token together. One that it fails for then gets its own."""
        for start in range(0, len(scopes), _MAX_SCOPES_PER_TOKEN):
            group = scopes[start : start + _MAX_SCOPES_PER_TOKEN]
            self._groups |= {scope.repository: group for scope in group}

    def denial(self, response: RegistryResponse, scope: TokenScope) -> Denied:
        """Returns the error for a 401 or a 403."""
        message, place = f"access is denied: {response.explain()}", place_of(response.url)
        hint = self._logins.hint(scope.repository)
        if response.status == 401 and (response.authorization or "").startswith("Bearer "):
            credentials = self._logins.credentials(scope.repository)
            if credentials != ANONYMOUS and not credentials.registry_token:  # So the token service has checked them.
                return DeniedOrMissing(message, place=place, hint=hint)
        return Denied(message, place=place, hint=hint)

    def _is_refusal(self, response: RegistryResponse) -> bool:
        return response.status in (401, 403) and origin_of(response.url) == self._origin

    def _send_without_login(self, request: RegistryRequest) -> tuple[RegistryResponse, str] | None:
        """Returns the response and the scopes in its challenge, or None if the registry is known to want a login."""
        # Until the first answer, requests that must wait for a connection wait here, where they learn from it.
        with nullcontext() if self._has_answered else self._first_requests.get():
            if self._challenge:
                return None
            response = self._transport.send(request)
            challenge_scopes = self._remember_challenge(response)
            self._has_answered = True
            return response, challenge_scopes

    def _send_as(
        self,
        credentials: Credentials,
        request: RegistryRequest,
        scope: TokenScope,
        challenge_scopes: str,
        rejected: str | None = None,
    ) -> RegistryResponse:
        """Sends a request, and once more if a 401, or the refusal of a shared token, leads to another token."""
        sent = self._authorization(credentials, scope, challenge_scopes, rejected)
        response = self._transport.send(replace(request, authorization=sent))
        if self._is_refusal(response) and (response.status == 401 or sent in self._shared_tokens):
            renewed = self._authorization(credentials, scope, self._remember_challenge(response), sent)
            if renewed not in (None, sent):
                response = self._transport.send(replace(request, authorization=renewed))
        return response

    def _remember_challenge(self, response: RegistryResponse) -> str:
        """Remembers the challenge in a response, if it has one, and returns the scopes that it names."""
        if not self._is_refusal(response):
            return ""
        offered = parse_challenges(response.headers.get("WWW-Authenticate", ""))
        bearer = offered.get("bearer", {})
        if bearer.get("realm"):
            self._challenge = _AuthChallenge(response.resolve(bearer["realm"]), bearer.get("service", ""))
        elif "basic" in offered:
            self._challenge = _AuthChallenge(None)
        return bearer.get("scope", "")

    def _authorization(
        self, credentials: Credentials, scope: TokenScope, challenge_scopes: str, rejected: str | None
    ) -> str | None:
        """Returns the Authorization header for the last challenge. A token equal to `rejected` is fetched anew."""
        assert self._challenge
        realm, service = self._challenge
        if credentials.registry_token:
            return f"Bearer {credentials.registry_token}"
        if realm is None:
            return credentials.basic

        def token_for(wanted: TokenScope) -> str:
            def fetch() -> str:
                return self._cached_token(credentials, wanted, rejected) or self._fetch_token(
                    realm, service, credentials, [wanted], challenge_scopes
                )

            if cached := self._cached_token(credentials, wanted, rejected):
                return cached
            if group := self._groups.get(wanted.repository):
                fetch_shared = partial(self._fetch_shared_token, realm, service, credentials, wanted)
                self._sharing.run((credentials, group[0]), fetch_shared)
            return self._fetching.run((credentials, wanted, rejected), fetch)

        if self.writing and scope.actions == "pull" and (credentials, scope) not in self._pull_only:
            try:
                return token_for(scope._replace(actions="pull,push"))
            except _TokenRefused:  # The command may turn out to write nothing here.
                self._pull_only.add((credentials, scope))
        return token_for(scope)

    def _cached_token(self, credentials: Credentials, scope: TokenScope, rejected: str | None) -> str | None:
        for candidate in (scope._replace(actions="pull,push"), scope):
            token = self._tokens.get((credentials, candidate))
            if token and token.authorization == rejected:
                self._tokens.pop((credentials, candidate), None)
            elif token and time.time() < token.expires_at:
                return token.authorization
        return None

    def _fetch_shared_token(self, realm: Url, service: str, credentials: Credentials, scope: TokenScope) -> None:
        """Asks once for a token for all repositories in the group of `scope` that have the same login."""
        group = self._groups.get(scope.repository, ())
        alike = [each for each in group if self._logins.credentials(each.repository) == credentials]
        if len(alike) > 1:
            # Some services take only one scope, or refuse all for the sake of one. Each then asks for its own.
            with suppress(Unreachable):
                self._fetch_token(realm, service, credentials, [each._replace(actions=scope.actions) for each in alike])
        for each in alike:
            self._groups.pop(each.repository, None)

    def _fetch_token(
        self, realm: Url, service: str, credentials: Credentials, wanted: list[TokenScope], challenge_scopes: str = ""
    ) -> str:
        scope = wanted[0]
        scopes = [*map(str, wanted), *(other for other in challenge_scopes.split() if not _covers(scope, other))]
        started = time.time()
        response = self._transport.send(_token_request(realm, service, scopes, credentials))
        if not response.ok:
            raise _TokenRefused(
                f"the token service answered {response.status} for {scope}",
                place=place_of(realm),
                hint=self._logins.hint(scope.repository),
            )
        try:
            answer = decode(response.body, _TokenResponse, "a token")
        except Malformed:
            answer = _TokenResponse()
        token = answer.token or answer.access_token or ""
        if not is_usable_token(token):
            raise Unreachable(
                "the token service gave no usable token", place=place_of(realm), hint="Check the registry's realm."
            )
        authorization = f"Bearer {token}"
        expires_at = started + 0.9 * (answer.expires_in or _DEFAULT_TOKEN_SECONDS)
        if len(wanted) > 1:
            self._shared_tokens.add(authorization)
        for each in wanted:
            self._tokens[credentials, each] = _BearerToken(authorization, expires_at)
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
