"""Made-up credentials in their issuers' shapes, generated from a seed so that none is ever stored."""

import base64
import json
import random
import re
import string
import textwrap
import uuid
from typing import NamedTuple

import yaml

_ALPHABETS = {
    "a": string.ascii_letters + string.digits,
    "l": string.ascii_lowercase + string.digits,
    "U": string.ascii_uppercase + string.digits,
    "L": string.ascii_letters,
    "h": "0123456789abcdef",
    "d": string.digits,
    "u": string.ascii_letters + string.digits + "-_",
    "b": string.ascii_letters + string.digits + "+/",
    "3": string.ascii_uppercase + "234567",
}

# <a20> is twenty characters of alphabet "a". Where there are «marks», only what is between them is the secret.
_TEMPLATES = {
    "openai": "sk-proj-<u74>T3BlbkFJ<u74>",
    "openai-legacy": "sk-<a20>T3BlbkFJ<a20>",
    "openai-service-account": "sk-svcacct-<u120>",
    "anthropic": "sk-ant-api03-<u93>AA",
    "google": "AIzaSy<u33>",
    "groq": "gsk_<a52>",
    "xai": "xai-<a80>",
    "hugging-face": "hf_<L34>",
    "replicate": "r8_<a37>",
    "openrouter": "sk-or-v1-<h64>",
    "perplexity": "pplx-<a48>",
    "fireworks": "fw_<a24>",
    "cerebras": "csk-<l48>",
    "nvidia": "nvapi-<u64>",
    "bedrock": "ABSK<b127>=",
    "azure-openai": "<a52>JQQJ99BAAC<a5>XJ3w3AAABACOG<a4>",
    "azure-openai-legacy": "the Azure OpenAI key «<h32>»",
    "mistral": "the Mistral key «<a32>»",
    "cohere": "COHERE_API_KEY=«<a40>»",
    "together": "tgp_v1_<u43>",
    "together-legacy": "the Together API key «<h64>»",
    "deepseek": "sk-<h32>",
    "pinecone": "pcsk_<a6>_<a63>",
    "langsmith": "lsv2_pt_<h32>_<h10>",
    "langfuse": "sk-lf-<uuid>",
    "voyage": "pa-<u43>",
    "jina": "jina_<h32><a28>",
    "tavily": "tvly-dev-<a32>",
    "firecrawl": "fc-<h32>",
    "elevenlabs": "sk_<h48>",
    "runpod": "rpa_<a46>",
    "fal": "<uuid>:<h32>",
    "aws-key-id": "AKIA<316>",
    "aws-secret": "the AWS secret access key «<b40>»",
    "google-oauth": "ya29.a0<u120>",
    "google-client-secret": "GOCSPX-<u28>",
    "azure-client-secret": "<a3>8Q~<u33><a1>",
    "azure-storage": "DefaultEndpointsProtocol=https;AccountName=acme;AccountKey=«<b86>==»;EndpointSuffix=core",
    "azure-sas": "https://acme.blob.example.net/c?sv=2024-11-04&sp=r&sig=«<a43>%3D»",
    "alibaba": "LTAI<a20>",
    "digitalocean": "dop_v1_<h64>",
    "cloudflare": "the Cloudflare API token «<a1><u39>»",
    "databricks": "dapi<h32>",
    "heroku": "HEROKU_API_KEY=«<uuid>»",
    "fly": "fo1_<u43>",
    "netlify": "nfp_<a36>",
    "supabase": "sbp_<h40>",
    "planetscale": "pscale_tkn_<u43>",
    "vault": "hvs.<u95>",
    "doppler": "dp.st.prd.<a43>",
    "terraform": "<a14>.atlasv1.<a67>",
    "pulumi": "pul-<h40>",
    "tailscale": "tskey-auth-<a12>CNTRL-<a32>",
    "age": "AGE-SECRET-KEY-1<U58>",
    "github": "ghp_<a36>",
    "github-app": "ghs_<a36>",
    "github-fine-grained": "github_pat_11<a20>_<a59>",
    "gitlab": "glpat-<u20>",
    "gitlab-runner": "GR1348941<a20>",
    "atlassian": "ATATT3xFfGF0<u171>=<U8>",
    "circleci": "CCIPAT_<a22>_<h40>",
    "npm": "npm_<a36>",
    "pypi": "pypi-AgEIcHlwaS5vcmc<u140>",
    "rubygems": "rubygems_<h48>",
    "nuget": "oy2<l43>",
    "crates": "cio<a32>",
    "docker-hub": "dckr_pat_<u27>",
    "artifactory": "AKCp<a69>",
    "slack": "xoxb-<d12>-<d13>-<a24>",
    "slack-app": "xapp-1-A<U10>-<d13>-<h64>",
    "slack-webhook": "https://hooks.slack.com/services/«T<U10>/B<U10>/<a24>»",
    "discord": "MT<a23>w.<a6>.<u38>",
    "discord-webhook": "https://discord.com/api/webhooks/<d18>/«<u68>»",
    "telegram": "<d10>:AA<u33>",
    "stripe": "sk_live_<a99>",
    "stripe-webhook": "whsec_<a32>",
    "square": "sq0csp-<u43>",
    "shopify": "shpat_<h32>",
    "twilio": "SK<h32>",
    "sendgrid": "SG.<u22>.<u43>",
    "mailgun": "key-<h32>",
    "mailchimp": "<h32>-us14",
    "resend": "re_<a8>_<a24>",
    "notion": "ntn_<d11><a35>",
    "linear": "lin_api_<a40>",
    "airtable": "pat<a14>.<h64>",
    "figma": "figd_<u40>",
    "hubspot": "pat-na1-<uuid>",
    "postman": "PMAK-<h24>-<h34>",
    "sentry": "sntryu_<h64>",
    "grafana": "glsa_<a32>_<h8>",
    "new-relic": "NRAK-<U27>",
    "datadog": "DD_API_KEY=«<h32>»",
    "unknown-issuer": "acme_<a40>",
    "jwt": "<jwt>",
    "bearer-header": "Authorization: Bearer «<a40>»",
    "basic-header": "Authorization: Basic «<basic>»",
    "postgres-url": "postgresql://app:«<a18>»@db.example.com:5432/orders",
    "mongodb-url": "mongodb+srv://app:«<a16>»@cluster0.example.net/shop",
    "redis-url": "rediss://:«<a24>»@cache.example.com:6380",
    "sql-server": "Server=db;User Id=app;Password=«<a8>7!<a8>»;Encrypt=true",
    "password": "the password «<L5>4#<a9>»",
    "rsa-key": "<pem:RSA PRIVATE KEY>",
    "ec-key": "<pem:EC PRIVATE KEY>",
    "pkcs8-key": "<pem:PRIVATE KEY>",
    "encrypted-key": "<pem:ENCRYPTED PRIVATE KEY>",
    "openssh-key": "<pem:OPENSSH PRIVATE KEY>",
    "pgp-key": "<pem:PGP PRIVATE KEY BLOCK>",
}
KINDS = tuple(_TEMPLATES)


