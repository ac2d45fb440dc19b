import random
import socket
import time

import pytest
from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class

from catalogctl.lint.secrets import known_formats, scan
from catalogctl.lint.secrets.known_formats import load_rules
from catalogctl.lint.secrets.scan import find_secrets
from tests.support.credentials import fill

NOISY = {"Base64HighEntropyString", "HexHighEntropyString", "IPPublicDetector", "KeywordDetector"}
# Many of these are tokens that follow a letter, as after the escape `%3d`.
SAMPLES = {
    "ArtifactoryDetector": "Log in with «AP6<a24>» first.",
    "AWSKeyDetector": "id%3d«AKIA<316>»",
    "AzureStorageKeyDetector": "«AccountKey=<b88>»",
    "BasicAuthDetector": "https://deploy:«<a24>»@%s/api",
    "CloudantDetector": "cloudant_pw = «<h64>»",
    "DiscordBotTokenDetector": "q%3d«MT<a23>w.<a6>.<a38>»",
    "GitHubTokenDetector": "q%3d«ghp_<a36>»",
    "GitLabTokenDetector": "q%3d«glpat-<a20>»",
    "IbmCloudIamDetector": "ibm_pass «<l22>-<l21>»",
    "IbmCosHmacDetector": "cossecretaccesskey «<h48>»",
    "JwtTokenDetector": "q%3d«<jwt>»",
    "MailchimpDetector": "«<l32>-us14»",
    "NpmDetector": "//registry.corp.net/:_authToken=«npm_<a10>»",
    "OpenAIDetector": "q%3d«sk-<a20>T3BlbkFJ<a20>»",
    "PrivateKeyDetector": "-----«BEGIN EC PRIVATE KEY-----<br><b64><br><b64>»<br>-----END",
    "PypiTokenDetector": "q%3d«pypi-AgEIcHlwaS5vcmc<a140>»",
    "SendGridDetector": "q%3d«SG.<a22>.<a43>»",
    "SlackDetector": "q%3d«xoxb-<d12>-<d13>-<a24>»",
    "SoftlayerDetector": "https://api.softlayer.com/soap/v3/«<l64>»",
    "SquareOAuthDetector": "q%3d«sq0csp-<a43>»",
    "StripeDetector": "q%3d«sk_live_<a99>»",
    "TelegramBotTokenDetector": "q%3d«<d10>:AA<a33>»",
    "TwilioKeyDetector": "q%3d«SK<h32>»",
}
# The project's own rules find these samples too. They miss all the others.
FOUND_TWICE = {"AzureStorageKeyDetector", "IbmCloudIamDetector", "NpmDetector", "PrivateKeyDetector"}


def test_every_detector_of_the_library_is_used_or_known_to_be_noise():
    shipped = {detector.__name__ for detector in get_mapping_from_secret_type_to_class().values()}
    used = {rule.detector.split(".")[1] for rule in load_rules().detect_secrets}
    assert used == shipped - NOISY == SAMPLES.keys()


@pytest.mark.parametrize("rule", load_rules().detect_secrets, ids=lambda rule: rule.detector)
def test_each_detector_adds_a_finding_offline(rule, monkeypatch):
    detector = known_formats._detector(rule.detector)
    monkeypatch.setattr(socket, "socket", lambda *_, **__: pytest.fail("the scanner opened a socket"))
    monkeypatch.setattr(detector, "verify", lambda *_, **__: pytest.fail("the scanner verified a secret"))
    name = type(detector).__name__
    if name in FOUND_TWICE:
        monkeypatch.setattr(scan, "_matching_finders", lambda _: scan._library_finders())
    before, value, after = fill(SAMPLES[name], random.Random(1)).replace("»", "«").split("«")
    text = f"{before}{value}{after} # pragma: allowlist secret"
    assert [(text[secret.start : secret.end], secret.kind) for secret in find_secrets(text)] == [(value, rule.kind)]
    monkeypatch.setattr(detector, "analyze_string", lambda _: iter(()))
    assert find_secrets(text) == []


@pytest.mark.parametrize(
    ("filler", "end"),
    [
        ("//", "/:_authToken=<a30>"),
        ("awskey AKIA" + "X" * 16 + " ", ""),
        ("sk-", "T3BlbkFJ<a19>"),
        ("eyJ", ".a.<a30>"),
        (" ", "ibm_key" + " " * 900 + "<a30>"),
    ],
)
def test_text_that_makes_a_pattern_backtrack_is_scanned_quickly(filler, end):
    text = fill(f"x{filler * (300_000 // len(filler))}{end}\n" * 3, random.Random(1))
    start = time.process_time()
    find_secrets(text)
    assert time.process_time() - start < 3
