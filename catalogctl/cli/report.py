"""A command's result, as one JSON document or as text."""

import json
import os
import sys
from collections.abc import Callable
from typing import Any, dataclass_transform

import msgspec

from catalogctl.cli.app import command_module
from catalogctl.cli.invocation import Invocation
from catalogctl.cli.terminal import Terminal
from catalogctl.model.errors import CatalogError
from catalogctl.model.value import Value

OUTPUT_VERSION = 1


@dataclass_transform(frozen_default=True, field_specifiers=(msgspec.field,))
class Document(msgspec.Struct, frozen=True):
    """The base of all that --json prints. These shapes are a contract, apart from the classes inside."""


class Failure(Document):
    code: str
    message: str
    place: str | None
    hint: str | None
    exit_code: int

    @classmethod
    def of(cls, error: CatalogError | None) -> "Failure | None":
        return cls(error.code, error.message, error.place, error.hint, error.exit_code) if error else None


class Envelope(Document):
    """The keys that every command's document has."""

    output_version: int
    ok: bool
    warnings: list[str]
    error: Failure | None


class Report(Value):
    document: Document
    show: Callable[[Terminal], None]
    # Makes the command fail, after its result is printed.
    error: CatalogError | None = None
    # Stands in for the error's message where that would repeat what `show` has just printed.
    error_in_brief: str | None = None


def print_outcome(invocation: Invocation, report: Report | None, error: CatalogError | None) -> None:
    if invocation.as_json:
        envelope = Envelope(OUTPUT_VERSION, error is None, invocation.warnings, Failure.of(error))
        fields = msgspec.to_builtins(report.document) if report else _empty_lists(invocation.command)
        # Escaped to ASCII, so that no text in it can act on a terminal.
        sys.stdout.write(json.dumps(msgspec.to_builtins(envelope) | fields, indent=2) + "\n")
    elif report:
        report.show(Terminal(sys.stdout))
    sys.stdout.flush()
    terminal = Terminal(sys.stderr)
    for warning in () if invocation.as_json else invocation.warnings:
        terminal.line(("warning: ", "yellow"), warning)
    if error:
        shown = report and not invocation.as_json and _one_destination()
        terminal.error(error, report.error_in_brief if report and shown else None)


def _one_destination() -> bool:
    try:
        return os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno())
    except OSError:
        return False


def _empty_lists(command: str | None) -> dict[str, Any]:
    """So that a script which loops over the results of a failed command finds none."""
    fields = msgspec.structs.fields(command_module(command).Output) if command else ()
    return {field.encode_name: [] for field in fields if getattr(field.type, "__origin__", None) is list}
