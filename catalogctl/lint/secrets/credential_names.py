"""Recognises a credential of no known format by what it is called: by the words around it, or by a variable's name."""

import re
from collections.abc import Iterator
from enum import IntEnum

from catalogctl.lint.secrets import compiled
from catalogctl.lint.secrets.placeholders import UUID, looks_random
from catalogctl.lint.secrets.secret import SecretSpan

# The selector matches a whole word with a mix of letters and digits, or a length, that names and prose lack.
_PART = r"[\w+/~-]"
KEY_SELECTOR = (
    rf"{_PART}*(?:\d[A-Za-z]|[A-Za-z]\d{{3}}|[A-Z][a-z]?[A-Z][a-z]{{1,2}}[A-Z]|[A-Za-z]{{28}})"
    rf"{_PART}{{6,}}(?:[.:]{_PART}{{16,}})*=*"
)

_SHORTEST, _LONGEST = 16, 4096
_PERCENT_ESCAPE = re.compile("%[0-9A-F]{2}")
_PREFIXED = r"(?P<prefix>(?:[A-Za-z][A-Za-z0-9]{0,11}[_-]){1,3}?)(?P<body>[A-Za-z0-9]{20,})"
_PREFIX_OF_SECRET = r"(?i)(?:^|[_-])(?:[a-z]?sk|pat|secret|apikey|api|token|live)[_-]"
_PREFIX_OF_PUBLIC = (
    r"(?i)(?:pk|pub|public|phc|sb_publishable|sha\d+|md5|cs|id|req|request|msg|call|toolu|srvtoolu|chatcmpl|cmpl|resp"
    r"|rs|fc|ws|run|thread|asst|file|vs|batch|msgbatch|org|proj|user|trace|span|event|evt|item|gen|job|doc|txn?)[_-]"
)
# These prefixes usually begin an object's id, but an issuer may use one for its keys.
_PREFIX_OF_OBJECT = (
    r"(?:acct|account|agent|app|ch|conv|cus|dpl|env|in|inv|order|pi|plan|pm|price|prj|seti|si|skill|store|sub|task|team"
    r"|usr|voice|we|wrkspc)_"
)
# These are an address on a blockchain, an IPFS name, a Twilio account and a Datadog client token.
_PUBLIC_FORMAT = r"0x[0-9a-fA-F]{40}|Qm[1-9A-HJ-NP-Za-km-z]{44}|(?:AC|pub)[0-9a-f]{32}"
# A commit follows `owner/repository@`. In "the token for zone X", X is the zone.
_OWNER_BEFORE = (
    r"(?i)/[\w.-]+@$"
    r"|\b(?:for|of|in|on|with) (?:the )?(?:zone|account|tenant|database|project|workspace|subscription) `?$"
)
_ALGORITHM = r"PBKDF2With\w+|(?:SHA|MD)\d+with\w+|TLS_\w+_SHA\d*"
_HEX_ID = r"[0-9a-f]{32}|[0-9a-f]{40}|[0-9a-f-]{36}"
_DIGEST_BEFORE = r"(?i)(?:sha-?\d+|md5|blake\w+|base64|ssh-\w+|nistp\d+)[:, -]$|\$\w+\$$"
_PUBLIC_KEY_START = ("AAAA", "MFkw", "MIIBIjAN", "MIICIjAN", "MIGfMA0", "MCowBQ", "LS0tLS1CRUdJTi", "age1", "eyJ")


