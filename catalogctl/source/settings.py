"""Reads catalog.yaml. Most commands do that, so this module imports little."""

import os
from collections.abc import Mapping
from pathlib import Path

from catalogctl.model.names import DEFAULT_CELL
from catalogctl.model.parse_yaml_json import Document, parse_document
from catalogctl.model.schema_validation import schema_problems
from catalogctl.model.value import Value, field
from catalogctl.source.file_tree import DirectoryTree

SETTINGS_FILE = "catalog.yaml"


class Wave(Value):
    """The cells that one step of a rollout reaches."""

    cells: tuple[str, ...]
    percent: float | None = None
    soak: str | None = None


class CatalogSettings(Value):
    """The content of catalog.yaml. Paths are as written, and a relative one starts at the catalog's root."""

    registry: str = ".catalog/registry"
    cells: tuple[str, ...] = (DEFAULT_CELL,)
    waves: tuple[Wave, ...] = ()
    settle: float = 0
    key: str = "keys/catalog.key"
    trust: str = "trust.yaml"
    legacy_signatures: bool = False
    # The reason for each fingerprint that lint lets pass.
    exceptions: Mapping[str, str] = field(default_factory=dict)


def load_settings(root: Path) -> CatalogSettings:
    if not os.path.lexists(root / SETTINGS_FILE):
        return CatalogSettings()
    document = parse_document(DirectoryTree(root).read(SETTINGS_FILE), SETTINGS_FILE)
    if document.value and (problems := schema_problems("catalog", document)):
        raise problems[0]
    return settings_of(document)


def settings_of(document: Document) -> CatalogSettings:
    """Returns the settings in a document that fits catalog.schema.json."""
    written = document.value or {}
    return CatalogSettings(
        **{key: written[key] for key in ("registry", "settle", "key", "trust") if key in written},
        legacy_signatures=written.get("legacySignatures", False),
        cells=tuple(written.get("cells") or (DEFAULT_CELL,)),
        waves=tuple(
            Wave(tuple(wave["cells"]), wave.get("percent"), wave.get("soak")) for wave in written.get("waves") or ()
        ),
        exceptions={each["fingerprint"]: each["reason"] for _, each in document.select("lint", "exceptions", "*")},
    )
