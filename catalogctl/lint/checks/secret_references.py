"""Finds references to secrets, such as `${env:KEY}`, in what is served. Nothing expands them, so they are mistakes."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterator
from typing import Any

import re2

from catalogctl.lint.finding import Finding, Severity, exception_hint, fingerprint_of
from catalogctl.lint.scanned_text import LineCounter, ScannedText
from catalogctl.lint.secrets.credential_names import is_credential_name
from catalogctl.model.member import Member
from catalogctl.model.parse_yaml_json import KeyPath, children, shown
from catalogctl.source.source_file import SourceFile

_NAME = r"[\w./#@+=-]{1,200}"
_ENVIRONMENT = "an environment variable"
# The ways of writing "fetch a secret", by the place that it is fetched from.
_LOOKUPS = {
    _ENVIRONMENT: rf"\$\{{ ?(?i:env):{_NAME}|\bos\.environ/\w{{1,200}}|\benv://\w{{1,200}}",
    "a secret store": (
        rf"\$\{{ ?(?i:secrets?|vault|ssm|keyvault|sm):{_NAME}|\bref\+[a-z]{{2,20}}://{_NAME}"
        rf"|\b(?:op|sm|secrets?|gcpsm|awssm)://[\w-]{{1,100}}/{_NAME}"
    ),
    "a Kubernetes secret": r"""\bsecret(?:Key)?Ref["']?:""",
    "a Vault path": rf"\b(?:hashi)?vault:(?://?)?[\w-]{{1,100}}/{_NAME}|\b(?:secrets?|kv)/data/{_NAME}",
    "a cloud secret manager": (
        rf"\barn:aws[\w-]{{0,20}}:secretsmanager:[\w-]{{1,30}}:\d{{12}}:secret:{_NAME}"
        rf"|\{{\{{resolve:(?:secretsmanager|ssm-secure):{_NAME}|\bprojects/[\w-]{{1,100}}/secrets/{_NAME}"
        rf"|\b[\w-]{{1,30}}\.vault\.azure\.net/secrets/{_NAME}|@Microsoft\.KeyVault\("
    ),
}
# The syntax of shells and workflows, which prompts often teach.
_VARIABLE = r"\$\{\{ ?secrets\.\w{1,200}|\$\{?[A-Za-z_]\w{0,200}"
_REFERENCE = "|".join((*(f"({pattern})" for pattern in _LOOKUPS.values()), _VARIABLE))
# This matches wherever `_REFERENCE` could, and is much quicker. Most runs thus never compile the other patterns.
_SELECTOR = re2.compile(
    rb"(?i)\$\{|\$\w*(?:key|token|secret|pass|credential)|os\.environ/|(?:env|op|sm|secrets?)://|ref\+|secret(?:key)?ref"
    rb"|vault[:(]|(?:secrets?|kv)/data/|secretsmanager:|ssm-secure:|/secrets/"
)
_WHOLE_VALUE = r"(?:Bearer |Basic )?\$[{ ]*+[\w.]++[ }]*+"
_CODE = r"(?ms)^[ \t>]*+(`{3,}+|~{3,}+).*?(?:^[ \t>]*+\1|\Z)|`[^`\n]++`|^(?: {4}|\t)[^\n]*+"
_KEYS = ("secretKeyRef", "secretRef")
_PROSE_KINDS = ("prompt", "skill")
_HINT = "Give the secret to the application or the tool's handler: all that is served reaches a model and its logs."


def check_secret_refs(source: SourceFile, texts: list[ScannedText]) -> Iterator[Finding]:
    if source.kind == "prompt":
        yield from _variables(source)
    for text in texts:
        if text.binary or not any(map(_may_refer, (text.content, *(each.text for each in text.rewritten)))):
            continue
        if text.path != source.path:
            is_script = source.kind == "skill" and not text.path.lower().endswith((".md", ".txt"))
            yield from _in_prose(text.path, text.content, 1, all_code=is_script)
            continue
        for passage in source.passages:
            yield from _in_prose(source.path, passage.text, passage.line, all_code=False)
        yield from _in_values(source, (), source.document.value, {each.text.strip() for each in source.passages})


