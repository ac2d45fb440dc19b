"""Finds passwords: beside a name that can only mean a credential, or in a URL, a connection string or `curl -u`."""

import re
from collections.abc import Iterator

from catalogctl.lint.secrets import compiled
from catalogctl.lint.secrets.credential_names import is_public_id
from catalogctl.lint.secrets.placeholders import is_example_password, is_placeholder, looks_random
from catalogctl.lint.secrets.secret import SecretSpan

SHORTEST, _LONGEST = 6, 128
NAME_SELECTOR = (
    r"(?i:pass(?:wor?d|wd|phrase|code)|pwd|[_.]pass\b|\bpass\b|identified by"
    r"|secret(?:[_-]?key)?\b|(?:api|access|master|signing|encryption)[_-]?key\b|(?:api|auth|access)[_-]?token\b)"
)

_QUOTES = "\"'`“”‘’«»"  # noqa: RUF001
_CLOSE = rf"(?: ?[{_QUOTES}]|[*\]]){{0,4}}"
_VALUE = (
    rf"(?: ?[{_QUOTES}] ?(?P<quoted>[^\n{_QUOTES}]{{1,200}}?) ?[{_QUOTES}](?!\w)"
    rf"|(?:\*\*)?(?P<bare>[^\s{_QUOTES}][^\s\"`]{{0,200}}+))"
)
# These three match a value beside its name: `password: X`, "the password is X", and "X is the password".
_ASSIGNED = (
    rf"{_CLOSE}(?:"
    rf"(?P<code>(?:: ?str)? {{1,40}}+:?=>? {{1,40}}+)|[ \t]{{0,40}}+[:=：](?:\*\*)?[ \t\xa0]{{0,40}}+"  # noqa: RUF001
    rf"(?:[|>][+-]?\r?\n[ \t]{{1,80}}+)?|>(?=[^<\s]{{1,200}}+</)"
    # Kubernetes and .NET give the name and the value as two fields.
    rf"|,?\s{{1,80}}+[{_QUOTES}]?value{_CLOSE}[:=] ?"
    rf"){_VALUE}"
)
_IN_PROSE_AFTER = (
    rf"{_CLOSE}(?:(?: (?:for|of|to|on|in)(?: [\w@.'`/-]{{1,60}}+){{1,6}}?)?(?P<verb>\s(?:is|was)(?: now| set to)?:?|:)"
    rf"| to|(?P<comma>,))?(?(verb)\s| ){_VALUE}"
)
_IN_PROSE_BEFORE = (
    rf"(?<!\S)[{_QUOTES}]?(?P<bare>[^\s{_QUOTES}]{{6,}}+)[{_QUOTES}]?"
    r" (?:as|is) (?:the|your|my|its|our) (?:\w+ ){0,2}$"
)
_NEXT_FIELD = r"[;&,](?=[A-Za-z][A-Za-z_ ]{2,24}=)|&(?=[a-z]=)|</"
# This matches URLs, paths, addresses, patterns, options, code, versions and the names of algorithms.
_NOT_A_VALUE = (
    r"://|^(?:\.{0,2}|~|#)/[\w.~-]+(?:/|$)|^[A-Z]:\\|^[\w.+-]+@[\w-]+\.[a-z.]+$|^[\^(\[].*[\]})$*+]$|^--?[a-z-]+(?:=|$)"
    r"|^(?:[A-Za-z_$][a-z_]+[A-Za-z_]*\d{0,3}[?!]?(?:\.|->|::))+[A-Za-z_]+\d{0,3}(?:$|[(\[!])"
    r"|^[A-Za-z_][a-z_]+(?:[A-Z][a-z]+)*\d{0,3}(?:[(\[<][\w.=\[\],|]*[)\]>]*$|[(\[]')|^v?\d+(?:[.:/-]\d+)+\w{0,4}$"
    r"|^\d+(?:[-+]\d*)*-?[a-z-]+$|^[a-z_]+=\w*$|^[*&!][a-z_-]+\d?$|^\w+(?:[/-][A-Za-z][a-z]*\d?)*/[A-Za-z][a-z]+\d?$"
    r"|^[A-Za-z_]\w+(?:\.|::)\w{3,}\(|\[[^\]]*(?:a-[fz]|A-[FZ]|0-9)|^![01](?:,|$)"
    r"|(?i:^(?:sha|md|aes|utf|base|argon|pbkdf|rfc|iso|oauth|[hre]s|pkcs|fido|nist|cwe|cve|u?int|k|s|ec|ed|x\.?)[-#]?\d+"
    r"(?:id|[ds])?(?:-\w+)*$)"
)
# This matches what declares or checks a password: a type with a size, a call, a list of rules, a comparison.
_CODE_SHAPE = (
    r"(?:[a-z]\.)?[A-Za-z_][A-Za-z_.]++\d{0,3}(?:\(|<(?=.*>)|\[(?=.*\]))[\w.,;:='+|&()<>\[\]{}]*|&?\[\d*\][a-z]+\d*"
    r"|[a-z_]+(?::[\w,]+)?(?:\|[a-z_]+(?::[\w,]+)?)+|(?:(?i:(?:min|max)_?(?:len|length)?|len|length|size))?[<>=]=?\d+[a-z]*"
)
_TYPE_NAME = (
    r"(?i:(?:big)?u?int|float|bytes|base|utf|latin|n?varchar|pbkdf|argon|sha)\d{1,3}"
    r"(?:[A-Z][a-z]{2,}\w*|mb\d\w*|_[a-z_]+)?"
)
_KEBAB_NAME = r"[a-z]+\d{0,2}(?:[_.-](?:[a-z]+\d{0,2}|\d+))+"
_NUMBERED_NAME = re.compile(r"[A-Za-z_]+\d[a-z_]*\W*$")
_ERRATIC_CASE = re.compile(r"[A-Z]{2}[a-z]{1,3}[A-Z]|[a-z][A-Z][a-z]?[A-Z].*[a-z][A-Z]|[a-z][A-Z]{2,}[a-z]")
_PASSPHRASE = r"[a-z]{3,}(?:-[a-z]{3,}){3,}"

