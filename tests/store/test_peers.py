"""The stores beside the real docker-registry, oras, crane and cosign."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import urllib3

from catalogctl.model.digests import digest_of
from catalogctl.store.artifact_io import put_artifact
from catalogctl.store.open import open_store
from catalogctl.store.referrers import index_referrers, list_referrers
from tests.support.artifacts import hasty_store, note
from tests.support.proxy import Proxy
from tests.support.registry import RealRegistry
from tests.support.tools import tool

SUBJECT = note("subject")
FIRST, SECOND = note("first", SUBJECT), note("second", SUBJECT)


def run(name, *arguments, **options):
    done = subprocess.run([tool(name), *arguments], capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def attach(repo, artifact):
    put_artifact(repo, artifact)
    assert index_referrers(repo, SUBJECT.digest, [artifact.descriptor])


def listed(repo):
    return {descriptor.digest for descriptor in list_referrers(repo, SUBJECT.digest)}


@pytest.fixture
def proxy(real_registry):
    with Proxy(real_registry.url) as running:
        yield running


def test_oras_carries_referrers_out_of_a_directory_and_back(tmp_path, registry_location, proxy):
    local = open_store(str(tmp_path / "out")).repository("shop")
    put_artifact(local, SUBJECT, "v1")
    attach(local, FIRST)
    put_artifact(local, SECOND)
    remote = f"{proxy.in_front_of(registry_location).removeprefix('http://')}/shop:v1"
    run("oras", "cp", "-r", "--from-oci-layout", f"{tmp_path}/out/shop:v1", "--to-plain-http", remote)
    assert listed(open_store(registry_location).repository("shop")) == {FIRST.digest, SECOND.digest}
    assert run("crane", "digest", remote) == SUBJECT.digest
    assert any(exchange.method == "PUT" and "/blobs/uploads/" in exchange.path for exchange in proxy.log)

    run("oras", "cp", "-r", "--from-plain-http", remote, "--to-oci-layout", f"{tmp_path}/back/shop:v1")
    back = open_store(str(tmp_path / "back")).repository("shop")
    put_artifact(back, note("more"), "v2")
    assert [back.get_manifest(name) for name in ("v1", FIRST.digest)] == [SUBJECT.manifest, FIRST.manifest]


def test_cosign_and_the_client_share_the_fallback_index(tmp_path, registry_location, proxy):
    repo = open_store(registry_location).repository("shop")
    put_artifact(repo, SUBJECT, "v1")
    attach(repo, FIRST)
    # With a key and no log cosign needs no public service; the proxy setting keeps any attempt on loopback.
    environment = {**os.environ, "COSIGN_PASSWORD": "", "HOME": str(tmp_path), "HTTPS_PROXY": proxy.url, "NO_PROXY": ""}
    options = {"cwd": tmp_path, "env": environment}
    reference = f"{proxy.in_front_of(registry_location).removeprefix('http://')}/shop@{SUBJECT.digest}"
    run("cosign", "generate-key-pair", **options)
    offline = ("--use-signing-config=false", "--tlog-upload=false")
    run("cosign", "sign", "--yes", "--key", "cosign.key", *offline, reference, **options)
    attach(repo, SECOND)
    assert len(listed(repo)) == 3
    assert any(exchange.method == "PUT" for exchange in proxy.log)


def test_attaching_works_after_garbage_collection(tmp_path):
    with RealRegistry(tmp_path) as registry:
        repo = hasty_store(registry.url).repository("shop")
        put_artifact(repo, SUBJECT, "v1")
        attach(repo, FIRST)
        registry.garbage_collect()
        assert repo.get_manifest(FIRST.digest) is None
        attach(repo, SECOND)
        assert listed(repo) == {SECOND.digest}


@pytest.mark.parametrize("fault", [500, 503, "reset", "lost-answer", "cut"])
def test_one_fault_at_any_request_is_survived(registry_location, proxy, fault):
    def work(product):
        repo = hasty_store(proxy.in_front_of(registry_location)).repository(product)
        put_artifact(repo, FIRST, "v1")
        assert index_referrers(repo, SUBJECT.digest, [FIRST.descriptor])
        assert (repo.get_manifest("v1"), repo.get_blob(digest_of(b"first"), 5)) == (FIRST.manifest, b"first")

    work("clean")
    count = len(proxy.log)
    assert count == 9
    for number in range(1, count + 1):
        proxy.reset()
        proxy.inject(fault, at=number)
        work(f"p{number}")
        assert len(proxy.log) > count


def test_the_proxy_runs_as_a_process(real_registry):
    command = [sys.executable, "-m", "tests.support.proxy", real_registry.url, "--delay", "0.01"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=Path(__file__).parents[2]) as process:
        try:
            url = process.stdout.readline().strip()
            repo = open_store(url).repository("nothing")
            assert not repo.has_manifest("a") and not repo.has_manifest("b")
            report = json.loads(urllib3.request("DELETE", f"{url}/_proxy/log").data)
            assert (report["count"], report["depth"]) == (2, 2)
        finally:
            process.kill()
