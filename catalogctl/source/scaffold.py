"""Writes the files and keys of a new catalog, for `catalogctl init`."""

import os
from pathlib import Path

from catalogctl.model.errors import Conflict, UsageError
from catalogctl.model.value import Value
from catalogctl.request.providers import provider_named
from catalogctl.signing.keys import KeyFiles, ignore_in_git, key_files, write_key_pair
from catalogctl.source.editor_schema_copies import schemas_to_write, with_pointer
from catalogctl.source.settings import SETTINGS_FILE, load_settings
from catalogctl.source.yaml_text import yaml_text
from catalogctl.util.files import disk_errors, write_atomically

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

_SETTINGS = """\
# A directory, or HOST/PREFIX of any OCI registry.
registry: .catalog/registry
# cells: [us-east, eu-west]
"""

_BUNDLE = f"""\
# What is released together. Add `toolset:`, naming a file in tools/, when you need tools.
apiVersion: catalog.corp/v1
kind: CatalogBundle
metadata: {{name: {PRODUCT}}}
spec:
  prompt: {PRODUCT}
  model: default
  servingConfig: default
"""

_SERVING = """\
apiVersion: catalog.corp/v1
kind: ServingConfig
spec:
  sampling: {maxTokens: 1024}
"""

_PROMPT = "You are a helpful assistant. Answer briefly, and say so when you do not know.\n"

_POLICY_HEAD = """\
# Whom readers trust, and what each label asks of a bundle. Readers take this file from you, never from the registry.
apiVersion: catalog.corp/v1
kind: TrustPolicy
domain: {domain}
"""

_SOLO_POLICY = """\
signers:
  catalog: {key: keys/catalog.pub}
roles:
  publisher: [catalog]
  releaser: [catalog]
  evaluator: [catalog]
  on-call: [catalog]
  # Who reviews tools that can write or reach out; never their author. Add one with `catalogctl keygen NAME`.
  security: []
labels:
  staging: {}
  canary:
    toolReview: security
  production:
    toolReview: security
"""

_TEAM_KEYS = ("ci", "release", "evals", "eval-lead", "security-lead", "pager")

_TEAM_POLICY = (
    "# Hand each private key in keys/ to its holder, and delete it here: no gate holds against whoever has them all.\n"
    "signers:\n"
    + "".join(f"  {name}: {{key: keys/{name}.pub}}\n" for name in _TEAM_KEYS)
    + """\
roles:
  publisher: [ci]
  releaser: [release]
  evaluator: [evals]
  eval-platform: [eval-lead]
  security: [security-lead]
  on-call: [pager]
labels:
  staging: {}
  canary:
    eval: true
    toolReview: security
  production:
    eval: {minScore: 0.9}
    toolReview: security
    approvals: {eval-platform: 1, security: 1}
"""
)

_POLICY_TAIL = """\
# Where a tool's sandbox may connect, besides `none`. For example: {payments: {sideEffects: [money]}}
egress: {}
"""


class Scaffold(Value):
    root: Path
    # These are written in order. catalog.yaml is last, so a folder is a catalog only once all else is there.
    files: dict[Path, str]
    keys: list[KeyFiles]

    @property
    def paths(self) -> list[Path]:
        return sorted([*self.files, *(path for pair in self.keys for path in (pair.private, pair.public))])


def plan_scaffold(root: Path, model: str = DEFAULT_MODEL, *, team: bool = False) -> Scaffold:
    """Returns what to write. It leaves out the files that exist, so a second run finishes what a killed one began."""
    is_catalog = os.path.lexists(root / SETTINGS_FILE)
    if is_catalog and (os.path.lexists(root / _POLICY_FILE) or load_settings(root).trust != _POLICY_FILE):
        raise Conflict("this is a catalog already", place=str(root / SETTINGS_FILE), hint="Try `catalogctl lint`.")
    if os.path.lexists(root) and not root.is_dir():
        raise Conflict("this is not a folder", place=str(root), hint="Name a folder, or one that is not there yet.")
    provider, _, name = model.partition("/")
    if not (provider and name and model.isprintable()):
        raise UsageError(f"{model!r} is not PROVIDER/NAME", hint=f"Write it like {DEFAULT_MODEL}.")
    provider_named(provider)
    files = {
        f"prompts/{PRODUCT}.md": _PROMPT,
        "models/default.yaml": yaml_text({"provider": provider, "name": name}),
        "serving/default.yaml": _SERVING,
        f"bundles/{PRODUCT}.yaml": _BUNDLE,
        _POLICY_FILE: _POLICY_HEAD.format(domain=f"catalog-{os.urandom(6).hex()}")
        + (_TEAM_POLICY if team else _SOLO_POLICY)
        + _POLICY_TAIL,
        SETTINGS_FILE: _SETTINGS,
    }
    if is_catalog:
        files = {_POLICY_FILE: files[_POLICY_FILE]}
    new = {root / path: text for path, text in schemas_to_write(root, _SCHEMAS.values()).items()}
    for path, text in files.items():
        if not os.path.lexists(root / path):
            new[root / path] = with_pointer(path, text, _SCHEMAS[path]) if path in _SCHEMAS else text
    names = [name for name in (_TEAM_KEYS if team else ["catalog"]) if not (root / "keys" / f"{name}.pub").exists()]
    return Scaffold(root, new, [key_files(root / "keys", name) for name in names])


def write_scaffold(scaffold: Scaffold, password: str) -> None:
    with disk_errors(scaffold.root):
        ignore_in_git(scaffold.root, [".catalog/", "*.key"])
        for pair in scaffold.keys:
            write_key_pair(pair, password)
        for path, text in scaffold.files.items():
            write_atomically(path, text.encode())
