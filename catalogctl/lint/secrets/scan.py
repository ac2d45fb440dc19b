"""Finds and masks credentials in text."""

import re

from catalogctl.lint.secrets.secret import Secret

_TOKEN = re.compile(r"\b(?:sk-(?:ant|proj)-|gsk_|xai-|gh[pousr]_|hf_)[\w-]{32,}|\bAKIA[A-Z2-7]{16}\b")


def find_secrets(text: str) -> list[Secret]:
    """The credentials in `text`, in order and without overlaps."""
    return [Secret.of(text, *hit.span(), "an API key", guessable=False) for hit in _TOKEN.finditer(text)]


def mask_secrets(text: str) -> str:
    """`text` with each credential replaced by a mask."""
    return _TOKEN.sub("[secret]", text)
