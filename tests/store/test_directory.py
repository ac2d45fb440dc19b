import errno
import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from filelock import FileLock
from hypothesis import given, settings
from hypothesis import strategies as st

from catalogctl.model.digests import digest_of, hex_of
from catalogctl.model.errors import Denied, Malformed, Tampered, Unreachable
from catalogctl.model.manifest import Artifact
from catalogctl.model.tags import round_marker
from catalogctl.store import directory
from catalogctl.store.artifact_io import put_artifact
from catalogctl.store.layout_index import EMPTY_INDEX, LayoutIndex
from catalogctl.store.open import open_store
from catalogctl.util.concurrency import gather
from catalogctl.util.files import write_atomically
from tests.support.artifacts import TYPE, note

ONE, TWO = note("one"), note("two")


@pytest.fixture
def reopen(tmp_path):
    return lambda: open_store(str(tmp_path)).repository("shop")


@pytest.fixture
def repo(reopen):
    opened = reopen()
    put_artifact(opened, ONE, "head")
    return opened


@pytest.fixture
def index(tmp_path):
    return tmp_path / "shop" / "index.json"


def blob_path(root, data):
    return root / "shop/blobs/sha256" / hex_of(digest_of(data))


def python(code, *arguments):
    prelude = (
        "import os, sys\nfrom catalogctl.store.open import open_store\n"
        "from catalogctl.store.artifact_io import put_artifact\n"
        "from tests.support.artifacts import note\nrepo = open_store(sys.argv[1]).repository('shop')\n"
    )
    return subprocess.Popen([sys.executable, "-c", prelude + code, *map(str, arguments)], cwd=Path(__file__).parents[2])


def test_reads_write_nothing_and_wait_for_no_lock(repo, reopen, tmp_path):
    with FileLock(tmp_path / "shop" / ".lock"):
        before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
        assert reopen().get_manifest("head") == ONE.manifest
        assert open_store(str(tmp_path)).repository("other").tags() == []
        assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_a_read_only_folder_serves_readers_and_denies_writers(repo, tmp_path, tmp_path_factory):
    code = """import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from pathlib import Path
from catalogctl.model.errors import Denied
from catalogctl.store.directory import DirectoryRepository
one, two = note("one"), note("two")
put_artifact(open_store(sys.argv[2]).repository("warm-up"), one)  # Another user may not be able to import.
os.chdir(sys.argv[1])
if os.getuid() == 0:  # File modes do not bind root.
    os.setuid(65534)
repo = DirectoryRepository(Path("shop"))
assert repo.get_manifest("head") == one.manifest
for artifact in (one, two):
    with pytest.raises(Denied, match="permission denied"):
        put_artifact(repo, artifact, "next")
"""
    paths = [tmp_path, *tmp_path.rglob("*")]
    for path in paths:
        path.chmod(0o555)
    outcome = python(code, tmp_path, tmp_path_factory.mktemp("writable")).wait()
    for path in paths:
        path.chmod(0o755)
    assert outcome == 0


def test_a_lock_that_is_never_freed_is_an_error(repo, tmp_path, monkeypatch):
    monkeypatch.setattr(directory, "LOCK_SECONDS", 0.05)
    with FileLock(tmp_path / "shop" / ".lock"), ThreadPoolExecutor(1) as pool:
        failure = pool.submit(put_artifact, repo, TWO).exception()
    assert isinstance(failure, Unreachable) and "held the lock" in failure.message


def test_a_poll_sees_a_change_that_left_the_stat_key_alone(repo, reopen, monkeypatch):
    put_artifact(repo, TWO, "also")
    put_artifact(repo, ONE, "keep")
    real = os.fstat

    def within_one_tick(descriptor):
        status = real(descriptor)
        same = {"st_dev": 1, "st_ino": 1, "st_mtime_ns": 10**9, "st_ctime_ns": 10**9}
        return SimpleNamespace(st_mode=status.st_mode, st_size=status.st_size, **same)

    reader = reopen()
    for artifact in (TWO, ONE, TWO):
        put_artifact(repo, artifact, "head")
        with monkeypatch.context() as patch:
            patch.setattr(os, "fstat", within_one_tick)
            assert reader.get_manifest("head") == reader.get_manifest("head") == artifact.manifest


