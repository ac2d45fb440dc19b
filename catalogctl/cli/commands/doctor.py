"""The command that tries a registry before a team relies on it."""

from pathlib import Path
from typing import Annotated

import typer

from catalogctl.audit.doctor.diagnosis import Diagnosis, ProbeStatus
from catalogctl.audit.doctor.directory_checks import examine_directory
from catalogctl.audit.doctor.registry_checks import examine_registry
from catalogctl.cli.invocation import Invocation
from catalogctl.cli.options import Directory, Registry
from catalogctl.cli.print_result import Report
from catalogctl.cli.terminal import FAILED, OK, Span, Terminal
from catalogctl.model.counts_and_lists import counted, some_of
from catalogctl.model.errors import UsageError
from catalogctl.session.json_documents import JsonDocument
from catalogctl.session.settings import Locations
from catalogctl.store.location import parse_location

_MARKS: dict[ProbeStatus, Span] = {"ok": OK, "warning": ("!", "yellow"), "failed": FAILED, "skipped": ("-", "dim")}


class ProbeDocument(JsonDocument):
    name: str
    status: ProbeStatus
    detail: str
    # What to set or change, if anything.
    hint: str | None


class DoctorOutput(JsonDocument):
    registry: str
    scratch_repository: str
    checks: list[ProbeDocument]
    left_behind: list[str]
    retention: str


def doctor_command(
    invocation: Invocation,
    directory: Directory = None,
    registry: Registry = None,
    read_from: Annotated[
        str | None, typer.Option(metavar="PLACE", help="The cache or replica of that registry which workers read.")
    ] = None,
) -> Report[DoctorOutput]:
    """It needs no key or policy, and writes only to the scratch repository catalogctl_doctor. It exits 0 if releases
    will work, 5 if the registry cannot be reached or refuses a push, and 1 for any other blocker.

    Example:
      catalogctl doctor --registry registry.example/team
    """
    session = invocation.open_session(Locations(directory, registry))
    place = session.store.location
    location = parse_location(place)
    cache = parse_location(read_from) if read_from is not None else None
    if isinstance(cache, Path) or (cache and isinstance(location, Path)):
        raise UsageError("--read-from is for a registry and its cache, not a directory", hint="Write HOST/PREFIX.")
    session.show_progress(f"Trying {place}")
    if isinstance(location, Path):
        diagnosis = examine_directory(location)
    else:
        diagnosis = examine_registry(location, cache, session.lag.settle)
    checks = [ProbeDocument(each.name, each.status, each.detail, each.hint) for each in diagnosis.results]
    document = DoctorOutput(place, diagnosis.scratch, checks, diagnosis.left_behind, diagnosis.retention)
    return Report(document, lambda out: _show(out, place, diagnosis), diagnosis.error, "releases would not work here")


def _show(out: Terminal, place: str, diagnosis: Diagnosis) -> None:
    out.line((place, "bold"))
    rows: list[list[Span]] = []
    # After a failure, a dozen skipped checks would push its cause off the screen.
    skipped = [result.name for result in diagnosis.results if diagnosis.error and result.status == "skipped"]
    for result in diagnosis.results:
        if result.name in skipped:
            continue
        rows.append([_MARKS[result.status], result.name, result.detail])
        if result.hint:
            rows.append([" ", "", f"next: {result.hint}"])
    if skipped:
        rows.append([_MARKS["skipped"], "skipped", some_of(skipped)])
    out.table(rows)
    out.line()
    out.line(diagnosis.retention)
    out.line(f"Left behind: {'; '.join(diagnosis.left_behind) or 'nothing'}.")
    if not diagnosis.error:
        warnings = sum(result.status == "warning" for result in diagnosis.results)
        out.line(OK, " Releases will work here", f", with {counted(warnings, 'warning')}." if warnings else ".")
