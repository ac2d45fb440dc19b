"""Prints a command's result, as one JSON document or as text."""

import json
import os
import sys
from collections.abc import Callable
from typing import Any, Generic, TypeVar, get_origin

import msgspec

from catalogctl.cli.app import output_types
from catalogctl.cli.invocation import Invocation
from catalogctl.cli.terminal import Terminal
from catalogctl.model.errors import CatalogError
from catalogctl.model.value import Value
from catalogctl.session.json_documents import CommandFailure, JsonDocument

OUTPUT_VERSION = 1

OutputT = TypeVar("OutputT", bound=JsonDocument)


class OutputHeader(JsonDocument):
    """The keys that every command's document has."""

    output_version: int
    ok: bool
    warnings: list[str]
    error: CommandFailure | None


class Report(Value, Generic[OutputT]):
    """What a command returns: the document for --json, and a function that shows the same result as text."""

    document: OutputT
    show: Callable[[Terminal], None]
    # An error makes the command fail, after its result is printed.
    error: CatalogError | None = None
    # This replaces the error's message where that would repeat what `show` has just printed.
    short_error: str | None = None


def print_outcome(invocation: Invocation, report: Report[Any] | None, error: CatalogError | None) -> None:
    """Prints the result to stdout, and warnings and the error to stderr. With --json, the document has them too."""
    stderr = Terminal(sys.stderr)
    if invocation.as_json:
        header = OutputHeader(OUTPUT_VERSION, error is None, invocation.warnings, CommandFailure.of(error))
        fields = msgspec.to_builtins(report.document) if report else _empty_lists(invocation)
        # The JSON is escaped to ASCII, so that no text in it can act on a terminal.
        print(json.dumps(msgspec.to_builtins(header) | fields, indent=2), flush=True)
        if error:
            stderr.error(error)
        return
    if report:
        stdout = Terminal(sys.stdout)
        report.show(stdout)
        if _stdout_is_stderr():
            stderr.steps_shown = stdout.steps_shown
    sys.stdout.flush()
    for warning in invocation.warnings:
        stderr.line(("warning: ", "yellow"), warning)
    if error:
        stderr.error(error, report.short_error if report and _stdout_is_stderr() else None)


def _stdout_is_stderr() -> bool:
    try:
        return os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno())
    except OSError:
        return False


def _empty_lists(invocation: Invocation) -> dict[str, Any]:
    """Returns each list of a command's output as empty, so that a script's loop over a failure's results works."""
    if invocation.command is None:
        return {}
    fields = msgspec.structs.fields(invocation.output_type or output_types(invocation.command)[0])
    return {field.encode_name: [] for field in fields if get_origin(field.type) is list}
