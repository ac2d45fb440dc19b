"""Small changes to valid inputs, and the decorator that runs a property on many of them.

CATALOG_TEST_FUZZ=50 runs fifty times as many examples, from a new seed each time.
"""

import copy
import json
import os
import re
import signal
from contextlib import contextmanager

from hypothesis import HealthCheck, Phase, given, note, settings
from hypothesis import strategies as st

from catalogctl.model.errors import CatalogError
from catalogctl.model.parse_yaml_json import children

DEPTH = int(os.environ.get("CATALOG_TEST_FUZZ") or 0)
HANG_CPU_SECONDS = 20
STRETCHED_SHARE = 0.03 if DEPTH else 0
STRETCHED_LENGTH = 100_000

ODD_TEXT = [
    *"\0\r\n\t\x1b\x7f\x85\xa0\u2028\u202e\ufeff\uffff\u0130\u0663\xb2\U0001f600\ud800",
    *"\"'\\/:@#&*!|>%-.,?$<=~^[](){}",
    *("", " ", "\r\n", "\n---\n", "\n...\n", "../", "\\ud800", "\\U00110000", "\\x00", "&a ", "*a", "<<: ", "? "),
    *("!!binary ", "!!int ", "!!float ", "%YAML 9.9\n", "1e999", "-0", "0x", "0o9", ".nan", "9" * 5000, "a" * 300),
    *("[" * 150, "(" * 1500, "a." * 1500, "&#0;", "<![CDATA[", "<!DOCTYPE a>"),
]
ODD_VALUES = [
    *(None, True, False, 0, -1, 1, 1.0, 0.5, 101, 2**53 - 1, 2**63, 1e308, 1e-320, [], {}, [[]], [{}], [None], [1]),
    *({"": None}, {"id": "x"}, {"$ref": "#"}, {"$ref": "#/nowhere"}, {"$ref": 1}, {"type": []}, {"properties": 1}),
    *("", "x", "a\n", "a/b", "/", "..", "*", "(", "\0", "\ud800", "\u0663", "sha256:" + "0" * 64, "sha256:", "a" * 300),
    *("0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59-23:00", "9999-12-31T23:59:59Z", "2030-02-30", "9" * 30 + "d"),
]
_TOKEN = re.compile(r"\w+|\s+|\{\{|\}\}|\{%|%\}|.", re.DOTALL)


class Hang(BaseException):
    """No handler in the product catches it."""


def fuzz(examples):
    """The test takes `chance`, a `random.Random`. A failure prints the changed inputs."""
    chosen = settings(
        max_examples=examples * (DEPTH or 1),
        derandomize=not DEPTH,
        # A smaller seed gives no smaller input.
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    return lambda test: chosen(given(chance=st.randoms(use_true_random=True))(test))


@contextmanager
def refusing(allowed=CatalogError):
    """Lets the block end in one of the project's errors, but in no other and in no hang."""

    def stop(*_):
        raise Hang

    before = signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, HANG_CPU_SECONDS)
    try:
        yield
    except allowed as error:
        assert error.message
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def changed_text(chance, text, words=()):
    """`text` with a few tokens or lines dropped, repeated or replaced. `words` are more tokens of its language."""
    for _ in range(chance.choice((1, 1, 2, 4))):
        pieces = (text.splitlines(keepends=True) if chance.random() < 0.2 else _TOKEN.findall(text)) or [""]
        at = chance.randrange(len(pieces))
        new = chance.choice(chance.choice([ODD_TEXT, pieces, words or pieces, words or ODD_TEXT]))
        pieces[at : at + chance.choice((0, 0, 1, 1, 1, 3, len(pieces)))] = [new] * chance.choice((0, 1, 1, 1, 1, 2))
        text = "".join(pieces)
    note(ascii(text))
    if chance.random() < STRETCHED_SHARE:
        # What takes quadratic time, or a level of the stack for each repeat, shows only in a long run.
        at = chance.randrange(len(text) + 1)
        run = chance.choice((text[at : at + chance.choice((1, 2, 3, 8, 20))], chance.choice(words or ODD_TEXT), " "))
        note(f"Then, at {at}, {STRETCHED_LENGTH} characters of {run!a}")
        text = text[:at] + run * (STRETCHED_LENGTH // (len(run) or 1)) + text[at:]
    return text


def changed_value(chance, value, words=()):
    """A copy of a JSON value with a few parts dropped, renamed, wrapped or replaced. `words` are more keys."""
    root = [copy.deepcopy(value)]
    for _ in range(chance.choice((1, 1, 1, 2, 3))):
        slots = list(_slots(root))
        holder, key = chance.choice(slots)
        other_holder, other_key = chance.choice(slots)
        old, odd = holder[key], copy.deepcopy(chance.choice(ODD_VALUES))
        other, name = copy.deepcopy(other_holder[other_key]), chance.choice([str(other_key), *words])
        match chance.randrange(8):
            case 0 if holder is not root:
                del holder[key]
            case 1 if isinstance(holder, dict):
                holder[chance.choice((name, changed_text(chance, key, words)))] = holder.pop(key)
            case 1 | 2 if isinstance(holder, list) and holder is not root:
                holder.insert(key, copy.deepcopy(old))
            case 2 | 3 if isinstance(holder, dict):
                holder[name] = chance.choice((odd, other))
            case 4:
                holder[key] = chance.choice(([old], {name: old}, other, other))
            case 5 | 6 if isinstance(old, str):
                holder[key] = changed_text(chance, old, words)
            case _:
                holder[key] = odd
    note(ascii(root[0]))
    return root[0]


def changed_json(chance, data, words=()):
    """Mostly still JSON, so that the change gets past the syntax."""
    if chance.random() < 0.8:
        return json.dumps(changed_value(chance, json.loads(data), words)).encode()
    return as_bytes(changed_text(chance, data.decode(), words))


def as_bytes(text):
    """Half of a surrogate pair becomes bytes that are not UTF-8."""
    return text.encode(errors="surrogatepass")


def _slots(value):
    for key, item in children(value):
        yield value, key
        yield from _slots(item)
