"""Finds credentials of a known format: private keys, and what the prefixes, markers and detectors of rules.yaml fit."""

import base64
import re
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import msgspec
import yaml

from catalogctl.lint.secrets import compiled
from catalogctl.lint.secrets.credential_names import Certainty, credential_name_around
from catalogctl.lint.secrets.placeholders import is_example_password, is_placeholder, is_tutorial_token, looks_random
from catalogctl.lint.secrets.secret import SecretSpan

_LONGEST_TOKEN = 16384
# A credential may start this far before its marker, and end this far after it.
_BEFORE_MARKER, _AFTER_MARKER = 100, 600
_WORD_START = re.compile(r"(?:(?<![A-Za-z0-9])|(?<=%[0-9A-F]{2}))(?=([A-Za-z0-9][\w./]))", re.ASCII)
_BASE64_BEFORE = re.compile(r"[A-Za-z0-9+/]{20}[+/]")

_LONGEST_KEY = 65536
# The last choice is "-----BEGIN " in base64, as a kubeconfig or a Kubernetes Secret holds it.
PRIVATE_KEY_SELECTOR = (
    r"BEGIN [A-Z0-9 ]{0,30}(?:PRIVATE|SECRET) KEY(?: BLOCK)? ?-+|Private-Lines: \d+|LS0tLS1CRUdJTi[A-Za-z0-9+/]+=*"
)

# What files put between the lines of a key: indents, quotes, commas, comment signs and doubled escapes.
_BREAK = r"""(?:[\s"'`,>#]|\\+[nr]|\\(?!/)|\+(?=\s))"""
_HEADERS = rf"(?:{_BREAK}{{0,200}}+(?:Proc-Type|DEK-Info|Version|Comment|Charset): [^\n]{{0,200}}+){{0,6}}+"
_CHARACTER = r"(?:[A-Za-z0-9+/=]|\\/)"
_KEY_BODY = (
    rf"{_HEADERS}{_BREAK}{{0,200}}+"
    rf"({_CHARACTER}{{32,}}+(?:{_BREAK}{{1,200}}+{_CHARACTER}{{32,}}+)*+"
    # Short lines count only where the key's end follows them.
    rf"(?:(?:{_BREAK}{{1,200}}+{_CHARACTER}++){{1,2}}?(?={_BREAK}{{0,200}}+(?:----|Private-MAC)))?)"
)

# Some patterns of detect-secrets backtrack, so it is never shown more than this.
_LONGEST_DETECTOR_INPUT = 1024
_SHORTEST_DETECTED_VALUE = 12
_DELIMITERS = "\"'@=: \t\r\n\f"


class PrefixRule(msgspec.Struct):
    kind: str
    prefixes: str
    body: str


class MarkerRule(msgspec.Struct):
    kind: str
    marker: str
    pattern: str
    check: str = "random"


class DetectorRule(msgspec.Struct):
    kind: str
    detector: str
    keyword: str
    selector: str


class SecretRules(msgspec.Struct):
    prefixed: list[PrefixRule]
    marked: list[MarkerRule]
    detect_secrets: list[DetectorRule]


@cache
def load_rules() -> SecretRules:
    """Reads rules.yaml, whose comments explain each field."""
    rules = yaml.load(Path(__file__).with_name("rules.yaml").read_bytes(), yaml.CBaseLoader)
    return msgspec.convert(rules, SecretRules)


def prefix_selector() -> str:
    """Returns an RE2 pattern for the words that start with any known prefix."""
    # Sorting lets RE2 share the beginnings of the alternatives.
    prefixes = sorted({re.escape(prefix) for rule in load_rules().prefixed for prefix in rule.prefixes.split()})
    return rf"(?:^|[^A-Za-z0-9]|%[0-9A-F]{{2}})(?:{'|'.join(prefixes)})[\w+/=.$%-]{{12,}}"


def find_prefixed(text: str, start: int, end: int) -> Iterator[SecretSpan]:
    checked_to = start
    for word in _WORD_START.finditer(text, start, end):
        position = word.start()
        if position < checked_to:
            continue
        for prefix, rule in _rules_by_first_two_characters().get(word[1], ()):
            if not text.startswith(prefix, position):
                continue
            pattern = _ascii_pattern(f"(?:{rule.body})(?![A-Za-z0-9])")
            body = pattern.match(text, position + len(prefix), position + _LONGEST_TOKEN)
            if body and _is_real_token(text, position, body):
                checked_to = body.end()
                yield SecretSpan(position, body.end(), rule.kind)
                break
            if body:
                # Skipping all but the end of a rejected body keeps the scan of `sk-sk-sk-…` linear.
                checked_to = max(checked_to, body.end() - 256)


@cache
def _rules_by_first_two_characters() -> dict[str, list[tuple[str, PrefixRule]]]:
    """Returns each prefix with its rule, the longest prefix first."""
    pairs = [(prefix, rule) for rule in load_rules().prefixed for prefix in rule.prefixes.split()]
    index: dict[str, list[tuple[str, PrefixRule]]] = {}
    for prefix, rule in sorted(pairs, key=lambda pair: -len(pair[0])):
        index.setdefault(prefix[:2], []).append((prefix, rule))
    return index