def test_a_settled_reader_sees_the_next_write(repo, reopen):
    reader = reopen()
    for _ in range(3):
        assert not reader.has_manifest("next")
        time.sleep(0.06)
    put_artifact(repo, TWO, "next")
    assert reader.has_manifest("next")


@pytest.mark.parametrize("damage", [b"", b"{}", b"[]", b'{"schemaVersion":2,"manifests":[{"dig', b"\xff\xfe", None])
def test_a_damaged_index_is_an_error_and_stays_as_it_is(repo, index, damage):
    index.unlink() if damage is None else index.write_bytes(damage)
    for call in (repo.tags, lambda: repo.has_manifest("head"), lambda: put_artifact(repo, TWO, "next")):
        with pytest.raises(Malformed, match="index is damaged"):
            call()
    assert (index.read_bytes() if index.exists() else None) == damage


def test_the_index_cannot_point_outside_the_layout(repo, index):
    index.write_text(index.read_text().replace(ONE.digest, "sha256:../../index.json"))
    with pytest.raises(Malformed, match="names no SHA-256 digest"):
        repo.get_manifest("head")


def test_altered_files_are_refused_then_healed(repo, tmp_path):
    blob_path(tmp_path, b"one").write_bytes(b"two")
    blob_path(tmp_path, ONE.manifest).write_bytes(TWO.manifest)
    for call in (lambda: repo.get_manifest("head"), lambda: repo.get_blob(digest_of(b"one"), 3)):
        with pytest.raises(Tampered):
            call()
    put_artifact(repo, ONE, "head")
    assert (repo.get_manifest("head"), repo.get_blob(digest_of(b"one"), 3)) == (ONE.manifest, b"one")


def test_a_tag_whose_manifest_is_gone_is_not_absent(repo, tmp_path):
    blob_path(tmp_path, ONE.manifest).unlink()
    assert repo.has_manifest("head") and not repo.has_manifest(ONE.digest)
    with pytest.raises(Tampered, match="missing"):
        repo.get_manifest("head")


def test_endless_files_are_refused(repo, tmp_path):
    os.truncate(blob_path(tmp_path, ONE.manifest), 2**32)
    with pytest.raises(Malformed, match="limit of 4 MiB"):
        repo.get_manifest("head")
    blob_path(tmp_path, b"one").unlink()
    os.mkfifo(blob_path(tmp_path, b"one"))
    with pytest.raises(Tampered, match="not a regular file"):
        repo.get_blob(digest_of(b"one"), 3)
    put_artifact(repo, ONE)


@pytest.mark.parametrize(
    ("number", "kind", "words"),
    [
        (errno.ENOSPC, Unreachable, "no space left"),
        (errno.EROFS, Denied, "read-only file system"),
        (errno.EACCES, Denied, "permission denied"),
    ],
)
def test_a_disk_that_refuses_is_named_and_nothing_is_lost(repo, tmp_path, monkeypatch, number, kind, words):
    def refuse(_):
        raise OSError(number, os.strerror(number))

    repo.put_blob(b"two")
    repo.put_blob(TWO.manifest)
    monkeypatch.setattr(os, "fsync", refuse)
    with pytest.raises(kind, match=words):
        repo.put_manifest(TWO.manifest, "head")
    assert repo.get_manifest("head") == ONE.manifest
    assert not list(tmp_path.rglob("*.tmp"))