class Certainty(IntEnum):
    """How surely the words around a value call it a credential."""

    DENIED = 0  # It is called an id, a digest or a public key.
    UNNAMED = 1
    POSSIBLE = 2  # "key"
    LIKELY = 3  # "token"
    CERTAIN = 4  # "API key"


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ISSUERS = {
    name.lower(): name
    for name in _words(
        "OpenAI Anthropic Azure AWS Bedrock Gemini Google Mistral Cohere Together DeepSeek Pinecone Fireworks Groq "
        "SambaNova DeepInfra Deepgram AssemblyAI ElevenLabs Weaviate Qdrant Wandb Exa SerpApi Cloudflare Datadog "
        "Heroku Twilio Okta Algolia Vercel PagerDuty Snyk Zendesk Postmark Mailgun GitHub GitLab Slack Stripe Splunk"
    )
}
_NOUNS = {
    **dict.fromkeys(("key", "auth"), Certainty.POSSIBLE),
    **dict.fromkeys(("token", "pat", "authenticate", "authenticates", "cookie"), Certainty.LIKELY),
    **dict.fromkeys(
        _words("secret credential credentials apikey authtoken accesskey secretkey bearer authorization password"),
        Certainty.CERTAIN,
    ),
}
_MAKES_CERTAIN = _words(
    "api access secret private auth bearer refresh subscription master admin signing encryption account license app "
    "application service personal bot webhook integration hmac deploy security shared"
)
_MAKES_PUBLIC = _words(
    "public pub publishable site cache idempotency partition sort primary foreign object row routing lookup dedup host "
    "page next continuation pagination cursor sync resume csrf xsrf gpg pgp kms verification websocket contract"
)
# The "key" or "token" of one of these is its id, but its "password" or "secret" is a credential.
_KEYED_OBJECTS = _words("spreadsheet sheet file folder doc document wiki component price")
_NOT_CREDENTIALS = _words(
    "id ids uuid guid identifier digest hash checksum sha md fingerprint thumbprint commit revision etag name model "
    "version address arn ref path file url example examples nonce trace ticket order mint audience"
)
_LINKING_WORDS = _words("is was are now set to value default const str string with using use")
# How far a name may stand before its value, in characters and in words.
_REACH = 140
_MOST_WORDS_BETWEEN = 7