URL_SELECTOR = r"""://[^\s/:"'<>]*(?::[^\s"]+)?@|(?: -u|--user)[ =]["']?[^\s:]+:|:oracle:thin:"""

# People leave `@`, `#` and `/` unescaped in passwords, so the password runs to the last `@` before a host.
_URL = (
    r"""://(?P<user>[^\s/:"'<>?#]{0,256}+):(?!\d{1,5}[/?#,])(?P<password>(?:(?!://)[^\s"/]){1,256}|[\w+/=-]{1,256})"""
    r"""@(?P<host>[\w.-]++|[\[${<(/])"""
)
_TOKEN_AS_USER = r"://(?P<token>[\w-]{20,256}+)(?::(?:x-oauth-basic)?)?@(?![\w.-]{0,100}sentry)"
_CURL = r"""(?: -u|--user)[ =]["']?(?P<user>[\w.@+/-]{1,256}+):(?!:)(?P<password>[^\s"'`]{6,256}+)"""
_ORACLE = r":oracle:thin:(?P<user>\w{1,64}+)/(?P<password>[^\s@]{1,256}+)@(?P<host>[\w.-]*+)"
# A name without a dot is a neighbouring container's, or stands for a name.
_NOT_A_REAL_HOST = r"[^.]*|127\.0\.0\.1|0\.0\.0\.0|.*\b(?:example|your|my|host|domain|localhost).*"
_ONLY_A_LABEL = r"(?i)(?:my|the|db|app|api|access|user)?[_-]?(?:pass(?:word|wd)?|pwd?|secret|token|key)\d?"


def find_beside_name(text: str, start: int, end: int) -> Iterator[SecretSpan]:
    """Yields the password or key beside `text[start:end]`, which is a word such as "password"."""
    name = text[start:end].lower()
    is_password = "pass" in name or name in ("pwd", "identified by")
    if is_password:
        kind = "a password"
    elif "secret" in name:
        kind = "a secret"
    else:
        kind = "an API key or token"
    if found := compiled(_ASSIGNED).match(text, end):
        # In code, a value without quotes is a variable. And "pass" is as often a verdict.
        doubtful = name == "pass" or bool(found["code"] and found["bare"])
        yield from _if_credential(text, found, kind, stated=is_password and not doubtful, doubtful=doubtful)
    elif is_password and name != "pass":
        if (found := compiled(_IN_PROSE_AFTER).match(text, end)) and (found["quoted"] or name != "identified by"):
            # What merely follows the word may be the next name in a list: `password, address2`.
            listed = found["comma"] or (not found["verb"] and _NUMBERED_NAME.match(found["quoted"] or found["bare"]))
            yield from _if_credential(
                text, found, kind, stated=bool(found["verb"] and found["quoted"]), doubtful=bool(listed)
            )
        if found := compiled(_IN_PROSE_BEFORE).search(text, max(0, start - 120), start):
            yield from _if_credential(text, found, kind, stated=False, doubtful=False)


