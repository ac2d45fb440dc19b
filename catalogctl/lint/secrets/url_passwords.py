"""Finds passwords in URLs, connection strings and `curl -u`."""

import re
from collections.abc import Iterator

from catalogctl.lint.secrets.placeholders import is_example_password, is_placeholder
from catalogctl.lint.secrets.randomness import looks_random
from catalogctl.lint.secrets.secret import SecretSpan

SELECTOR = r"""://[^\s/:"'<>]*(?::[^\s"]+)?@|(?: -u|--user)[ =]["']?[^\s:]+:|:oracle:thin:"""

_SCHEME_END = re.compile("://")
# People leave `@`, `#` and `/` unescaped in passwords, so the password runs to the last `@` before a host.
_URL = re.compile(
    r"""://(?P<user>[^\s/:"'<>?#]{0,256}+):(?!\d{1,5}[/?#,])(?P<password>(?:(?!://)[^\s"/]){1,256}|[\w+/=-]{1,256})"""
    r"""@(?P<host>[\w.-]++|[\[${<(/])"""
)
_TOKEN_AS_USER = re.compile(r"://(?P<token>[\w-]{20,256}+)(?::(?:x-oauth-basic)?)?@(?![\w.-]{0,100}sentry)")
_CURL = re.compile(r"""(?: -u|--user)[ =]["']?(?P<user>[\w.@+/-]{1,256}+):(?!:)(?P<password>[^\s"'`]{6,256}+)""")
_ORACLE = re.compile(r":oracle:thin:(?P<user>\w{1,64}+)/(?P<password>[^\s@]{1,256}+)@(?P<host>[\w.-]*+)")
# A name without a dot is a neighbouring container's, or stands for a name.
_NOT_A_REAL_HOST = re.compile(r"[^.]*|127\.0\.0\.1|0\.0\.0\.0|.*\b(?:example|your|my|host|domain|localhost).*")
_ONLY_A_LABEL = re.compile(r"(?i)(?:my|the|db|app|api|access|user)?[_-]?(?:pass(?:word|wd)?|pwd?|secret|token|key)\d?")


def find(text: str, start: int, end: int) -> Iterator[SecretSpan]:
    # A long word may hold several URLs, with commas between them.
    for scheme in _SCHEME_END.finditer(text, start, end):
        if (found := _TOKEN_AS_USER.match(text, scheme.start())) and looks_random(found["token"]):
            yield SecretSpan(*found.span("token"), "a token in a URL")
        elif (found := _URL.match(text, scheme.start())) and _is_real(found["user"], found["password"], found["host"]):
            yield SecretSpan(*found.span("password"), "a password in a URL")
    if (found := _ORACLE.match(text, start)) and _is_real(found["user"], found["password"], found["host"]):
        yield SecretSpan(*found.span("password"), "a password in a connection string")
    elif (found := _CURL.match(text, start)) and _is_real(found["user"], found["password"], ""):
        yield SecretSpan(*found.span("password"), "a password in a command")


def _is_real(user: str, password: str, host: str) -> bool:
    if password == user or len(password) < 4 or is_placeholder(password) or _ONLY_A_LABEL.fullmatch(password):
        return False
    if not _NOT_A_REAL_HOST.fullmatch(host):
        return True
    if len(password) >= 12 and looks_random(password):
        return True
    return not is_example_password(password) and not re.fullmatch(r"[a-z_-]+|[A-Z_]+|\d+", password)
