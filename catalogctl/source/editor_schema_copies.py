"""Points YAML files at copies of their JSON Schemas in the catalog, so that an editor checks them offline."""

import os
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path

from catalogctl.model.errors import Conflict
from catalogctl.model.limits import MAX_FILE_BYTES
from catalogctl.util.files import disk_errors

SCHEMAS_FOLDER = ".schemas"
_SUFFIX = ".schema.json"


def with_pointer(path: str, text: str, schema: str) -> str:
    """Returns YAML text below the comment that tells yaml-language-server its schema, if the size limit allows."""
    to_root = "../" * path.count("/") or "./"
    target = f"{to_root}{SCHEMAS_FOLDER}/{schema}{_SUFFIX}"
    pointed = f"# yaml-language-server: $schema={target}\n{text}"
    return pointed if len(pointed.encode()) <= MAX_FILE_BYTES else text


def schemas_to_write(root: Path, needed: Iterable[str]) -> dict[str, str]:
    """Returns, by path, the text of each needed schema that is missing and of each copy that is out of date."""
    folder, names = root / SCHEMAS_FOLDER, {name + _SUFFIX for name in needed}
    if folder.is_symlink() or (os.path.lexists(folder) and not folder.is_dir()):
        if not names:
            return {}
        raise Conflict("this is not a plain folder", place=SCHEMAS_FOLDER, hint="Nothing was written. Move it away.")
    wanted = {}
    for shipped in sorted((files("catalogctl") / "schemas").iterdir(), key=lambda each: each.name):
        copy, path = folder / shipped.name, f"{SCHEMAS_FOLDER}/{shipped.name}"
        with disk_errors(Path(path)):
            present = shipped.name.endswith(_SUFFIX) and os.path.lexists(copy)
            if present and (copy.is_symlink() or not copy.is_file()):
                raise Conflict("this is not a regular file", place=path, hint="Nothing was written. Move it away.")
            if present or shipped.name in names:
                text = shipped.read_text(encoding="utf-8")
                # Git may have checked the same file out with CRLF.
                if not present or copy.read_bytes().replace(b"\r\n", b"\n") != text.encode():
                    wanted[path] = text
    return wanted
