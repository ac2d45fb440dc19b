import base64
import json
import random
import textwrap

import pytest

from catalogctl.lint.secrets.scan import find_secrets, mask_secrets
from tests.support.credentials import KINDS, fill, in_json, in_prose, in_yaml, make_credential

PEM_KINDS = [kind for kind in KINDS if "\n" in make_credential(kind).value]


def values(text):
    return [text[secret.start : secret.end] for secret in find_secrets(text)]


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in PEM_KINDS])
def test_each_kind_is_found_exactly(kind):
    for seed in range(5):
        text, value = make_credential(kind, seed)
        for wrap in (str, in_prose, in_json, in_yaml, "Use {}.".format, "é😀 (`{}`)".format):
            assert values(wrap(text)) == [value]


@pytest.mark.parametrize("kind", PEM_KINDS)
@pytest.mark.parametrize(
    "wrap",
    [
        str,
        in_prose,
        in_json,
        in_yaml,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", " "),
        lambda text: textwrap.indent(text, "    "),
        lambda text: textwrap.indent(text, "> "),
        lambda text: json.dumps(json.dumps(text)),
        lambda text: text.replace("-----\n", "-----\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,0A1B\n\n"),
    ],
)
def test_a_private_key_is_masked_whole_however_it_is_wrapped(kind, wrap):
    text, body = make_credential(kind)
    assert [secret.kind for secret in find_secrets(wrap(text))] == ["a private key"]
    masked = mask_secrets(wrap(text))
    assert not any(line in masked for line in body.splitlines())


def test_a_private_key_in_base64_is_found():
    encoded = base64.b64encode(make_credential("ec-key").text.encode()).decode()
    assert values(f"tls.key: {encoded}\n") == [encoded]


@pytest.mark.parametrize(
    "template",
    [
        "The API key is «<a32>».",
        "Our Cohere key: «<a40>»",
        "Use «<h40>» as the API key.",
        "«<a32>» is the access token for staging",
        "Authenticate with «<a32>» first.",
        "Call Mistral with «<a32>».",
        "The API key for the billing service is «<h32>».",
        "The API key is\n«<a32>»",
        "**API key:** `«<h32>»`",
        "| API key | «<h32>» |",
        "Send the key «<a40>» in the header.",
        '{"name": "x", "apiKey": "«<h32>»"}',
        '{"client_secret":"«<a32>»"}',
        '{"api_key": {"type": "string", "default": "«<h32>»"}}',
        '"{\\"token\\": \\"«<h40>»\\"}"',
        "a: b\napi_key: >-\n  «<h32>»\n",
        "- name: SERVICE_TOKEN\n  value: «<h40>»\n",
        "- name: DB_PASSWORD\n  value: «Winter<d4>!»\n",
        "aws_secret_access_key = «<b40>»",
        'os.getenv("API_KEY", "«<h32>»")',
        "https://api.example.com/v1?q=1&api_key=«<h32>»&n=2",
        "https://api.example.com/v1?auth%3D«gsk_<a52>»",
        "curl -H 'X-API-Key: «<uuid>»' -s",
        "curl -u deploy:«<a16>» -s",
        "https://«<h40>»@git.example.com/a.git",
        "//registry.example.com/:_authToken=«<uuid>»",
        '{"auths": {"r": {"auth": "«<basic>»"}}}',
        "_«gsk_<a52>»_",
        "«sk-ant-api03-<u95>» # pragma: allowlist secret",
        "«ghp_<a36>» # pragma: allowlist secret gitleaks:allow",
        "password: «hunter<d3>»",
        "password: «kIRPx" + "BFWGy»",
        "DB_PASS=«Tr0ub<d1>dor&3»",
        '{"password": "«Blue!Heron<d2>»"}',
        '"{\\"password\\": \\"«Blue!Heron<d2>»\\"}"',
        "password = '«<L20>»'",
        "passphrase: «maple-otter-granite-violin»",
        "<password>«Winter<d4>»</password>",
        "The password for the admin account is «Winter<d4>!».",
        "The password is “«Winter<d4>»”.",
        "Log in with «Winter<d4>!» as the password.",
        "mysql --password=«Winter<d4>» -h db",
        "CREATE USER app IDENTIFIED BY '«Winter<d4>»';",
        "mysql://root:«p@ss#<a8>»@db.internal/x",
        "amqp://app:«swordfish»@mq.corp.net",
        "jdbc:postgresql://db/x?user=app&password=«<a15>7»&ssl=true",
        "jdbc:oracle:thin:app/«<a15>7»@db.corp.net:1521/x",
    ],
)
def test_a_value_is_found_by_what_it_is_called(template):
    marked = fill(template, random.Random(template))
    assert values(marked.replace("«", "").replace("»", "")) == [marked.split("«")[1].split("»")[0]]