def _is_real_token(text: str, start: int, body: re.Match[str]) -> bool:
    if is_tutorial_token(text[start : body.end()]) or _is_inside_base64(text, start, body.start()):
        return False
    # A prefix leaves little doubt, so the test is lenient, most of all for a short body, which may resemble a word.
    return looks_random(body[0], tolerance=0.85 if len(body[0]) < 20 else 0.7)


def _is_inside_base64(text: str, start: int, body_start: int) -> bool:
    """Returns whether the prefix occurs by chance: long base64, such as an image, holds every short one somewhere."""
    if not text[start:body_start].isalnum() or start < 21:
        return False
    before = text[start - 21 : start]
    return bool(_BASE64_BEFORE.fullmatch(before)) or (text.startswith(("+", "/"), start - 1) and body_start - start < 4)


def marker_selector() -> str:
    """Returns an RE2 pattern for all known markers."""
    return "|".join(rule.marker for rule in load_rules().marked)


def find_marked(text: str, start: int, end: int) -> Iterator[SecretSpan]:
    for rule in load_rules().marked:
        if not _ascii_pattern(rule.marker).match(text, start, end):
            continue
        pattern = _ascii_pattern(f"(?<![A-Za-z0-9]){rule.pattern}(?![A-Za-z0-9])")
        position = max(0, start - _BEFORE_MARKER)
        # Matches that end before this marker belong to an earlier one.
        while (found := pattern.search(text, position, end + _AFTER_MARKER)) and found.end() <= start:
            position = found.end()
        if found and found.start() < end and _passes_check(found[1], rule):
            yield SecretSpan(*found.span(1), rule.kind)


def _passes_check(value: str, rule: MarkerRule) -> bool:
    if rule.check == "basic-auth":
        return _holds_password(value)
    if rule.check == "random-last-segment":
        value = value.rpartition("/")[2]
    return looks_random(value, tolerance=0.7)


def _holds_password(encoded: str) -> bool:
    try:
        user, colon, password = base64.b64decode(encoded + "==").decode("ascii").partition(":")
    except ValueError:
        return False
    if not colon or not (user + password).isprintable():
        return False
    if len(user) >= 20 and looks_random(user):
        return True
    return (
        len(password) >= 4 and password != user and not is_placeholder(password) and not is_example_password(password)
    )


@cache
def _ascii_pattern(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.ASCII)


def find_private_key(text: str, start: int, end: int) -> Iterator[SecretSpan]:
    """Yields a key in PEM, OpenSSH, PGP or PuTTY form. A header with no key after it is not a finding."""
    if text.startswith("LS0t", start):
        if end - start >= 120 and b"PRIVATE KEY" in base64.b64decode(text[start : start + 64]):
            yield SecretSpan(start, end, "a private key in base64")
    elif (body := compiled(_KEY_BODY).match(text, end, end + _LONGEST_KEY)) and _has_key_material(body[1]):
        yield SecretSpan(*body.span(1), "a private key")


def _has_key_material(body: str) -> bool:
    return any(looks_random(body[offset : offset + 48], tolerance=0.7) for offset in range(0, len(body) - 31, 32))


def find_detected(rule: DetectorRule, text: str, start: int, end: int) -> Iterator[SecretSpan]:
    """Yields the credential that the rule's detector finds in `text[start:end]`, unless it is a placeholder.

    Of detect-secrets, only `analyze_string` is called. It reads no settings and no `pragma` comment, and never sends a
    secret to its issuer.
    """
    selected = text[start:end]
    if selected[-1] != "=":
        selected = selected.rstrip(_DELIMITERS)
    # Importing the library takes half as long as a small lint run, so placeholders are ruled out first.
    last_word = re.split(r"""[\s"':=]""", selected.rstrip("=")[-_LONGEST_DETECTOR_INPUT:])[-1]
    if len(last_word) < _SHORTEST_DETECTED_VALUE or not looks_random(last_word, tolerance=0.7):
        return
    if is_placeholder(last_word) or is_tutorial_token(selected):
        return
    # The library's patterns for assignments take seconds on a long run of spaces.
    excerpt = re.sub(" +", " ", text[start:end])[:_LONGEST_DETECTOR_INPUT]
    value = next(_detector(rule.detector).analyze_string(excerpt), None)
    if value is None:
        return
    # Some detectors report only a token's prefix or its first characters, so the selector says where it ends.
    first, last = start + max(0, selected.find(value.strip(_DELIMITERS))), start + len(selected)
    certainty, _ = credential_name_around(text, first, last)
    if certainty is not Certainty.DENIED:
        yield SecretSpan(first, last, rule.kind)


@cache
def _detector(name: str) -> Any:
    module, class_name = name.split(".")
    return getattr(import_module(f"detect_secrets.plugins.{module}"), class_name)()
