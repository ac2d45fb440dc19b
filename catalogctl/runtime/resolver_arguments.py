"""Checks and converts a resolver's arguments, which callers may write in several forms."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict
from uuid import UUID

from catalogctl.model.errors import UsageError
from catalogctl.model.names import DEFAULT_CELL, PRODUCTION, dns_label, split_scope
from catalogctl.model.pasted_private_keys import refuse_key_text
from catalogctl.model.refs import LabelRef, parse_ref
from catalogctl.model.schema_validation import suggestion
from catalogctl.runtime.refresh_attempt import EVERY_CELL
from catalogctl.runtime.release import Release
from catalogctl.runtime.worker_requirements import Worker
from catalogctl.store.open import open_store
from catalogctl.store.store import Store

Place = str | os.PathLike[str]
Preload = str | Iterable[str | Sequence[str]]


class WorkerArguments(TypedDict, total=False):
    """The arguments of `Resolver` that describe the process."""

    handlers: Iterable[str] | Mapping[str, Callable[..., Any]] | None
    variables: Iterable[str] | None
    weight_digest: str | None
    serving_image: str | None
    engine_digest: str | None
    engine_weights: str | None
    app_image: str | None
    engine: Mapping[str, Any] | None
    on_activate: Callable[[Release], object] | None


def worker_of(
    *,
    handlers: Iterable[str] | Mapping[str, Callable[..., Any]] | None = None,
    variables: Iterable[str] | None = None,
    weight_digest: str | None = None,
    serving_image: str | None = None,
    engine_digest: str | None = None,
    engine_weights: str | None = None,
    app_image: str | None = None,
    engine: Mapping[str, Any] | None = None,
    on_activate: Callable[[Release], object] | None = None,
) -> Worker:
    if isinstance(handlers, str) or isinstance(variables, str):
        raise UsageError("handlers and variables must be collections of names", hint="Put a single name in a list.")
    return Worker(
        handlers=None if handlers is None else frozenset(handlers),
        functions=dict(handlers) if isinstance(handlers, Mapping) else {},
        variables=None if variables is None else frozenset(variables),
        weight_digest=weight_digest,
        serving_image=serving_image,
        engine_digest=engine_digest,
        engine_weights=engine_weights,
        has_shared_state=os.environ.get("CATALOG_STATE_SHARED") == "1",
        app_image=app_image or os.environ.get("CATALOG_APP_IMAGE"),
        engine=engine,
        on_activate=on_activate,
    )


def required_place(given: Place | None, variable: str, what: str) -> str:
    """Returns the path or location that was given, or else the one in the environment variable."""
    refuse_key_text(given or os.environ.get(variable), variable)
    if isinstance(given, os.PathLike):
        # A path is a folder, whatever its name looks like.
        return str(Path(given).absolute())
    if place := given or os.environ.get(variable):
        return place
    raise UsageError(f"no {what} is named", hint=f"Pass it, or set {variable}.")


def open_fallback(fallback: Place | None) -> Store | None:
    """Opens the fallback and checks it now, so that a wrong path does not first show during an outage."""
    if fallback is None:
        return None
    refuse_key_text(fallback, "fallback")
    folder = Path(fallback).absolute()
    store = open_store(str(folder))
    if not (folder.is_dir() and store.products()):
        hint = "Make it with `catalogctl copy --to DIR`: it is verified too, so it needs the signatures."
        raise UsageError("the fallback holds no copy of a registry", place=str(folder), hint=hint)
    return store


def preloaded(preload: Preload) -> list[tuple[str, str, str]]:
    """Returns the product, the cell and the label of each item to preload, without repeats."""
    return list(dict.fromkeys(map(_parse_preload, [preload] if isinstance(preload, str) else preload)))


def _parse_preload(item: str | Sequence[str]) -> tuple[str, str, str]:
    if not isinstance(item, str) and 1 <= len(item) <= 3:
        product, cell, label = (*item, *(DEFAULT_CELL, PRODUCTION)[len(item) - 1 :])
        return dns_label(product, "product"), dns_label(cell, "cell"), dns_label(label, "label")
    ref = parse_ref(item if ":" in item else f"{item}:{PRODUCTION}") if isinstance(item, str) else None
    if not isinstance(ref, LabelRef):
        raise UsageError(f"{item!r} cannot be preloaded", hint="Write PRODUCT, PRODUCT/CELL or PRODUCT/CELL:LABEL.")
    return ref.product, split_scope(ref.scope)[0] if ref.scope else EVERY_CELL, ref.label


def refuse_unknown(given: Iterable[str], known: frozenset[str], what: str) -> None:
    if unknown := sorted(set(given) - known):
        hint = suggestion(unknown[0], known) or f"These are: {', '.join(sorted(known))}."
        raise UsageError(f"`{unknown[0]}` is not {what}", hint=hint)


def tenant_name(tenant: object) -> str:
    """Returns a tenant as text. Other types are refused, as a wrong name would silently get the cell's release."""
    if isinstance(tenant, str):
        return tenant
    if isinstance(tenant, int | UUID):
        return str(tenant)
    raise UsageError(f"a tenant cannot be of the type {type(tenant).__name__}", hint="Pass its name as a string.")
