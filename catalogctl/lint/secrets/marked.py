"""Credentials that are known by a mark inside them, or by the URL or header that carries them."""

import base64
import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from catalogctl.lint.secrets import stock
from catalogctl.lint.secrets.candidate import Candidate
from catalogctl.lint.secrets.placeholders import is_stand_in, is_stock_password
from catalogctl.lint.secrets.randomness import UUID, looks_random

_BEFORE, _AFTER = 100, 600


class Mark(NamedTuple):
    kind: str
    mark: str  # Both RE2 and `re` read this.
    pattern: str  # Its one group is the value, and it holds the mark.
    detector: str = ""


_BASIC = "basic authentication credentials"
_MARKS = (
    Mark("an Azure key", r"JQQJ99", r"([A-Za-z0-9]{52}JQQJ99[A-Za-z0-9]{18,30}={0,2})"),
    Mark("an Azure client secret", r"\dQ~[\w~.-]{30,}", r"([\w~.-]{3}\dQ~[\w~.-]{30,33}[\w~-])"),
    Mark(
        "an Azure storage key",
        r"AccountKey=",
        r"AccountKey=([A-Za-z0-9+/]{86}==)",
        "azure_storage_key.AzureStorageKeyDetector",
    ),
    Mark("a signature that opens a URL", r"[?&;](?:sig|X-Amz-Signature)=", r"(?:sig|Signature)=([\w%+/=-]{40,})"),
    Mark("a Terraform token", r"\.atlasv1\.", r"([A-Za-z0-9]{14}\.atlasv1\.[\w=-]{50,})"),
    Mark("an Airtable token", r"pat[A-Za-z0-9]{14}\.[0-9a-f]", r"(pat[A-Za-z0-9]{14}\.[0-9a-f]{64})"),
    Mark("a Mailchimp API key", r"[0-9a-f]{4}-us\d", r"([0-9a-f]{32}-us\d\d?)", "mailchimp.MailchimpDetector"),
    Mark("a Telegram bot token", r"\d{8}:[\w-]{8}", r"(?:bot)?(\d{8,10}:[\w-]{34,36})"),
    Mark(
        "a Discord bot token",
        r"\w{6}[A-Z0-9wxyzg]\.[\w-]{6}\.[\w-]{8}",
        r"([MNO][\w-]{23,25}\.[\w-]{6}\.[\w-]{27,40})",
        "discord.DiscordBotTokenDetector",
    ),
    Mark("a fal API key", r"-[0-9a-f]{12}:[0-9a-f]", rf"({UUID}:[0-9a-f]{{32}})"),
    Mark(
        "a Slack webhook",
        r"hooks\.slack\.com/",
        r"hooks\.slack\.com/(?:services|workflows|triggers)/((?:[A-Z0-9]+/){2,3}[A-Za-z0-9]{20,})",
    ),
    Mark("a Discord webhook", r"/api/webhooks/", r"discord(?:app)?\.com/api/webhooks/\d+/([\w-]{40,})"),
    Mark("a Teams webhook", r"/IncomingWebhook/", rf"IncomingWebhook/([0-9a-f]{{32}}/{UUID}(?:/[\w-]+)?)"),
    Mark(_BASIC, r"[Bb]asic [A-Za-z0-9+/]{8}", r"[Bb]asic ([A-Za-z0-9+/]{8,}={0,2})"),
    Mark(
        _BASIC,
        r"""auth["' ]*[:=]["' ]*[A-Za-z0-9+/]{12}""",
        r"""auth["' ]{0,3}[:=]["' ]{0,4}([A-Za-z0-9+/]{12,}={0,2})""",
    ),
)
SELECTOR = "|".join(mark.mark for mark in _MARKS)


def find(text: str, start: int, end: int) -> Iterator[Candidate]:
    for mark in _MARKS:
        if not _compiled(mark.mark).match(text, start, end):
            continue
        pattern = _compiled(f"(?<![A-Za-z0-9]){mark.pattern}(?![A-Za-z0-9])")
        position = max(0, start - _BEFORE)
        # Matches that end before this mark belong to an earlier one.
        while (found := pattern.search(text, position, end + _AFTER)) and found.end() <= start:
            position = found.end()
        if found and found.start() < end and _is_real(found, mark):
            yield Candidate(*found.span(1), mark.kind)


def _is_real(found: re.Match[str], mark: Mark) -> bool:
    if mark.kind == _BASIC:
        return _holds_password(found[1])
    # The last part of a webhook's path is what makes it secret.
    value = found[1].rpartition("/")[2] if mark.kind == "a Slack webhook" else found[1]
    return looks_random(value, tolerance=0.7) and (not mark.detector or stock.confirms(mark.detector, found[0]))


def _holds_password(encoded: str) -> bool:
    try:
        user, colon, password = base64.b64decode(encoded + "==").decode("ascii").partition(":")
    except ValueError:
        return False
    if not colon or not (user + password).isprintable():
        return False
    if len(user) >= 20 and looks_random(user):
        return True
    return len(password) >= 4 and password != user and not is_stand_in(password) and not is_stock_password(password)


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.ASCII)