_ISSUER_SPELLINGS = "|".join(name for name in _ISSUERS.values() if not name.istitle())
_WORD = re.compile(rf"{_ISSUER_SPELLINGS}|[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# A name does not reach past the end of a sentence, a field or a line, unless the line only leads up to the value.
_CLAUSE_END = r"""[.!?;]\s|["'\d\]}] ?,\s*["'{]|[&;](?=\w+=)|\n(?=[^\n]*[A-Za-z][^\n]*?[:=])|\n[ \t]*[-*#\n]"""
_VALUE_FIELD = r"""[\s,{"']{1,80}+(?:type["' :]+string[\s,"']+)?(?:value|default|const)["' ]*[:=][\s"']*$"""
_LEADS_UP = r"(?:[:=]|\bis)\s*+(?:[|>][+-]?|```\w*)?[\s\"'`]*+$"
_NAMED_AFTER = r"""["'`*]{0,2},? (?:(?:as|is|for) (?:the|an?|your|my|our|its) |\()([\w -]{3,50})"""


def find_named_key(text: str, start: int, end: int) -> Iterator[SecretSpan]:
    """Yields `text[start:end]` if it is a random string that its prefix or the words around it call a credential."""
    if not _SHORTEST <= end - start <= _LONGEST:
        return
    if start and _PERCENT_ESCAPE.match(text, start - 1):
        start += 2
    value = text[start:end]
    if value.startswith(_PUBLIC_KEY_START) or _is_address(text, start, end):
        return
    if is_public_id(value) or compiled(_ALGORITHM).fullmatch(value) or _is_id_of_owner(text, start, end):
        return
    if _continues_base64(text, start, end):
        return
    prefixed = compiled(_PREFIXED).fullmatch(value)
    certainty, kind = credential_name_around(text, start, end)
    if certainty is Certainty.DENIED or certainty < _certainty_needed(value, prefixed):
        return
    if looks_random(prefixed["body"] if prefixed else value):
        yield SecretSpan(start, end, kind)


def is_public_id(value: str) -> bool:
    """Returns whether the form of `value` shows that it is meant to be seen, whatever it is called."""
    if compiled(_PREFIX_OF_PUBLIC).match(value) and compiled(_PREFIXED).fullmatch(value):
        return True
    return compiled(_PUBLIC_FORMAT).fullmatch(value) is not None


def _is_id_of_owner(text: str, start: int, end: int) -> bool:
    is_hex = compiled(_HEX_ID).fullmatch(text, start, end)
    return bool(is_hex and compiled(_OWNER_BEFORE).search(text, max(0, start - _REACH), start))


def _continues_base64(text: str, start: int, end: int) -> bool:
    """Returns whether the word is a line of wrapped base64, in which the line before may spell "key" by chance."""
    width = end - start
    if width not in (64, 76) or start <= width or text[start - 1] != "\n":
        return False
    return compiled("[A-Za-z0-9+/]+").fullmatch(text, start - width - 1, start - 1) is not None


def _certainty_needed(value: str, prefixed: re.Match[str] | None) -> Certainty:
    """Returns how plainly `value` must be called a credential. The more it resembles an id, the more plainly."""
    if prefixed:
        body = prefixed["body"]
        if len(body) >= 24 and compiled(_PREFIX_OF_SECRET).search(prefixed["prefix"]):
            return Certainty.UNNAMED
        if compiled(_PREFIX_OF_OBJECT).fullmatch(prefixed["prefix"]):
            return Certainty.POSSIBLE
        if len(body) >= 32 and _is_mixed_case(body) and prefixed["prefix"].islower():
            return Certainty.UNNAMED
    if UUID.search(value) or len(value) < 20:
        return Certainty.CERTAIN
    return Certainty.POSSIBLE if _is_mixed_case(value) and len(value) >= 24 else Certainty.LIKELY


def _is_mixed_case(value: str) -> bool:
    return min(sum(map(str.isupper, value)), sum(map(str.islower, value))) >= len(value) // 6


def _is_address(text: str, start: int, end: int) -> bool:
    """Returns whether the word is part of a URL's host or path, a file name or a digest."""
    before = text[max(0, start - 12) : start]
    if compiled(_DIGEST_BEFORE).search(before) or re.match(r"(?i)//|sha\d+:|/?(?:[a-z_-]{3,}/){2}", text[start:end]):
        return True
    return bool(re.search(r"\w\.$", before) or re.match(r"\.[a-z]{2}|\.\.\.|…", text[end : end + 3]))


def credential_name_around(text: str, start: int, end: int) -> tuple[Certainty, str]:
    """Returns how surely `text[start:end]` is called a credential, and what to call it in a finding."""
    words = _split(_clause_before(text[max(0, start - _REACH) : start]))
    certainty = _named_before(words)
    if certainty is Certainty.UNNAMED and (after := compiled(_NAMED_AFTER).match(text, end)):
        words = _split(after[1])[:4]
        named = (_named_before(words[: index + 1]) for index, word in enumerate(words) if word in _NOUNS)
        certainty = max(named, default=certainty) if _NOT_CREDENTIALS.isdisjoint(words) else Certainty.DENIED
    issuer = next((_ISSUERS[word] for word in reversed(words) if word in _ISSUERS and word != "together"), None)
    return certainty, f"a credential for {issuer}" if issuer else "an API key or token"


def is_credential_name(name: str) -> bool:
    """Returns whether a variable of this name holds a credential: `openai_api_key` does, and `max_tokens` does not."""
    *qualifiers, noun = _split(name[-_REACH:]) or [""]
    if noun in ("key", "token"):
        if not qualifiers:
            return noun == "token"
        return qualifiers[-1] in ("session", "oauth", "jwt", "ssh") or _qualified(noun, qualifiers) is Certainty.CERTAIN
    is_flag = bool(qualifiers) and qualifiers[0] in ("is", "has", "use", "needs", "requires", "forgot", "reset")
    named = _NOUNS.get(noun) is Certainty.CERTAIN and noun != "authorization"
    return not is_flag and (named or noun in ("passwd", "passphrase", "accesstoken", "privatekey"))


def _split(text: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(text)]


def _clause_before(before: str) -> str:
    before = before.rstrip("\"' ")
    if lead := compiled(_VALUE_FIELD).search(before) or compiled(_LEADS_UP).search(before):
        before = before[: lead.start()].rstrip("\"': ") + ":"
    return compiled(_CLAUSE_END).split(before)[-1]


def _named_before(words: list[str]) -> Certainty:
    """Returns how surely the last of `words` name the value that follows them."""
    for between, word in enumerate(reversed(words[-_MOST_WORDS_BETWEEN - 1 :])):
        index = len(words) - 1 - between
        if word in _NOT_CREDENTIALS:
            return Certainty.DENIED if _LINKING_WORDS.issuperset(words[index + 1 :]) else Certainty.UNNAMED
        if word in _NOUNS:
            certainty = _qualified(word, words[max(0, index - 3) : index])
            if _LINKING_WORDS.issuperset(words[index + 1 :]):
                return certainty
            # Far from its name, a value that resembles an id is more likely to be one.
            return Certainty(max(certainty - 1, Certainty.UNNAMED))
    if len(words) >= 2 and words[-1] in ("with", "using") and not _ISSUERS.keys().isdisjoint(words[-4:]):
        return Certainty.POSSIBLE
    return Certainty.UNNAMED


def _qualified(noun: str, qualifiers: list[str]) -> Certainty:
    last = qualifiers[-1] if qualifiers else ""
    if last in _MAKES_PUBLIC or "public" in qualifiers:
        return Certainty.DENIED
    if last in _KEYED_OBJECTS and noun in ("key", "token"):
        return Certainty.UNNAMED
    if last in _MAKES_CERTAIN or not _ISSUERS.keys().isdisjoint(qualifiers[-2:]):
        return Certainty.CERTAIN
    return _NOUNS[noun]
