"""Has the `export` commands, and the output that they share."""

from pathlib import Path
from typing import Annotated

import typer

from catalogctl.cli.print_result import Report
from catalogctl.cli.terminal import OK
from catalogctl.session.json_documents import JsonDocument
from catalogctl.util.files import disk_errors, write_atomically

OutputFile = Annotated[
    Path | None, typer.Option("-o", "--output", metavar="FILE", help="Write it here, not to stdout.")
]


class ExportOutput(JsonDocument):
    content: str
    path: str | None


def exported(content: str, output: Path | None) -> Report[ExportOutput]:
    if output is None:
        return Report(ExportOutput(content, None), lambda out: out.verbatim(content))
    with disk_errors(output):
        write_atomically(output, content.encode())
    return Report(ExportOutput(content, str(output)), lambda out: out.line(OK, " Wrote ", (str(output), "bold")))
