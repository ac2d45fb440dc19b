import dataclasses
import hashlib
import pickle
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from catalogctl.lint.secrets.scan import MASK, find_secrets, mask_secrets
from catalogctl.lint.secrets.secret import Secret
from tests.support.corpus import CORPUS, needs_corpus
from tests.support.credentials import KINDS, in_json, in_prose, in_yaml, make_credential

WEAK = "Winter" + "2031!"
EVERY_KIND = "\n\n".join(make_credential(kind).text for kind in KINDS)


def test_a_finding_names_its_kind_and_holds_no_value():
    value = make_credential("anthropic").value
    [secret] = find_secrets(in_prose(value))
    assert secret.kind == "an Anthropic API key"
    assert value[20:40] not in repr(secret)
    assert value[20:40].encode() not in pickle.dumps(secret)
    with pytest.raises(dataclasses.FrozenInstanceError):
        secret.start = 0


@pytest.mark.parametrize("kind", ["groq", "password", "rsa-key"])
def test_a_fingerprint_follows_the_value(kind):
    text = make_credential(kind).text
    fingerprints = {find_secrets(wrap(text))[0].fingerprint for wrap in (str, in_prose, in_json, in_yaml)}
    assert len(fingerprints) == 1
    assert find_secrets(make_credential(kind, seed=1).text)[0].fingerprint not in fingerprints


def test_fingerprints_keep_their_format():
    salt = b"catalogctl secret fingerprint v1\0"
    strong = make_credential("groq").value
    assert find_secrets(strong)[0].fingerprint == "f" + hashlib.sha256(salt + strong.encode()).hexdigest()[1:16]
    for weak in (WEAK, "maple-otter-granite-violin", "CorrectHorseBatteryStaple2031"):
        slow = hashlib.scrypt(hashlib.sha256(salt + weak.encode()).digest(), salt=salt, n=2**13, r=8, p=1, dklen=8)
        assert Secret.of(weak, 0, len(weak), "a password").fingerprint == "f" + slow.hex()[1:]


def test_masking_changes_only_the_values():
    text = f"Ünïcode \ud800 {make_credential('xai').value}, password: {WEAK}\n"
    assert mask_secrets(text) == f"Ünïcode \ud800 {MASK}, password: {MASK}\n"


def test_threads_agree_and_open_no_socket(monkeypatch):
    find_secrets(EVERY_KIND)
    monkeypatch.setattr(socket, "socket", lambda *_, **__: pytest.fail("the scanner opened a socket"))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(find_secrets, [EVERY_KIND] * 8))
    assert len(results[0]) == len(KINDS)
    assert all(result == results[0] for result in results)


def test_detect_secrets_is_loaded_only_for_a_likely_credential_that_no_own_rule_found():
    script = (
        "import sys; from catalogctl.lint.secrets.scan import find_secrets\n"
        "for text in sys.argv[1:]: find_secrets(text); print('detect_secrets' in sys.modules)"
    )
    token = make_credential("github").value
    texts = ["Set the API key to ghp_" + "x" * 36, token, f"q%3d{token}"]
    loaded = subprocess.check_output([sys.executable, "-c", script, *texts], text=True).split()
    assert loaded == ["False", "False", "True"]


def test_nothing_is_skipped_on_a_huge_line_or_among_many_hits():
    value = make_credential("groq").value
    assert len(find_secrets("word " * 800_000 + "password" + " " * 997 + value)) == 1
    assert len(find_secrets(",".join([value] * 2000))) == 2000
    assert len(find_secrets(",".join([make_credential("redis-url").text] * 500))) == 500


PIECES = [make_credential(kind).text for kind in KINDS[::3]] + ["password", "key", ": ", '"', "\\n", "\\", "://", "@"]


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=4), max_size=12).map("".join))
def test_findings_are_in_order_and_apart(text):
    secrets = find_secrets(text)
    assert all(0 <= secret.start < secret.end <= len(text) for secret in secrets)
    assert all(first.end <= second.start for first, second in pairwise(secrets))


@needs_corpus
def test_public_files_have_no_findings():
    files = [path for path in CORPUS.rglob("*") if path.is_file()]
    assert files
    assert [path.name for path in files if find_secrets(path.read_text("utf-8", "replace"))] == []
