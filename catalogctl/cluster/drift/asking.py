"""Asking many workers for their status at once. No worker can make that slow, large or go elsewhere."""

import asyncio
import http.client
import io
import os
import re
import ssl
from collections.abc import Sequence
from functools import cache
from typing import Any
from urllib.parse import urlsplit

import msgspec

from catalogctl.cluster.drift.report import Target, WorkerReport
from catalogctl.model.errors import UsageError
from catalogctl.runtime.status import Status
from catalogctl.util.concurrency import in_background

TIMEOUT_SECONDS = 2.0
MAX_STATUS_BYTES = 2 * 1024 * 1024
# Well under the 1,024 open files that a process usually may have.
_AT_ONCE = 500
_NO_STATUS = "its answer is not a worker's status"


class _Silent(Exception):
    pass


def checked_token(token: str | None) -> str | None:
    token = (token or "").strip()
    if token and not re.fullmatch(r"[!-~]+", token):
        raise UsageError("the workers' token is not one word of printable ASCII", hint="Check CATALOG_SERVE_TOKEN.")
    return token or None


def ask(targets: Sequence[Target], token: str | None, timeout: float = TIMEOUT_SECONDS) -> list[WorkerReport]:
    """In the order of `targets`. `timeout` is for one worker's whole answer, however slowly it trickles."""
    token = checked_token(token)

    async def ask_all() -> list[WorkerReport]:
        slots = asyncio.Semaphore(_AT_ONCE)
        return await asyncio.gather(*(_ask(target, token, timeout, slots) for target in targets))

    # In a thread of its own, since the caller's may already run an event loop.
    return in_background(lambda: asyncio.run(ask_all()))()


async def _ask(target: Target, token: str | None, timeout: float, slots: asyncio.Semaphore) -> WorkerReport:
    if target.url is None:
        return WorkerReport(target, None, target.fault)
    try:
        async with slots, asyncio.timeout(timeout):
            reply = await _exchange(target.url, token)
        return WorkerReport(target, _status(reply))
    except _Silent as error:
        cause = str(error)
    except TimeoutError:
        cause = f"no answer in {timeout:g} s"
    except ssl.SSLError as error:
        cause = f"TLS failed ({error.reason})"
    except http.client.HTTPException:
        cause = _NO_STATUS
    except OSError as error:
        cause = (os.strerror(error.errno) if (error.errno or 0) > 0 and error.errno else "no connection").lower()
    except (ValueError, RecursionError):
        cause = _NO_STATUS
    return WorkerReport(target, None, cause)


_tls = cache(ssl.create_default_context)


async def _exchange(url: str, token: str | None) -> bytes:
    parts = urlsplit(url)
    secure = parts.scheme == "https"
    lines = [f"GET {parts.path}/v1/status HTTP/1.1", f"Host: {parts.netloc}", "Connection: close"]
    lines += [f"Authorization: Bearer {token}"] if token else []
    reader, writer = await asyncio.open_connection(
        parts.hostname, parts.port or (443 if secure else 80), ssl=_tls() if secure else None
    )
    try:
        writer.write("\r\n".join([*lines, "", ""]).encode())
        await reader.readexactly(MAX_STATUS_BYTES + 1)
    except asyncio.IncompleteReadError as ended:
        return ended.partial
    finally:
        writer.transport.abort()
    raise _Silent(f"its answer is past the limit of {MAX_STATUS_BYTES >> 20} MiB")


class _Received(io.BytesIO):
    """Stands where http.client expects a socket."""

    def makefile(self, *_: object) -> "_Received":
        return self


def _status(reply: bytes) -> Status:
    received: Any = _Received(reply)
    response = http.client.HTTPResponse(received)
    response.begin()
    if response.status == 401:
        raise _Silent("it wants another token than CATALOG_SERVE_TOKEN")
    if response.status != 200:
        raise _Silent(f"it answered HTTP {response.status}")
    return msgspec.json.decode(response.read(MAX_STATUS_BYTES), type=Status)
