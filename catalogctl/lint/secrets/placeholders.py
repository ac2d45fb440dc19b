"""Recognises the placeholders and examples that people write where a credential would go."""

import re

from catalogctl.lint.secrets.randomness import is_filler

_REFERENCE = re.compile(
    r"""\$\{|\$\(|\{\{|\{%|\#\{|<%|%\(|\.\.\.|…|\*\*\*|•••|^\$[A-Z_][A-Z0-9_]*$|^\$[a-zA-Z_][a-z_]*\d?$|^\$env:"""
    r"""|^\$[a-z]+(?:[A-Z][a-z]+)+\d?$|^%\w+%$|^%s$|^[$@]\d$|^<[\w .:/|-]+>?$|^\{[\w.:\[\]'"]*\}?$|^\[[\w .:-]+\]?$"""
    r"""|^__\w+__$|^[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+$|^(?:env|file|vault|ssm|arn|ref\+\w+|secret|sha\d+|md5):|^ENC[\[(]"""
    r"""|^\$(?:2[abxy]|argon2\w*|pbkdf2[\w-]*|scrypt|apr1|[156y])\$"""
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_MARKED_AS_PLACEHOLDER = re.compile(r"(?i)example|placeholder|redacted|change[_-]?(?:me|it|this)|replace|x{4}")
_PLACEHOLDER_WORDS = frozenset(
    {"your", "dummy", "fake", "sample", "todo", "insert", "here", "masked", "hidden", "mock"}
)
_EXAMPLE_WORD = re.compile(
    r"(?i)p[a@]ss|pwd|pw\b|secret|secure|token|key|credential|test|demo|admin|user|guest|root|postgres|mysql"
    r"|default|string|value|wrong|invalid|foo|bar\b|qwerty|open sesame"
)
_COUNTING = re.compile(r"0?|0?1|2|12|1234?5?6?7?8?9?0?|456|789|321")
_LETTER_AS_DIGIT = re.compile(r"(?i)(?<=ssw)0(?=rd)")


def is_placeholder(value: str) -> bool:
    """Returns whether `value` is a reference or a hash, or says that it is not real."""
    if _REFERENCE.search(value) or _MARKED_AS_PLACEHOLDER.search(value):
        return True
    return not _PLACEHOLDER_WORDS.isdisjoint(word.lower() for word in _WORD.findall(value))


def is_tutorial_token(value: str) -> bool:
    """Returns whether `value` is the JWT that tutorials print, whose claims begin with the subject 1234567890."""
    return ".eyJzdWIiOiIxMjM0NTY3ODkwI" in value


def is_example_password(value: str) -> bool:
    """Returns whether `value` is of the sort that manuals print: `password123`, `my-secret-pw`, `abc123`."""
    numbers = re.findall(r"\d+", _LETTER_AS_DIGIT.sub("o", value))
    if _EXAMPLE_WORD.search(value) and len(numbers) <= 1 and all(map(_COUNTING.fullmatch, numbers)):
        return True
    return is_filler(value) or value.lower() in {"abc123", "xyz123", "xyz789", "abcd1234", "abc123xyz"}
