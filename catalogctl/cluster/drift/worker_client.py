"""Asks many workers for their status at once. No worker can make that slow or large, or redirect it."""

import re
import ssl
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from http.client import HTTPException

import msgspec

from catalogctl.cluster.placement import Placement
from catalogctl.model.errors import UsageError
from catalogctl.model.names import is_dns_label
from catalogctl.model.value import Value
from catalogctl.runtime.status import CellStatus, Status
from catalogctl.util.http_client import ResponseTooLarge, bounded_request

TIMEOUT_SECONDS = 2.0
MAX_STATUS_BYTES = 2 * 1024 * 1024
# This is well under the 1,024 open files that a process may usually have.
_MAX_AT_ONCE = 500


class EngineSpec(Value):
    """What the spec of an engine's pod says that it runs."""

    weight_digest: str
    images: tuple[str, ...]


class WorkerTarget(Value):
    # The name is NAMESPACE/POD, or the URL.
    name: str
    # The URL is None if the worker cannot be asked, and then `fault` says why.
    url: str | None
    # This is what its namespace serves. A worker that is named by URL serves whatever it reports.
    placement: Placement | None = None
    fault: str | None = None
    # This is set for an engine in a pod of its own, which has no status to ask for.
    engine: EngineSpec | None = None


class WorkerReport(Value):
    """One worker's answer. The types in `status` are checked, but its values are only what the worker claims."""

    target: WorkerTarget
    status: Status | None
    # This says why there is no status.
    silence: str | None = None

    @cached_property
    def cells(self) -> dict[Placement, CellStatus]:
        cells = self.status.cells if self.status else ()
        return {Placement(cell.product, cell.cell, cell.label): cell for cell in cells}

    @cached_property
    def placements(self) -> list[Placement]:
        """Returns the placements for which this worker is counted."""
        if self.target.placement:
            return [self.target.placement]
        return [place for place in self.cells if all(map(is_dns_label, (place.product, place.cell, place.label)))]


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
