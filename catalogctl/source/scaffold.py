"""Writes the files and keys of a new catalog, for `catalogctl init`."""

import os
from pathlib import Path

from catalogctl.model.errors import Conflict, UsageError
from catalogctl.model.value import Value
from catalogctl.request.providers import provider_named
from catalogctl.signing.keys import KeyFiles, ignore_in_git, key_files, write_key_pair
from catalogctl.source.catalog import SETTINGS_FILE, Catalog
from catalogctl.source.editor_schema_copies import schemas_to_write, with_pointer
from catalogctl.source.scaffold_reviews import review_files
from catalogctl.source.yaml_text import yaml_text
from catalogctl.util.files import disk_errors, write_atomically

# This is also the name in scaffold_files/bundle.yaml.
PRODUCT = "assistant"
DEFAULT_MODEL = "openai/gpt-4.1-mini-2025-04-14"

_POLICY_FILE = "trust.yaml"
_SCHEMAS = {
    "models/default.yaml": "model",
    "serving/default.yaml": "serving",
    f"bundles/{PRODUCT}.yaml": "bundle",
    _POLICY_FILE: "trust",
    SETTINGS_FILE: "catalog",
}
# These are the signers and the admins' threshold in scaffold_files/trust-team.yaml.
TEAM_ADMINS = ("admin-1", "admin-2", "admin-3")
TEAM_THRESHOLD = 2
_TEAM_KEYS = ("ci", "release", "evals", "eval-lead", "security-lead", "pager", *TEAM_ADMINS)


class Scaffold(Value):
    root: Path
    # These are written in order. catalog.yaml is last, so a folder is a catalog only once all else is there.
    files: dict[Path, str]
    keys: list[KeyFiles]

    @property
    def paths(self) -> list[Path]:
        return sorted([*self.files, *(path for pair in self.keys for path in (pair.private, pair.public))])


def plan_scaffold(
    root: Path, model: str = DEFAULT_MODEL, *, team: bool = False, reviews_in: str | None = None
) -> Scaffold:
    """Returns what to write. It leaves out the files that exist, so a second run finishes what a killed one began.

    `reviews_in` is the repository whose pull requests take the place of keys.
    """
    is_catalog = os.path.lexists(root / SETTINGS_FILE)
    if is_catalog and (os.path.lexists(root / _POLICY_FILE) or Catalog(root).settings.trust != _POLICY_FILE):
        raise Conflict("this is a catalog already", place=str(root / SETTINGS_FILE), hint="Try `catalogctl lint`.")
    if os.path.lexists(root) and not root.is_dir():
        raise Conflict("this is not a folder", place=str(root), hint="Name a folder, or one that is not there yet.")
    provider, _, name = model.partition("/")
    if not (provider and name and model.isprintable()):
        raise UsageError(f"{model!r} is not PROVIDER/NAME", hint=f"Write it like {DEFAULT_MODEL}.")
    provider_named(provider)
    for_reviews = review_files(provider, reviews_in) if reviews_in is not None else {}
    policy = for_reviews.pop(_POLICY_FILE, None) or _text_of("trust-team.yaml" if team else "trust.yaml")
    settings = for_reviews.pop(SETTINGS_FILE, None) or _text_of("settings.yaml")
    files = {
        **for_reviews,
        f"prompts/{PRODUCT}.md": _text_of("prompt.md"),
        "models/default.yaml": yaml_text({"provider": provider, "name": name}),
        "serving/default.yaml": _text_of("serving.yaml"),
        f"bundles/{PRODUCT}.yaml": _text_of("bundle.yaml"),
        _POLICY_FILE: policy.replace("DOMAIN", f"catalog-{os.urandom(6).hex()}"),
        SETTINGS_FILE: settings,
    }
    if is_catalog:
        files = {**for_reviews, _POLICY_FILE: files[_POLICY_FILE]}
    # No file points at the toolset's schema yet, but a toolset is what most people add next.
    new = {root / path: text for path, text in schemas_to_write(root, [*_SCHEMAS.values(), "toolset"]).items()}
    for path, text in files.items():
        if not os.path.lexists(root / path):
            new[root / path] = with_pointer(path, text, _SCHEMAS[path]) if path in _SCHEMAS else text
    if for_reviews:
        return Scaffold(root, new, [])
    names = [name for name in (_TEAM_KEYS if team else ["catalog"]) if not (root / "keys" / f"{name}.pub").exists()]
    return Scaffold(root, new, [key_files(root / "keys", name) for name in names])


def _text_of(name: str) -> str:
    return (Path(__file__).parent / "scaffold_files" / name).read_text(encoding="utf-8")


def write_scaffold(scaffold: Scaffold, password: str) -> None:
    with disk_errors(scaffold.root):
        ignore_in_git(scaffold.root, [".catalog/", "*.key"])
        for pair in scaffold.keys:
            write_key_pair(pair, password)
        for path, text in scaffold.files.items():
            write_atomically(path, text.encode())