def _if_credential(text: str, found: re.Match[str], kind: str, *, stated: bool, doubtful: bool) -> Iterator[SecretSpan]:
    """Yields the matched value if it looks like a real credential.

    `stated` means that the text plainly gives it as a password, so less proof is needed. `doubtful` means that it may
    be a variable or the next item of a list, so more is needed.
    """
    group = "quoted" if found["bare"] is None else "bare"
    value = found[group]
    if group == "bare":
        value = _trimmed(value)
    if _is_password(value, stated=stated, doubtful=doubtful) and (kind == "a password" or _is_key(value)):
        yield SecretSpan(found.start(group), found.start(group) + len(value), kind)


def _trimmed(value: str) -> str:
    """Returns `value` without the punctuation of the sentence or structure around it."""
    value = compiled(_NEXT_FIELD).split(value, maxsplit=1)[0].rstrip(".,;:'").removesuffix("**")
    while value.endswith((")", "]", "}")) and not any(opening in value for opening in "([{"):
        value = value[:-1].rstrip(".,;'")
    return value


def _is_password(value: str, *, stated: bool, doubtful: bool) -> bool:
    if value.isalpha() and value.islower():  # Most words that follow "password" in prose.
        return False
    if (
        not SHORTEST <= len(value) <= _LONGEST
        or " " in value
        or is_placeholder(value)
        or compiled(_NOT_A_VALUE).search(value)
        or _is_code(value)
    ):
        return False
    could_be_generated = (len(value) >= 12 and not value.islower()) or (len(value) >= 8 and _ERRATIC_CASE.search(value))
    if could_be_generated and looks_random(value, tolerance=0.4):
        return True
    if is_example_password(value):
        return False
    if stated and compiled(_PASSPHRASE).fullmatch(value):
        return True
    has_letter, has_digit = re.search("[A-Za-z]", value), re.search("[0-9]", value)
    has_symbol = re.search(r"[!@#$%^&*+=~?].*[A-Za-z]", value) and not value.islower()
    if not has_letter or not (has_digit or has_symbol) or re.search(r"[^\x00-\u024f]", value):
        return False
    if doubtful:
        return len(value) >= 8 and (not value.isidentifier() or looks_random(value, tolerance=0.4))
    return stated or not compiled(_KEBAB_NAME).fullmatch(value)


def _is_code(value: str) -> bool:
    """Returns whether `value` is a type or an expression. A generated password may have the shape, but has no words."""
    if compiled(_TYPE_NAME).fullmatch(value):
        return True
    if not compiled(_CODE_SHAPE).fullmatch(value):
        return False
    words = re.findall("[A-Za-z]{3,}", value)
    other_letters = sum(map(str.isalpha, value)) - sum(map(len, words))
    return other_letters <= 2 and not looks_random(" ".join(words), tolerance=0.5)


def _is_key(value: str) -> bool:
    """Returns whether `value` looks like a key itself.

    A short or wordy one usually names a key that is kept elsewhere.
    """
    if re.search(r"[!@#$%^&*]", value):
        return len(value) >= 8
    if is_public_id(value) or value.startswith(("pk_", "pk-", "pk.")):
        return False
    return len(value) >= 12 and looks_random(value)


def find_in_url(text: str, start: int, end: int) -> Iterator[SecretSpan]:
    """Yields the passwords in the URLs, connection string or `curl -u` option at `text[start:end]`."""
    # A long word may hold several URLs, with commas between them.
    for scheme in compiled("://").finditer(text, start, end):
        if (found := compiled(_TOKEN_AS_USER).match(text, scheme.start())) and looks_random(found["token"]):
            yield SecretSpan(*found.span("token"), "a token in a URL")
        elif (found := compiled(_URL).match(text, scheme.start())) and _is_real_login(found):
            yield SecretSpan(*found.span("password"), "a password in a URL")
    if (found := compiled(_ORACLE).match(text, start)) and _is_real_login(found):
        yield SecretSpan(*found.span("password"), "a password in a connection string")
    elif (found := compiled(_CURL).match(text, start)) and _is_real_login(found):
        yield SecretSpan(*found.span("password"), "a password in a command")


def _is_real_login(found: re.Match[str]) -> bool:
    user, password, host = found["user"], found["password"], found.groupdict().get("host", "")
    if password == user or len(password) < 4 or is_placeholder(password) or compiled(_ONLY_A_LABEL).fullmatch(password):
        return False
    if not compiled(_NOT_A_REAL_HOST).fullmatch(host):
        return True
    if len(password) >= 12 and looks_random(password):
        return True
    return not is_example_password(password) and not re.fullmatch(r"[a-z_-]+|[A-Z_]+|\d+", password)
