"""Asks many workers for their status at once. No worker can make that slow or large, or redirect it."""

import re
import ssl
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.client import HTTPException

import msgspec

from catalogctl.cluster.drift.report import WorkerReport, WorkerTarget
from catalogctl.model.errors import UsageError
from catalogctl.runtime.status import Status
from catalogctl.util.http_client import ResponseTooLarge, bounded_request

TIMEOUT_SECONDS = 2.0
MAX_STATUS_BYTES = 2 * 1024 * 1024
# This is well under the 1,024 open files that a process may usually have.
_MAX_AT_ONCE = 500


def checked_token(token: str | None) -> str | None:
    """Returns the token without surrounding space, or None if it is empty."""
    token = (token or "").strip()
    if token and not re.fullmatch(r"[!-~]+", token):
        raise UsageError("the workers' token is not one word of printable ASCII", hint="Check CATALOG_SERVE_TOKEN.")
    return token or None


def ask(targets: Sequence[WorkerTarget], token: str | None, timeout: float = TIMEOUT_SECONDS) -> list[WorkerReport]:
    """Returns a report for each target, in order. `timeout` bounds one worker's whole answer."""
    token = checked_token(token)
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    with ThreadPoolExecutor(_MAX_AT_ONCE, "catalogctl-drift") as threads:
        return list(threads.map(partial(_ask_one, headers=headers, timeout=timeout), targets))


def _ask_one(target: WorkerTarget, headers: dict[str, str], timeout: float) -> WorkerReport:
    if target.url is None:
        return WorkerReport(target, None, target.fault)
    try:
        url = f"{target.url}/v1/status"
        response = bounded_request("GET", url, headers=headers, seconds=timeout, max_bytes=MAX_STATUS_BYTES)
        if response.status == 200:
            return WorkerReport(target, msgspec.json.decode(response.body, type=Status))
        if response.status == 401:
            cause = "it wants another token than CATALOG_SERVE_TOKEN"
        else:
            cause = f"it answered HTTP {response.status}"
    except ResponseTooLarge:
        cause = f"its answer is past the limit of {MAX_STATUS_BYTES >> 20} MiB"
    except TimeoutError:
        cause = f"no answer in {timeout:g} s"
    except ssl.SSLError as error:
        cause = f"TLS failed ({error.reason})"
    except (HTTPException, ValueError, RecursionError):
        cause = "its answer is not a worker's status"
    except OSError as error:
        cause = (error.strerror or "no connection").lower()
    return WorkerReport(target, None, cause)
