"""Recognises a key that was given in place of a file's name, so that no error message repeats it."""

import re

from catalogctl.model.errors import UsageError

# The forms are PEM, PEM in base64, and the body of a PEM without its first line (DER, or cosign's JSON).
_KEY_TEXT = re.compile(
    r"-----BEGIN|PRIVATE KEY-----|LS0tLS1CRUdJTi|(?<![A-Za-z0-9])(?:MI[GIJ]|MHcC|MC4C|eyJrZGYi)[A-Za-z0-9+/]{52}"
)


def holds_key_text(text: str) -> bool:
    return _KEY_TEXT.search(text) is not None


def key_text_error(setting: str) -> UsageError:
    return UsageError(
        f"{setting} is the text of a key, which is not shown here",
        hint="Give the name of a file or folder there. A signing key goes in --key, as a file or env://NAME.",
    )


def refuse_key_text(value: object, setting: str) -> None:
    """Raises UsageError if the value holds a key. The message names `setting`, and never the value."""
    if holds_key_text(str(value)):
        raise key_text_error(setting)