def test_a_file_in_the_place_of_the_store_is_not_an_empty_store(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(Unreachable, match="not a directory"):
        open_store(str(tmp_path / "file")).repository("shop").get_manifest("head")


def test_a_kill_at_any_write_leaves_a_store_that_a_rerun_finishes(tmp_path):
    code = """
left, replace = int(sys.argv[2]), os.replace
def dying(*paths):
    global left
    left -= 1
    return os._exit(9) if left < 0 else replace(*paths)
os.replace = dying
put_artifact(repo, note("one"), "head")
"""
    writers = [python(code, tmp_path / str(writes), writes) for writes in range(7)]
    assert [writer.wait() for writer in writers] == [9] * 6 + [0]
    for writes in range(6):
        repo = open_store(str(tmp_path / str(writes))).repository("shop")
        assert not repo.has_manifest("head") and not repo.has_manifest(ONE.digest)
        put_artifact(repo, ONE, "head")
        assert repo.get_manifest("head") == ONE.manifest


def test_parallel_processes_and_threads_lose_nothing(tmp_path, reopen):
    code = """
from concurrent.futures import ThreadPoolExecutor
def write(number):
    name = f"{sys.argv[2]}.{number}"
    put_artifact(repo, note(name), name)
    put_artifact(repo, note(name), "head")
list(ThreadPoolExecutor(3).map(write, range(9)))
"""
    writers = [python(code, tmp_path, process) for process in range(4)]
    reader, seen = reopen(), set()
    while any(writer.poll() is None for writer in writers):
        earlier, seen = seen, set(reader.tags())
        assert earlier <= seen
        time.sleep(0.002)
    assert [writer.returncode for writer in writers] == [0] * 4
    names = [f"{process}.{number}" for process in range(4) for number in range(9)]
    assert all(reader.get_manifest(name) == note(name).manifest for name in names)


def test_what_other_tools_wrote_in_the_index_is_kept(repo, index):
    document = json.loads(index.read_text())
    foreign = {"mediaType": TYPE, "digest": "sha512:" + "0" * 128, "size": 1, "platform": {"os": "linux"}}
    index.write_text(
        json.dumps({**document, "manifests": [*document["manifests"], foreign], "annotations": {"a": "b"}})
    )
    put_artifact(repo, TWO, "head")
    document = json.loads(index.read_text())
    assert foreign in document["manifests"] and document["annotations"] == {"a": "b"}


@settings(max_examples=60)
@given(st.lists(st.tuples(st.sampled_from([None, "a", "b", "c"]), st.sampled_from("1234")), max_size=15))
def test_the_index_agrees_with_a_dictionary(puts):
    index, expected = LayoutIndex.parse(EMPTY_INDEX), {}
    for tag, name in puts:
        digest = digest_of(name.encode())
        index = index.adding([(TYPE, digest, 1, tag)])
        expected |= {digest: digest, tag or digest: digest}
        for view in (index, LayoutIndex.parse(index.data)):
            assert {reference: view.digest_at(reference) for reference in view.positions} == expected


def test_write_atomically_makes_folders_and_sets_the_mode(tmp_path):
    path = tmp_path / "a" / "b" / "key"
    write_atomically(path, b"old")
    write_atomically(path, b"new", mode=0o600)
    assert (path.read_bytes(), path.stat().st_mode & 0o777, list(path.parent.iterdir())) == (b"new", 0o600, [path])


def test_a_batch_is_seen_at_its_end_or_never(tmp_path):
    writer, reader = (open_store(str(tmp_path)).repository("shop") for _ in range(2))
    first, second = (Artifact(round_marker(name)) for name in ("first", "second"))
    with writer.batch():
        put_artifact(writer, first, "a")
        put_artifact(writer, second, "a")
        assert (writer.get_manifest("a"), writer.tags(), reader.tags()) == (second.manifest, ["a"], [])
    assert (reader.get_manifest("a"), reader.get_manifest(first.digest)) == (second.manifest, first.manifest)
    with pytest.raises(KeyboardInterrupt), writer.batch():
        put_artifact(writer, first, "b")
        raise KeyboardInterrupt
    assert writer.tags() == ["a"]


def test_gathered_calls_join_their_callers_batch(tmp_path):
    writer, reader = (open_store(str(tmp_path)).repository("shop") for _ in range(2))
    both_started = threading.Barrier(2, timeout=10)

    def put_and_read_the_other(own, other):
        put_artifact(writer, Artifact(round_marker(own)), own)
        both_started.wait()
        return writer.has_manifest(other)

    with writer.batch():
        assert gather(partial(put_and_read_the_other, *names) for names in ("ab", "ba")) == [True, True]
        assert reader.tags() == []
    assert reader.tags() == ["a", "b"]


def test_an_exclusive_batch_keeps_other_writers_out(tmp_path, monkeypatch):
    monkeypatch.setattr(directory, "LOCK_SECONDS", 0.05)
    writer, other = (open_store(str(tmp_path)).repository("shop") for _ in range(2))
    with writer.batch(exclusive=True), ThreadPoolExecutor() as pool:
        put_artifact(writer, Artifact(round_marker("a")), "a")
        with pytest.raises(Unreachable, match="another writer has held the lock"):
            pool.submit(put_artifact, other, Artifact(round_marker("b")), "b").result()
    put_artifact(other, Artifact(round_marker("b")), "b")
    assert writer.tags() == ["a", "b"]
