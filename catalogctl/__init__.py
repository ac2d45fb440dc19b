"""Release prompts, tool schemas and serving configs as signed OCI artifacts."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from catalogctl.model.errors import CatalogError, InvalidInput, NotFound, Unreachable, VerificationError
    from catalogctl.request.tool_guard import Decision
    from catalogctl.runtime.release import Release
    from catalogctl.runtime.resolver import Resolver
    from catalogctl.runtime.status import Status

__all__ = [
    "CatalogError",
    "Decision",
    "InvalidInput",
    "NotFound",
    "Release",
    "Resolver",
    "Status",
    "Unreachable",
    "VerificationError",
]

_HOMES = {
    "Decision": "request.guard",
    "Release": "runtime.release",
    "Resolver": "runtime.resolver",
    "Status": "runtime.status",
}


def __getattr__(name: str) -> object:
    """Loaded on first use, so that the command line does not pay for the library."""
    if name not in __all__:
        raise AttributeError(f"module 'catalogctl' has no attribute {name!r}")
    return getattr(import_module(f"catalogctl.{_HOMES.get(name, 'model.errors')}"), name)
