import os
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated, get_args

import typer

from catalogctl.cli.options import CatalogSession, DryRun
from catalogctl.cli.print_result import Report
from catalogctl.cli.terminal import OK, UNCHANGED, Terminal
from catalogctl.model.counts_and_lists import counted, some_of
from catalogctl.model.definitions import SideEffect
from catalogctl.model.errors import NotFound, UsageError
from catalogctl.model.limits import MAX_FILE_BYTES
from catalogctl.model.parse_yaml_json import shown
from catalogctl.model.schema_validation import suggestion
from catalogctl.session.json_documents import JsonDocument
from catalogctl.source.catalog import Catalog
from catalogctl.source.editor_schema_copies import SCHEMAS_FOLDER, schemas_to_write
from catalogctl.source.file_tree import DirectoryTree
from catalogctl.source.importers.catalog_changes import CatalogChanges
from catalogctl.source.importers.last_import import read_record
from catalogctl.source.importers.notes import NoteAction
from catalogctl.source.importers.plan import ImportOptions, Input, plan_import
from catalogctl.source.importers.write_files import write_files
from catalogctl.util.files import disk_errors

_HEADINGS: dict[NoteAction, str] = {"changed": "Changed", "left-out": "Left out", "review": "To review"}


class ToolDocument(JsonDocument):
    name: str
    original_name: str
    path: str
    side_effect: str | None


class NoteDocument(JsonDocument):
    action: NoteAction
    # This is the file that is written, or the input where the note is about all of it.
    path: str
    subject: str | None
    message: str


class ImportOutput(JsonDocument):
    files: list[str]
    # These are those of `files` that were there already, and needed no change.
    unchanged: list[str]
    # These copies of JSON Schemas, which editors use, were missing or out of date.
    schemas: list[str]
    tools: list[ToolDocument]
    notes: list[NoteDocument]
    dry_run: bool


def import_command(
    session: CatalogSession,
    paths: Annotated[list[Path], typer.Argument(metavar="FILE...", help="What to import; - is standard input.")],
    id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="The id to write; else the file's or prompt's name.")
    ] = None,
    side_effect: Annotated[
        str | None, typer.Option(metavar="CLASS", help="read, write, money or admin, for every tool.")
    ] = None,
    egress: Annotated[str, typer.Option(metavar="CLASS", help="Where every tool's sandbox may connect.")] = "none",
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="Only these: a name, 'GET /pets*' or tag:NAME. May be repeated."),
    ] = None,
    skip: Annotated[list[str] | None, typer.Option(metavar="PATTERN", help="Not these. May be repeated.")] = None,
    label: Annotated[
        str | None, typer.Option(metavar="NAME", help="The version of each prompt; else production, else the newest.")
    ] = None,
    bundle: Annotated[bool, typer.Option("--bundle", help="Also write a bundle for each prompt.")] = False,
    default_model: Annotated[
        str | None, typer.Option(metavar="ID", help="For bundles whose prompt names no model; else default.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Take the input's value where a person has changed it too.")
    ] = False,
    dry_run: DryRun = False,
) -> Report[ImportOutput]:
    """It reads OpenAI, Anthropic, MCP, Gemini and Bedrock tools, OpenAPI 3, a model's generation_config.json, and
    Langfuse, MLflow and LangChain prompts. Without --side-effect, lint refuses the tools until you have classed each
    one. Importing again updates what the input has changed, and keeps your own edits and comments.

    Example:
      catalogctl import openapi.yaml --id billing --only 'GET /invoices*' --side-effect read
      catalogctl import langfuse-prompts.json --bundle
    """
    catalog = session.require_catalog()
    if side_effect is not None and side_effect not in get_args(SideEffect):
        raise UsageError(f"{shown(side_effect)} is not a side effect", hint="Use read, write, money or admin.")
    if default_model and not bundle:
        raise UsageError("--default-model is for bundles", hint="Add --bundle.")
    model = _default_model(catalog, default_model) if bundle else None
    inputs = [_input(path, session.path(path)) for path in dict.fromkeys(paths)]
    session.show_progress("Importing")
    model_file = catalog.loader.by_id("model", model) if model else None
    options = ImportOptions(
        id=id,
        side_effect=side_effect,
        egress=egress,
        only=only or (),
        skip=skip or (),
        label=label,
        bundle=bundle,
        default_model=model,
        default_provider=str(model_file.document.get("provider")) if model_file else None,
        last_imports=read_record(catalog.root),
    )
    plan = plan_import(inputs, options)
    changes = CatalogChanges(catalog, plan, force=force)
    schemas = schemas_to_write(catalog.root, plan.schemas)
    if not dry_run:
        write_files(catalog, schemas | changes.written, changes.removed)
    output = ImportOutput(
        files=list(changes.paths.values()),
        unchanged=[path for path in changes.paths.values() if path not in changes.written],
        schemas=list(schemas),
        tools=[ToolDocument(*tool) for tool in changes.tools],
        notes=[
            NoteDocument(note.action, changes.paths.get(path, path), note.subject or None, note.message)
            for path, note in (*plan.notes, *changes.notes)
        ],
        dry_run=dry_run,
    )
    return Report(output, lambda out: _show(out, output))


