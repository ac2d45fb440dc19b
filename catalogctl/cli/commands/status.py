import time
from collections.abc import Sequence
from typing import Annotated

import typer

from catalogctl.audit.status.build_status import read_status
from catalogctl.audit.status.json_documents import ProductStatus
from catalogctl.audit.verify import list_published
from catalogctl.cli.options import StoreSession, WorkerOptions
from catalogctl.cli.report import Report
from catalogctl.cli.views.status import show_status
from catalogctl.model.errors import CatalogError, NotFound, UsageError
from catalogctl.model.names import PRODUCTION
from catalogctl.model.times import parse_duration
from catalogctl.model.wording import some_of
from catalogctl.session.json_documents import JsonDocument

_USUAL_TIMEOUT = "5m"
_POLL_SECONDS = 1.0


class WaitTimedOut(CatalogError):
    code = "not-converged"


class StatusOutput(JsonDocument):
    products: list[ProductStatus]


def command(
    session: StoreSession,
    workers: WorkerOptions,
    products: Annotated[list[str] | None, typer.Argument(metavar="[PRODUCT]...", help="Else all of them.")] = None,
    label: Annotated[str, typer.Option("--label", metavar="LABEL", help="The label to judge by.")] = PRODUCTION,
    wait: Annotated[bool, typer.Option("--wait", help="Block until workers run what the label wants.")] = False,
    timeout: Annotated[
        str | None, typer.Option(metavar="DURATION", help=f"For --wait: exit 1 after this long; else {_USUAL_TIMEOUT}.")
    ] = None,
) -> Report[StatusOutput]:
    """It exits 0 whenever it could answer, whatever is left to do. Workers get the token in CATALOG_SERVE_TOKEN.

    Example:
      catalogctl status
      catalogctl status support-agent --cluster --wait --timeout 2m
    """
    if timeout and not wait:
        raise UsageError("--timeout is for --wait", hint="Add --wait.")
    timeout = timeout or _USUAL_TIMEOUT
    deadline = time.monotonic() + parse_duration(timeout).total_seconds()
    if wait and workers.fleet is None:
        raise UsageError(
            "no workers are named to wait for", hint="Use --worker URL, CATALOG_WORKERS, --cluster or --kubeconfig."
        )
    session.show_progress("Waiting for the workers" if wait else "Reading the registry")
    names = session.products(products)

    def read() -> list[ProductStatus]:
        return read_status(session.reader_with(session.policy), session.catalog, workers.fleet, names, label)

    found = read()
    for each in found if products else ():
        if not (_has_anything(each) or list_published(session.reader, [each.product])):
            raise NotFound(f"there is no product {each.product}", hint="Run `catalogctl status` to see them all.")
    error = _unconverged(found, bool(products), timeout) if wait else None
    while error and (left := deadline - time.monotonic()) > 0:
        time.sleep(min(_POLL_SECONDS, left))
        found = read()
        error = _unconverged(found, bool(products), timeout)
    return Report(
        StatusOutput(found), lambda out: show_status(out, found, in_full=bool(products) or len(found) == 1), error
    )


def _has_anything(status: ProductStatus) -> bool:
    bundled = any(each.ships != "no-bundle" for each in status.definitions)
    return bool(bundled or status.pending or status.cells or status.failures)


def _unconverged(found: Sequence[ProductStatus], named: bool, timeout: str) -> CatalogError | None:
    """Returns the error for workers that have not converged. Unless products are named, one without any is skipped."""
    awaited = [each for each in found if named or any(cell.workers for cell in each.cells)] or found
    if awaited and all(each.converged for each in awaited):
        return None
    late = some_of([each.product for each in awaited if not each.converged]) or "any product"
    return WaitTimedOut(
        f"the workers of {late} are not known to have converged after {timeout}",
        hint="Take the next action that `status` names, or wait longer with --timeout.",
    )
