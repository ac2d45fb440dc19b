"""Reads the secret scanner's rules from rules.yaml, whose comments explain each field."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import yaml


class PrefixRule(NamedTuple):
    kind: str
    prefixes: str
    body: str


class MarkerRule(NamedTuple):
    kind: str
    marker: str
    pattern: str
    check: str = "random"


class DetectorRule(NamedTuple):
    kind: str
    detector: str
    keyword: str
    selector: str


class SecretRules(NamedTuple):
    prefixed: list[PrefixRule]
    marked: list[MarkerRule]
    detect_secrets: list[DetectorRule]


@cache
def load_rules() -> SecretRules:
    rules = yaml.load(Path(__file__).with_name("rules.yaml").read_bytes(), yaml.CBaseLoader)
    return SecretRules(
        prefixed=[PrefixRule(**rule) for rule in rules["prefixed"]],
        marked=[MarkerRule(**rule) for rule in rules["marked"]],
        detect_secrets=[DetectorRule(**rule) for rule in rules["detect_secrets"]],
    )
