"""Remembers what each import gave, so that the next one can tell a person's edits from changes in the input."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from catalogctl.model.errors import Conflict
from catalogctl.util.files import disk_errors

RECORD_FILE = ".imported.json"


def fingerprint(value: Any) -> Any:
    """Returns `value` with a short hash in place of everything but its mappings, so that no text is kept twice."""
    if isinstance(value, dict):
        return {key: fingerprint(item) for key, item in value.items()}
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:10]


def read_record(root: Path) -> dict[str, dict[str, Any]]:
    """Returns the fingerprint of what was last imported into each file, by `KIND/ID`."""
    path = root / RECORD_FILE
    if not os.path.lexists(path):
        return {}
    if path.is_symlink() or not path.is_file():
        raise Conflict("this is not a regular file", place=RECORD_FILE, hint="Nothing was written. Move it away.")
    with disk_errors(Path(RECORD_FILE)):
        data = path.read_bytes()
    try:
        record = json.loads(data)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict) or not all(isinstance(entry, dict) for entry in record.values()):
        raise Conflict(
            "this record of earlier imports is damaged",
            place=RECORD_FILE,
            hint="Nothing was written. Restore it from Git, or delete it.",
        )
    return record


def record_text(record: dict[str, dict[str, Any]]) -> str:
    """Returns the record with a line for each file, so that Git can merge the imports of two people."""
    lines = (f"{json.dumps(name)}: {json.dumps(record[name], separators=(',', ':'))}" for name in sorted(record))
    return "{\n" + ",\n".join(lines) + "\n}\n"
