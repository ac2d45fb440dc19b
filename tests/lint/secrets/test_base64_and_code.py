"""Credentials inside base64 are found, and code and public ids are not taken for credentials."""

import base64
import json
import random
import string
import textwrap
from urllib.parse import quote

import pytest

from catalogctl.lint.secrets.scan import find_secrets, mask_secrets
from tests.support.credentials import in_json, in_prose, in_yaml, make_credential


def service_account(project="shop"):
    key = make_credential("rsa-key").text
    return json.dumps({"type": "service_account", "project_id": project, "private_key": key, "note": "???>>>" * 3})


def encoded(text, encoding="utf-8"):
    return base64.b64encode(text.encode(encoding)).decode()


def wrapped(text, width, between="\n"):
    return between.join(text[start : start + width] for start in range(0, len(text), width))


LAYOUTS = {
    "one line": str,
    "no padding": lambda text: text.rstrip("="),
    "for URLs": lambda text: text.translate(str.maketrans("+/", "-_")),
    "76 columns": lambda text: wrapped(text, 76),
    "CRLF": lambda text: wrapped(text, 64, "\r\n"),
    "odd columns": lambda text: wrapped(text, 13),
    "spaces": lambda text: wrapped(text, 60, " "),
    "groups of four": lambda text: wrapped(text, 4, " "),
    "indented": lambda text: "data: |\n" + textwrap.indent(wrapped(text, 70), "    "),
    "block quote": lambda text: textwrap.indent(wrapped(text, 70), "> "),
    "comment": lambda text: textwrap.indent(wrapped(text, 70), "// "),
    "joined strings": lambda text: '"' + wrapped(text, 50, '" +\n  "') + '"',
    "continued lines": lambda text: wrapped(text, 50, "\\\n"),
    "list": lambda text: textwrap.indent(wrapped(text, 50), "- "),
    "after a long word": lambda text: "Configuration\n" + wrapped(text, 76),
    "data URL": lambda text: "data:application/json;base64," + text,
    "in a path": lambda text: "https://example.com/a/" + text,
    "percent escapes": lambda text: "?sa=" + quote(wrapped(text, 76), safe=""),
    "escaped slashes": lambda text: text.replace("/", "\\/"),
    "twice": encoded,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("project", ["a", "ab", "abc", "京都"])
def test_a_service_account_is_found_however_its_base64_is_laid_out(layout, project):
    account = json.dumps(json.loads(service_account(project)), ensure_ascii=False)
    for wrap in (in_prose, in_json, in_yaml):
        text = wrap(LAYOUTS[layout](encoded(account)))
        assert "a private key in base64" in [secret.kind for secret in find_secrets(text)]
        assert len(mask_secrets(text)) < len(wrap("")) + 250


@pytest.mark.parametrize("kind", ["anthropic", "groq", "redis-url", "rsa-key"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_other_credentials_are_found_in_base64(kind, encoding):
    assert len(find_secrets("value: " + wrapped(encoded(make_credential(kind).text, encoding), 76))) == 1


def test_base64_without_a_credential_passes():
    image = base64.b64encode(random.Random(0).randbytes(300_000)).decode()
    account = encoded(json.dumps({"type": "service_account", "private_key": "YOUR_KEY", "project_id": "shop"}))
    for text in (image, account, encoded("An ordinary sentence about a password. " * 9)):
        assert find_secrets(f"{text}\n\nAnd wrapped:\n\n{wrapped(text, 76)}") == []


CODE = """password VARCHAR(128) NOT NULL,
password NVARCHAR2(64 CHAR) NOT NULL
`password` VARBINARY(256));
password VARCHAR2(30),email VARCHAR2(30)
passcode DECIMAL(10, 2)
password: LowCardinality(FixedString(32))
password utf8mb4_bin
password = Column(String(128), nullable=False)
password: z.string().min(8).max(128),
password [32]byte
password: Option<Vec<u8>>,
password: Uint8Array
password: bytes32
password: SHA256(salt+pw)
password=MD5(input)
password: PBKDF2WithHmacSHA256
password = RANDOM_BYTES(16)
'password' => 'required|string|min:8',
password minLength=8
password length>=8""".splitlines()


def generated(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length))


HEX_32, HEX_40 = generated(32, "0123456789abcdef"), generated(40, "0123456789abcdef")
PUBLIC_IDS = [
    f"uses: acme/configure-aws-credentials@{HEX_40}",
    f"uses: acme/create-app-token@{HEX_40} # v1",
    f'"token": "0x{HEX_40}"',
    f"token mint: {generated(44)}",
    f"spreadsheet key: {generated(44)}",
    f"folder_token: {generated(27)}",
    f"Stripe price key: price_{generated(24)}",
    f"Deploy to team_{generated(32)}.",
    f"api_key: phc_{generated(43)}",
    f"Twilio auth: AC{HEX_32}",
    f"Make a Cloudflare token for zone {HEX_32}.",
]


@pytest.mark.parametrize("text", CODE + PUBLIC_IDS)
def test_code_and_public_ids_pass(text):
    assert find_secrets(text) == []


@pytest.mark.parametrize(
    "text",
    [
        "password VARCHAR(128) DEFAULT 'x'; -- the password is " + "Winter" + "2031!",
        "password: " + "Xq(7zK2" + "vB9w)Jt",
        "password: " + "Winter(" + "2031)!x",
        f"api_key: team_{generated(32)}",
        f"The API key for the account is {HEX_32}",
        f"The token for zone {HEX_32} is {generated(40)}. api_key: {generated(40)}",
        f"document secret: {generated(32)}",
        f"the wallet's secret: 0x{generated(64, '0123456789abcdef')}",
    ],
)
def test_credentials_that_resemble_them_are_still_found(text):
    assert find_secrets(text)