class Credential(NamedTuple):
    text: str  # The secret with whatever has to stand beside it, such as the rest of its URL.
    value: str


def make_credential(kind, seed=0):
    chance = random.Random(f"{kind}/{seed}")
    marked = fill(_TEMPLATES[kind], chance)
    value = re.search("«(.*)»", marked, re.DOTALL)
    return Credential(re.sub("[«»]", "", marked), value[1] if value else marked)


def fill(template, chance):
    """`template` with random text for each <field>."""
    return re.sub(r"<(uuid|jwt|basic|pem:[A-Z0-9 ]+|[a-zA-Z3]\d+)>", lambda field: _field(field[1], chance), template)


def in_prose(text):
    return f"When the customer asks for a refund, call the service with {text} and report what it says.\n"


def in_json(text):
    return json.dumps({"name": "refund", "description": f"Calls the service.\n{text}\nBe brief."}, indent=2)


def in_yaml(text):
    return yaml.safe_dump({"name": "refund", "notes": text}, width=10_000)


def _field(name, chance):
    if name == "uuid":
        return str(uuid.UUID(int=chance.getrandbits(128), version=4))
    if name == "basic":
        return base64.b64encode(fill("deploy:<a16>", chance).encode()).decode()
    if name == "jwt":
        parts = (b'{"alg":"HS256"}', fill('{"sub":"<h12>"}', chance).encode(), chance.randbytes(32))
        return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)
    if name.startswith("pem:"):
        body = "\n".join(textwrap.wrap(base64.b64encode(chance.randbytes(301)).decode(), 64))
        return f"-----BEGIN {name[4:]}-----\n«{body}»\n-----END {name[4:]}-----"
    return "".join(chance.choices(_ALPHABETS[name[0]], k=int(name[1:])))