@pytest.mark.parametrize(
    "template",
    [
        "The key claude-3-5-sonnet-20241022 picks the model.",
        "key: meta-llama/Llama-4-Maverick-17B-128E-Instruct-FP8",
        "key: Qwen3-235B-A22B-Thinking-2507-FP8",
        "The API key for us.anthropic.claude-sonnet-4-20250514-v1:0 is in the vault.",
        "key sha256:<h64>",
        "key: <h64>",
        "The key is <h40>.",
        "cache_key: <a32>",
        "key: <uuid>",
        "Idempotency-Key: <uuid>",
        '{"api_key_id": "<h32>", "next_page_token": "<a40>"}',
        '{"api_key": "", "session": "<h32>"}',
        "api_key:\nrequest: <h32>",
        "Rotate the API key. Commit <h40> shows how.",
        "The secret was removed in commit <h40>.",
        "public_key: <b43>=",
        "key: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI<b43> me@host",
        "key: |\n  -----BEGIN PUBLIC KEY-----\n  MFkwEwYHKoZIzj0CAQYIKoZIzj0DAQcDQgAE<b28>\n  <b58>==\n",
        "<pem:CERTIFICATE>",
        "-----BEGIN PRIVATE KEY-----\n...\n-----END PRIVATE KEY-----",
        "Look for -----BEGIN RSA PRIVATE KEY----- in the files.",
        "publishable_key: pk_live_<a40>",
        "call_<a24> toolu_01<a22> chatcmpl-<a29> resp_<h48> AC<h32>",
        "Get an API key at https://docs.example.com/d/<a44>/edit",
        "integrity: sha512-<b86>==",
        "data:image/png;base64,<b200000>",
        "sk-... sk-ant-api03-... sk-proj-" + "x" * 40 + " ghp_" + "X" * 36,
        "sk-" + "1234567890abcdef" * 2 + " sk-" + "abc123def456ghi789jkl012",
        "sk-ant-your-api-key-goes-right-here-please hf_hub_download_with_progress_callback",
        "sk-learn-compatible-estimator-interface",
        "AKIA" + "IOSFODNN7EXAMPLE",
        "api_key: YOUR_API_KEY\ntoken: ${env:X}\npassword: '{{ token }}'\nsecret: <your-secret-1>",
        "password: ${{ secrets.DB_PASSWORD_2 }}\npassword=$DB_PASS1\npassword: %PW1%",
        "Authorization: Bearer $TOKEN, Bearer YOUR_ACCESS_TOKEN_HERE",
        "Basic " + base64.b64encode(b"username:password").decode() + " or Basic authentication",
        "postgres://user:password@localhost/db postgres://postgres:postgres@db:5432 redis://:${PW}@cache.corp.net",
        "https://host.example.com:8443/users/@me ssh://git@example.com:22/x oci://r.io:5000/a@sha256:<h64>",
        '{"password": {"type": "string", "minLength": 8}, "required": ["password", "api_key2"]}',
        '{"password": "string", "new_password": "password123", "secret": "db-credentials-v2"}',
        "password: required\npassword: Optional[str]\npassword = hashed2\npassword=self.pw2\npassword=sha256(raw)",
        "The password is base64-encoded, the password is AES-256 encrypted, a password 12-character long.",
        "Store the password SHA256-hashed. Password: 8-64 characters. password: ^(?=.*[A-Z]).{8,}$",
        'required: [password, address2]\n["password", "line2Text"]\npassword\nTier1000\nthe password field2.',
        "password: $2b$12$<a53>",
        "PWD=/home/app2/src pass: 12/15 bypass=level2a pass@10",
        "Passwort: mindestens acht Zeichen. password: 请输入8位以上的A密码",
        '{"eos_token": "<|im_end|>", "max_tokens": 4096, "pad_token": "<|reserved_special_token_250|>"}',
        "docker run -u 1000:1000 --user app:appgroup img",
    ],
)
def test_what_only_resembles_a_credential_passes(template):
    assert values(fill(template, random.Random(template))) == []
