"""Bringing the operators' versions into a checkout."""

import json
from collections.abc import Iterable
from pathlib import PurePosixPath

from catalogctl.fetch.owners import Owned
from catalogctl.model.document import parse_document
from catalogctl.model.errors import Conflict
from catalogctl.model.value import Value
from catalogctl.source.catalog import Catalog
from catalogctl.source.export import member_files
from catalogctl.util.files import disk_errors, write_atomically


class Update(Value):
    definition: str
    written: dict[str, bytes]
    removed: list[str]


def plan_updates(catalog: Catalog, owned: Iterable[Owned], *, force: bool = False) -> list[Update]:
    """For each definition whose file is behind. One that has changes of its own is not overwritten unasked."""
    updates: dict[str, Update] = {}
    versions: dict[str, bytes] = {}
    for item in owned:
        name, newest = f"{item.kind}/{item.id}", item.versions[-1]
        if versions.setdefault(name, newest.version) != newest.version:
            raise Conflict(f"two products have different versions of {name}", hint="Pull one product at a time.")
        source = catalog.loader.by_id(item.kind, item.id)
        if source and source.value and source.member().version == newest.version:
            continue
        if source and not force and not (source.value and item.has_had(source.member())):
            hint = "Nothing was written. Set those changes aside, or overwrite them with --force."
            raise Conflict("the file has changes that the operators' version lacks", place=source.path, hint=hint)
        files = member_files(newest)
        if source and item.kind not in ("prompt", "skill"):
            files = {source.path: _in_format_of(source.path, *files.popitem())}
        old = [source.path, *(source.included if item.kind == "skill" else ())] if source else []
        updates[name] = Update(name, files, sorted(set(old) - set(files)))
    return list(updates.values())


def apply_updates(catalog: Catalog, updates: Iterable[Update]) -> None:
    with disk_errors(catalog.root):
        for update in updates:
            for path, data in update.written.items():
                write_atomically(catalog.root / path, data)
            for path in update.removed:
                old = catalog.root / path
                # Where names ignore case, skill.md is the SKILL.md that was just written.
                if not (old.exists() and any(old.samefile(catalog.root / new) for new in update.written)):
                    old.unlink(missing_ok=True)


def _in_format_of(path: str, exported: str, data: bytes) -> bytes:
    """JSON is YAML too, so only a JSON file needs its own."""
    if PurePosixPath(path).suffix.lower() != ".json" or exported.endswith(".json"):
        return data
    return (json.dumps(parse_document(data, exported).value, indent=2, ensure_ascii=False) + "\n").encode()
