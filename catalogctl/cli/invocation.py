"""What one run of a command collects on its way."""

from collections.abc import Sequence
from contextlib import ExitStack
from itertools import takewhile

from catalogctl.cli.index import GROUPS, SUMMARIES


class Invocation:
    def __init__(self, arguments: Sequence[str]) -> None:
        # Read from the raw arguments, so that even wrong usage is reported as JSON.
        self.as_json = "--json" in takewhile(lambda argument: argument != "--", arguments)
        self.command = next(
            (name for name in SUMMARIES if list(arguments[: name.count(" ") + 1]) == name.split()), None
        )
        self._first = arguments[0] if arguments else None
        self.warnings: list[str] = []
        # Closed before anything is printed.
        self.cleanup = ExitStack()

    @property
    def help_hint(self) -> str:
        if self.command:
            return f"See `catalogctl {self.command} --help`."
        if self._first in GROUPS:
            return f"See `catalogctl {self._first} --help`."
        return "Options follow the command. See `catalogctl --help`."

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)
