"""Defines what a witness asks of a forge, and sends its requests."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from datetime import datetime
from typing import Any, ClassVar, TypeVar
from urllib.parse import unquote, urlencode

import msgspec
import urllib3

from catalogctl.model.errors import Denied, NotFound, Unreachable
from catalogctl.model.value import Value, cached_property
from catalogctl.store.transport import proxy_for
from catalogctl.util.tls import client_context

T = TypeVar("T")

PAGE_SIZE = 100
_MAX_PAGES = 200
_MAX_BYTES = 32 * 1024 * 1024
_CO_AUTHOR = re.compile(r"^\s*co-authored-by:[^<\n]*<([^<>\s]+)>", re.IGNORECASE | re.MULTILINE)


class MergedRequest(Value, kw_only=True):
    """A pull request or merge request that has been merged."""

    number: int
    opener: str
    # The branch that it went into, the last commit of its own branch, and the commit that the merge left there.
    target: str
    head: str
    merge_commit: str
    # GitLab may not know this.
    merged_at: datetime | None
    # A commit of that branch with all that the request's diff took as given.
    base: str
    # Whether the forge says that the merge added no other commit to the branch.
    is_one_commit: bool = False
    # Whether it left commits on the branch that the forge does not link to it. Those would seem to be the branch's
    # own, and one of them could build the served bundle.
    has_unlinked_commits: bool = False


class RequestPeople(Value, kw_only=True):
    """The logins of those who wrote and who approved a request, and the addresses in its commits."""

    writers: frozenset[str]
    approvers: frozenset[str]
    emails: frozenset[str]


class _RepositoryAnswer(msgspec.Struct):
    default_branch: str


class Forge(ABC):
    """The API of one repository. Every URL is built here from `server`, so the token can reach no other host."""

    # The variables that may hold the token, and what the token must be allowed.
    token_variables: ClassVar[tuple[str, ...]]
    token_needs: ClassVar[str]
    # Whether `requests_with` knows each commit of a rebase or a fast-forward, and not just the last.
    links_every_commit: ClassVar[bool] = True

    def __init__(self, server: str, repository: str, token: str) -> None:
        self.server = server
        self.repository = repository
        self._token = token

    @property
    @abstractmethod
    def url(self) -> str:
        """The repository's URL in the API."""

    @abstractmethod
    def requests_with(self, commit: str) -> list[MergedRequest]:
        """Returns the merged requests that brought a commit into the repository."""

    @abstractmethod
    def people(self, request: MergedRequest, since: datetime | None) -> RequestPeople:
        """Returns the writers, and those whose latest verdict approves the merged head and is not before `since`."""

    def merge_base(self, request: MergedRequest, commit: str) -> str:
        """Returns the newest ancestor that a request's head shares with the branch's last commit before the merge."""
        return request.base

    def diff_of(self, request: MergedRequest) -> bytes | None:
        """Returns a request's diff against its base, or None if the forge records exactly which head it merged."""
        return None

    @cached_property
    def default_branch(self) -> str:
        return self.ask(self.url, _RepositoryAnswer).default_branch

    def pages(self, url: str, shape: type[T], **query: str) -> list[T]:
        """Returns a whole list. It counts the pages itself, and never goes to a URL that an answer names."""
        items: list[T] = []
        for page in range(1, _MAX_PAGES + 1):
            # Gitea calls the size `limit`. A server may give fewer than that, so only an empty page is the end.
            paging = urlencode({**query, "page": page, "per_page": PAGE_SIZE, "limit": PAGE_SIZE})
            found = self.ask(f"{url}?{paging}", list[shape] | None)  # type: ignore[valid-type, arg-type]
            if not found:
                return items
            items += found
        raise Unreachable(f"the list has more than {_MAX_PAGES} pages", place=url, hint="Use a smaller request.")

    def ask(self, url: str, shape: type[T], body: Any = None) -> T:
        """Returns the answer to a GET, or to a POST of `body`. No error quotes it, as it could echo the token."""
        data = self.download(url, body)
        try:
            return msgspec.json.decode(data, type=shape)
        except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError) as error:
            # msgspec names a field and its type, or an offset, and never a value.
            cause = error if isinstance(error, msgspec.MsgspecError) else type(error).__name__
            message = f"the forge's answer is not what its API describes ({cause})"
            hint = "Check `forge` and `server` in the policy's `reviews`."
            raise Unreachable(message, place=url, hint=hint) from None

    def download(self, url: str, body: Any = None) -> bytes:
        headers = {"Authorization": f"Bearer {self._token}", "Accept": "application/json", "User-Agent": "catalogctl"}
        if body is not None:
            headers["Content-Type"] = "application/json"
        try:
            with self._pool.request(
                "GET" if body is None else "POST",
                url,
                body=None if body is None else json.dumps(body),
                headers=headers,
                redirect=False,
                preload_content=False,
            ) as response:
                status, data = response.status, response.read(_MAX_BYTES + 1)
        except urllib3.exceptions.HTTPError as error:
            cause = type(getattr(error, "reason", None) or error).__name__
            hint = "Check the network, and run the command again."
            raise Unreachable(f"the forge did not answer ({cause})", place=url, hint=hint) from None
        if status != 200:
            raise self._refusal(url, status)
        if len(data) > _MAX_BYTES:
            message = f"the forge's answer is over {_MAX_BYTES // 2**20} MiB"
            raise Unreachable(message, place=url, hint="Use a smaller request.")
        return data

    def _refusal(self, url: str, status: int) -> NotFound | Unreachable:
        message = f"the forge answered {status}"
        token_hint = f"The token in {self.token_variables[0]} needs {self.token_needs}."
        if status in (401, 403):
            return Denied(message, place=url, hint=token_hint)
        if status == 404:
            return NotFound(message, place=url, hint=f"Check the repository's name. {token_hint}")
        if 300 <= status < 400:
            return Unreachable(message, place=url, hint="If the repository has moved, correct the policy's `reviews`.")
        return Unreachable(message, place=url, hint="Run the command again.")

    @cached_property
    def _pool(self) -> urllib3.PoolManager:
        retries = urllib3.Retry(
            2,
            status_forcelist=(429, 502, 503, 504),
            backoff_factor=0.5,
            raise_on_status=False,
            respect_retry_after_header=False,
        )
        options: dict[str, Any] = {"retries": retries, "timeout": 30}
        if self.server.startswith("https:"):
            options["ssl_context"] = client_context()
        if proxy := proxy_for(urllib3.util.parse_url(self.url)):
            login = urllib3.make_headers(proxy_basic_auth=unquote(proxy.auth)) if proxy.auth else None
            return urllib3.ProxyManager(proxy._replace(auth=None).url, proxy_headers=login, **options)
        return urllib3.PoolManager(**options)


def co_authors(message: str) -> set[str]:
    """Returns the addresses in a commit message's Co-authored-by lines."""
    return set(_CO_AUTHOR.findall(message))


def lower_case(names: Iterable[str | None]) -> frozenset[str]:
    """Forges ignore the case of logins and addresses."""
    return frozenset(name.lower() for name in names if name)