def _variables(source: SourceFile) -> Iterator[Finding]:
    """Reports the prompt's variables that are named like a credential."""
    # Each variable maps to the place of its declaration, if the format has one.
    places: dict[str, KeyPath] = {}
    for header in (("variables",), ("inputs",), ("input", "schema"), ("input", "schema", "properties")):
        for key, item in children(source.document.get(*header)):
            # Variables are the keys of a mapping, or a list of names, or a list of mappings with a name.
            name: Any = key
            if isinstance(key, int):
                name = item.get("name") if isinstance(item, dict) else item
            if isinstance(name, str):
                places[re.split("[?(]", name)[0]] = (*header, key)
    if isinstance(source.value, Member):
        # Reading `definition` instead would keep another copy of every prompt's text.
        declared = json.loads(source.value.content).get("variables", {})
        places = {name: places.get(name, ()) for name in declared}
    for name, at in places.items():
        if is_credential_name(name):
            message = f"the variable {shown(name)} is named like a credential"
            yield _finding(source.path, source.document.line(at), 0, "error", message, name)


def _in_prose(path: str, text: str, first_line: int, all_code: bool) -> Iterator[Finding]:
    """Checks running text. Code in it is an example, so there a lookup is only a warning, and a variable passes."""
    lines = LineCounter(text, first_line)
    edges = [0] if all_code else [edge for code in re.finditer(_CODE, text) for edge in code.span()]
    for start, written, store in _references(text):
        in_code = bisect_right(edges, start) % 2 == 1
        if in_code and store == _ENVIRONMENT and not is_credential_name(written):
            continue  # PowerShell's and editors' own syntax, as in ${env:ProgramFiles}.
        if store or (not in_code and written.startswith("${")):
            severity: Severity = "error" if store and not in_code else "warning"
            yield _finding(path, *lines.at(start), severity, _message(store), written)


def _in_values(source: SourceFile, at: KeyPath, value: Any, passages: set[str]) -> Iterator[Finding]:
    for key, item in children(value):
        where = (*at, key)
        if key in _KEYS and at[-1:] not in (("properties",), ("$defs",)) and _is_served(source, str(key)):
            message = _message("a Kubernetes secret")
            yield _finding(source.path, source.document.line(where), 0, "error", message, json.dumps(item))
        elif not isinstance(item, str):
            yield from _in_values(source, where, item, passages)
        elif item.strip() not in passages:
            for _, written, store in _references(item):
                if (store or written.startswith("${") or re.fullmatch(_WHOLE_VALUE, item)) and _is_served(source, item):
                    severity: Severity = "error" if store or key != "description" else "warning"
                    yield _finding(source.path, source.document.line(where), 0, severity, _message(store), written)


def _is_served(source: SourceFile, text: str) -> bool:
    """Returns whether `text` is published.

    The header of a prompt or skill may hold keys for other tools, which are not.
    """
    if source.kind not in _PROSE_KINDS:
        return True
    return isinstance(source.value, Member) and json.dumps(text, ensure_ascii=False).encode() in source.value.content


def _references(text: str) -> Iterator[tuple[int, str, str | None]]:
    """Yields each reference's offset, its text, and the store that it reads, which is None for a plain variable."""
    if not _may_refer(text):
        return
    for match in re.finditer(_REFERENCE, text):
        if match.lastindex:
            yield match.start(), match[0].rstrip("."), list(_LOOKUPS)[match.lastindex - 1]
        elif match[0].startswith("${{") or is_credential_name(match[0]):
            yield match.start(), match[0], None


def _message(store: str | None) -> str:
    return f"this refers to {store or 'a secret in a variable'}, and is served as it is written"


def _finding(path: str, line: int, column: int, severity: Severity, message: str, written: str) -> Finding:
    fingerprint = fingerprint_of("secret-ref", written)
    hint = f"{_HINT} If it is no secret, {exception_hint(fingerprint)}"
    return Finding("secret-ref", severity, path, line, message, hint, fingerprint=fingerprint, column=column)


def _may_refer(text: str) -> bool:
    return bool(_SELECTOR.search(text.encode("ascii", "replace")))