def _input(path: Path, found: Path) -> Input:
    if str(path) == "-":
        return Input("<stdin>", sys.stdin.buffer.read(MAX_FILE_BYTES + 1), None)
    if not found.exists():
        raise NotFound("there is no such file", place=str(path), hint="Check the path.")
    if found.is_dir():
        raise UsageError("this is a folder", place=str(path), hint=f"Name its files, as in {path / '*.json'}.")
    with disk_errors(path), found.open("rb") as stream:
        data = stream.read(MAX_FILE_BYTES + 1)
    # Every model's file has this name, so its folder says which it is.
    name = Path(os.path.normpath(found.absolute())).parent.name if path.stem == "generation_config" else path.stem
    return Input(str(path), data, name, DirectoryTree(found.parent) if found.is_file() else None)


def _default_model(catalog: Catalog, named: str | None) -> str | None:
    models = list(catalog.loader.ids("model"))
    if named and named not in models:
        raise NotFound(
            f"the catalog has no model {shown(named)}", hint=suggestion(named, models) or "Name a file in models/."
        )
    return named or ("default" if "default" in models else None)


def _show(out: Terminal, output: ImportOutput) -> None:
    counts, unchanged = Counter(tool.path for tool in output.tools), set(output.unchanged)
    for path in output.files:
        tools = f" ({counted(counts[path], 'tool')})" if path in counts else ""
        if path in unchanged:
            out.line(UNCHANGED, " Unchanged ", (path, "bold"), tools)
        else:
            out.line(OK, " Would write " if output.dry_run else " Wrote ", (path, "bold"), tools)
    if output.schemas:
        remark = f" ({counted(len(output.schemas), 'schema')} for your editor)"
        out.line(OK, " Would write " if output.dry_run else " Wrote ", (f"{SCHEMAS_FOLDER}/", "bold"), remark)
    for action, heading in _HEADINGS.items():
        subjects: dict[str, list[str]] = {}
        for note in output.notes:
            if note.action == action:
                subjects.setdefault(note.message, []).append(note.subject or note.path)
        if subjects:
            out.line((f"{heading}:", "yellow" if action == "review" else "bold"))
        for message, names in subjects.items():
            out.line("  ", (f"{some_of(list(dict.fromkeys(names)), 4)}: ", "dim"), message)
    if output.dry_run:
        return
    if any(tool.side_effect is None for tool in output.tools):
        out.line("Give each tool a side_effect (read, write, money or admin), then: ", ("catalogctl lint", "cyan"))
    else:
        out.line("Next: ", ("catalogctl lint", "cyan"))
