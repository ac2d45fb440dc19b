"""Writes the files that are made from the code: some of the schemas, the command reference, and part of the chart."""

import json
import os
from pathlib import Path
from typing import Any

import msgspec
import typer

from catalogctl.cli.app import app, output_types
from catalogctl.cli.command_list import SECTIONS, SUMMARIES
from catalogctl.cli.print_result import OutputHeader
from catalogctl.notify.events import WatchEvent
from catalogctl.publish.evals.scores_results import ScoredCase, ScoresFile
from catalogctl.server.api.routes import openapi_text
from scripts.helm_chart import chart_files

ROOT = Path(__file__).parent.parent
_OUTPUT_SCHEMAS = ROOT / "schemas" / "output"

# A class's name is unique in the package, but a name in `$defs` need only be unique in its file. Code generators name
# their types after it, so it stays as it was published.
_PUBLISHED_NAMES = {
    "CopiedLabelDocument": "LabelDocument",
    "DriftCellDocument": "CellDocument",
    "ListedBundleDocument": "BundleDocument",
    "ListedLabelDocument": "LabelDocument",
    "PushedBundleDocument": "BundleDocument",
    "RecordChangeDocument": "ChangeDocument",
    "RolloutCellDocument": "CellDocument",
}

_REFERENCE_HEAD = """\
# Commands

Made from the code by `make generate`. Options follow the command.

| Exit code | Meaning |
| --- | --- |
| 0 | done |
| 1 | refused: a bad file, findings, a failed verification, a closed gate, drift |
| 2 | wrong usage |
| 3 | not found |
| 4 | a conflict or a hold |
| 5 | the registry, signer or cluster is unreachable, or denied the request |
| 6 | `rollback`, `abort` or `revoke` with `--wait` wrote the undo, and not every worker confirmed it |

With `--json`, a command prints one document on stdout, on failure too. Each has `ok`, `warnings`, and `error` with its
`code`, `message`, `place` and `hint`; `schemas/output/` has the JSON Schema of each. `catalogctl --install-completion`
sets up shell completion. `watch` without a webhook prints [one event a line](../guides/notifications.md) instead.

| Variable | Meaning |
| --- | --- |
| `CATALOG_REGISTRY`, `CATALOG_TRUST`, `CATALOG_KEY` | Defaults for `--registry`, `--trust` and a signing `--key` |
| `COSIGN_PASSWORD` | The password of a key file. On a terminal, it is asked for if it is needed and not set |
| `CATALOG_STATE_DIR` | Where labels are remembered; else `catalogctl` in `$XDG_STATE_HOME` or `~/.local/state` |
| `CATALOG_STATE_SHARED` | `1` if other pods write that folder. A worker then never starts on an undone bundle |
| `CATALOG_TIMEOUT` | Seconds that a registry may stay silent; see [registries](registries.md) |
| `CATALOG_SETTLE` | `settle` of catalog.yaml, for a machine without the catalog |
"""


def output_schema(command: str) -> dict[str, Any]:
    """Returns the JSON Schema of a command's output. On failure, the command's own keys may be missing."""
    shapes = [OutputHeader, *output_types(command)]
    references, definitions = msgspec.json.schema_components(shapes, ref_template="#/$defs/{name}")
    names = [reference["$ref"].rpartition("/")[2] for reference in references]
    header, *forms = (definitions.pop(name) for name in names)
    required = [{"required": form["required"]} for form in forms]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"catalogctl {command} --json",
        "type": "object",
        "properties": header["properties"]
        | {key: value for form in forms for key, value in form["properties"].items()},
        "required": header["required"],
        "if": {"properties": {"ok": {"const": True}}},
        "then": {"anyOf": required} if len(forms) > 1 else required[0],
        "$defs": definitions,
    }


def command_reference() -> str:
    group = typer.main.get_command(app)
    root = typer.Context(group, info_name="catalogctl", terminal_width=110, help_option_names=["-h", "--help"])
    parts = [_REFERENCE_HEAD]
    for section, names in SECTIONS.items():
        parts.append(f"## {section}\n")
        for name in (name for name in SUMMARIES if name.split()[0] in names):
            command, context = group, root
            for word in name.split():
                command = command.get_command(context, word)
                context = typer.Context(command, parent=context, info_name=word)
            text = command.get_help(context)
            parts.append(f"### {name}\n\n```text\n{text}\n```\n")
    return "\n".join(parts)


def output_schema_text(command: str) -> str:
    text = json.dumps(output_schema(command), indent=2) + "\n"
    for name, published in _PUBLISHED_NAMES.items():
        text = text.replace(name, published)
    return text


def scores_schema_text() -> str:
    _, definitions = msgspec.json.schema_components([ScoresFile])
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema"} | definitions[ScoresFile.__name__]
    schema["properties"]["cases"]["items"] = definitions[ScoredCase.__name__]
    return json.dumps(schema, indent=2) + "\n"


def event_schema_text() -> str:
    _, definitions = msgspec.json.schema_components([WatchEvent])
    schema = {"$schema": "https://json-schema.org/draft/2020-12/schema"} | definitions.pop(WatchEvent.__name__)
    return json.dumps(schema | {"$defs": definitions}, indent=2) + "\n"


def generated() -> dict[Path, str]:
    files = {_OUTPUT_SCHEMAS / f"{name.replace(' ', '-')}.schema.json": output_schema_text(name) for name in SUMMARIES}
    files |= chart_files()
    return files | {
        ROOT / "docs/reference/commands.md": command_reference(),
        ROOT / "schemas" / "event.schema.json": event_schema_text(),
        ROOT / "schemas" / "openapi.json": openapi_text(),
        ROOT / "schemas" / "scores.schema.json": scores_schema_text(),
    }


if __name__ == "__main__":
    for path, text in generated().items():
        if not path.exists() or path.read_text() != text:
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
            print(f"wrote {os.path.relpath(path)}")
