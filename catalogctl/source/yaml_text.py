"""Writes YAML that reads back as the same value."""

import re
from typing import Any

import yaml

from catalogctl.model.limits import MAX_FILE_BYTES

_PLAIN_TEXT = re.compile(r"[A-Za-z][A-Za-z0-9 _./:@,'()-]*")


class _PortableDumper(yaml.SafeDumper):
    """Leaves a string unquoted only if YAML 1.2 reads it as text too. PyYAML alone goes by YAML 1.1."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = None
        if not _PLAIN_TEXT.fullmatch(text):
            style = "|" if _fits_a_block(text) else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=style)

    def ignore_aliases(self, data: Any) -> bool:
        return True


def _fits_a_block(text: str) -> bool:
    """Returns whether a literal block, which is easier to edit than escapes, holds the text exactly."""
    return "\n" in text.strip() and text.replace("\n", "").isprintable() and not text.endswith("\n\n")


_PortableDumper.add_representer(str, _PortableDumper.represent_text)


def yaml_text(value: Any) -> str:
    return yaml.dump(value, Dumper=_PortableDumper, sort_keys=False, allow_unicode=True, width=MAX_FILE_BYTES)
