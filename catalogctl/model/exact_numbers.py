"""Reads the numbers of YAML 1.2 and JSON, but only those that canonical JSON holds exactly."""

import math
import re

from catalogctl.model.limits import MAX_EXACT_INTEGER

NUMBER = re.compile(
    r"(?P<integer>[-+]?[0-9]++)|(?P<based>0o[0-7]++|0x[0-9a-fA-F]++)"
    r"|[-+]?(?P<mantissa>\.[0-9]++|[0-9]++(?:\.[0-9]*+)?)(?:[eE][-+]?[0-9]++)?"
    r"|(?P<not_finite>[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN))"
)
DOUBLE_DIGITS = 17


def exact_number(match: re.Match[str]) -> int | float | None:
    """Returns the number, or None if JSON cannot hold it exactly."""
    text = match[0]
    if match["not_finite"]:
        return None
    number = int(text, 0) if match["based"] else float(text)
    if abs(number) > MAX_EXACT_INTEGER and (not match["mantissa"] or abs(number) < 1e21 or math.isinf(number)):
        # Below 1e21 the canonical form would spell it as an integer.
        return None
    digits = (match["mantissa"] or "").replace(".", "").strip("0")
    if len(digits) > DOUBLE_DIGITS or (digits and not number):
        return None
    return int(number) if abs(number) <= MAX_EXACT_INTEGER and number == int(number) else number
