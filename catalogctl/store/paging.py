"""Lists that come in pages, followed to their end or to a limit."""

import re
from collections.abc import Callable, Iterator

from urllib3.util import Url

from catalogctl.model.errors import Malformed
from catalogctl.model.limits import MIB
from catalogctl.store.reply import Reply, place_of

MAX_LIST_BYTES = 64 * MIB
MAX_PAGES = 10_000

_LINK = re.compile(r"<([^<>]*)>([^<]*)")
_NEXT = re.compile(r"""\brel\s*=\s*"?(?:[\w-]+ )*next\b""", re.IGNORECASE)


def pages(first: Reply, fetch: Callable[[Url], Reply]) -> Iterator[bytes]:
    """The body of `first`, and of each page that its `Link` headers lead to."""

    def endless(cause: str) -> Malformed:
        return Malformed(f"the list {cause}", place=place_of(first.url), hint="Check the registry.")

    reply, seen, size = first, {first.url}, 0
    while True:
        size += len(reply.body)
        if size > MAX_LIST_BYTES:
            raise endless(f"passes the limit of {MAX_LIST_BYTES // MIB} MiB")
        yield reply.body
        links = _LINK.findall(reply.headers.get("Link", ""))
        following = next((reply.resolve(target) for target, rest in links if _NEXT.search(rest)), None)
        if following is None:
            return
        if following in seen:
            raise endless("leads back to one of its own pages")
        if len(seen) >= MAX_PAGES:
            raise endless(f"passes the limit of {MAX_PAGES:,} pages")
        seen.add(following)
        reply = fetch(following)
