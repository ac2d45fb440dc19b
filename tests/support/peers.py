"""Runs the real cosign, oras and crane against what catalogctl wrote."""

import base64
import json
import os
import subprocess

import pytest

from tests.support.registry import free_port
from tests.support.shop import PRODUCT
from tests.support.tools import tool


@pytest.fixture
def peer(tmp_path):
    """Runs cosign, oras or crane. They need no public service here; the proxy keeps any attempt on loopback."""
    nowhere = f"http://127.0.0.1:{free_port()}"

    def run(name, *arguments, ok=True, password=""):
        settings = {"HOME": str(tmp_path), "COSIGN_PASSWORD": password}
        proxies = {"HTTPS_PROXY": nowhere, "HTTP_PROXY": nowhere, "NO_PROXY": "", "no_proxy": ""}
        done = subprocess.run(
            [tool(name), *map(str, arguments)],
            cwd=tmp_path,
            env=os.environ | settings | proxies,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert (done.returncode == 0) == ok, done.stderr
        return done.stdout.strip() if ok else done.stderr

    return run


BUNDLE_TYPE = "https://corp.example/attestations/catalog-bundle/v1"
SLSA_TYPE = "https://slsa.dev/provenance/v1"
SIGNATURE_TYPE = "https://sigstore.dev/cosign/sign/v1"
SIGN = ("cosign", "sign", "--yes", "--use-signing-config=false", "--tlog-upload=false")


def repository(location):
    return f"{location.removeprefix('http://')}/{PRODUCT}"


def trusting(name):
    return "--insecure-ignore-tlog", "--key", f"shop/keys/{name}.pub"


def attested(peer, reference, predicate_type):
    envelope = peer("cosign", "verify-attestation", *trusting("ci"), "--type", predicate_type, reference)
    statement = json.loads(base64.b64decode(json.loads(envelope.splitlines()[0])["payload"]))
    assert statement["predicateType"] == predicate_type
    return statement["predicate"]


def cosign_accepts_all(peer, repo, objects):
    bundle = next(item["digest"] for item in objects if item["kind"] == "bundle")
    assert len(objects) == 7
    for item in objects:
        # cosign passes a digest that the registry lacks, so crane fetches it.
        assert json.loads(peer("crane", "manifest", f"{repo}@{item['digest']}"))["artifactType"].endswith(
            f".{item['kind']}.v1+json"
        )
        peer("cosign", "verify", *trusting("ci"), f"{repo}@{item['digest']}")
    peer("cosign", "verify", *trusting("release"), f"{repo}:production")
    assert attested(peer, f"{repo}@{bundle}", SIGNATURE_TYPE) == {}
    assert "buildDefinition" in attested(peer, f"{repo}@{bundle}", SLSA_TYPE)
    predicate = attested(peer, f"{repo}@{bundle}", BUNDLE_TYPE)
    named = {predicate["bundleDigest"], *(member["digest"] for member in predicate["members"])}
    assert named == {item["digest"] for item in objects}
