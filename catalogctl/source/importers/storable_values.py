"""Makes free-form data from an input fit to be written into a catalog."""

from typing import Any

from catalogctl.lint.secrets.scan import find_secrets
from catalogctl.source.importers.notes import Notes, safe_list
from catalogctl.source.importers.parse_input import InexactNumber
from catalogctl.source.yaml_text import yaml_text


def storable(value: Any, notes: Notes) -> Any:
    """Returns a value without its secrets, and with numbers that JSON holds."""
    if isinstance(value, InexactNumber):
        notes.changed("a number that JSON cannot hold is rounded, or is now text")
        return value.text if value.nearest is None else value.nearest
    if isinstance(value, list):
        return [storable(item, notes) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {}
    for key, item in value.items():
        item = storable(item, notes)
        if find_secrets(yaml_text({key: None if isinstance(item, dict) else item})):
            notes.left_out(f"{safe_list([key])}, which looks like a secret")
        else:
            kept[key] = item
    return kept
