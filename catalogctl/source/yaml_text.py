"""YAML that reads back as the same value."""

import re
from typing import Any

import yaml

from catalogctl.model.limits import MAX_FILE_BYTES

_PLAIN_TEXT = re.compile(r"[A-Za-z][A-Za-z0-9 _./:@,'()-]*")


class _Dumper(yaml.SafeDumper):
    """PyYAML picks quotes by YAML 1.1, so it may leave bare only what is text in 1.2 as well."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = None if _PLAIN_TEXT.fullmatch(text) else "|" if _fits_a_block(text) else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=style)

    def ignore_aliases(self, data: Any) -> bool:
        return True


def _fits_a_block(text: str) -> bool:
    """Lines are easier to edit than escapes. Blank lines at the end of a file would be lost."""
    return "\n" in text.strip() and text.replace("\n", "").isprintable() and not text.endswith("\n\n")


_Dumper.add_representer(str, _Dumper.represent_text)


def yaml_text(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=MAX_FILE_BYTES)
