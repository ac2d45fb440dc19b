"""A push grows no faster than its members."""

from concurrent.futures import ThreadPoolExecutor

from catalogctl.fetch.find_evidence import listed
from catalogctl.model.statement import SIGNATURE
from catalogctl.publish.attach_statement import MAX_SUBJECTS
from catalogctl.store.artifact_io import put_artifact
from catalogctl.store.directory import DirectoryStore
from catalogctl.store.layout_index import LayoutIndex
from tests.support.world import PRODUCT, A, World, bundle


def test_each_subject_gets_a_statement_of_bounded_size(world):
    bundles = [bundle(f"Text {number}") for number in range(MAX_SUBJECTS)]
    world.push(*bundles)
    content = world.reader().product(PRODUCT)
    for digest in {each.digest for item in bundles for each in (item, *item.members)}:
        [signature] = [found for found in listed(content, [digest]) if found.statement.about(digest, SIGNATURE)]
        assert signature.signer.names == {"publisher"}
        assert len(signature.statement.subjects) <= MAX_SUBJECTS


def test_a_directory_index_is_not_written_for_each_member(tmp_path, monkeypatch):
    sizes, adding = [], LayoutIndex.adding
    monkeypatch.setattr(LayoutIndex, "adding", lambda index, new: sizes.append(len(new)) or adding(index, new))
    world = World(DirectoryStore(tmp_path))
    world.push(A)
    # All content with most statements, the bundle's signature, its list, the members' tags and lists, and its tag.
    assert len(sizes) == 5
    assert world.refusal(A) is None


def test_a_batch_does_not_hold_back_another_thread(tmp_path):
    repository = DirectoryStore(tmp_path).repository(PRODUCT)
    with repository.batch(), ThreadPoolExecutor() as pool:
        pool.submit(put_artifact, repository, A.artifact, "now").result()
        assert DirectoryStore(tmp_path).repository(PRODUCT).has_manifest("now")
