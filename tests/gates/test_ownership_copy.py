import pytest

from catalogctl.audit.verify import verify_all
from catalogctl.fetch.reader import Reader
from catalogctl.model.errors import Untrusted
from catalogctl.model.names import OWNERS
from catalogctl.publish.copy.mirror import copy
from catalogctl.store.open import open_store
from tests.gates.test_ownership_bounds import REWORDED, SYSTEM, serve, world  # noqa: F401
from tests.support.memory_store import MemoryStore
from tests.support.world import PRODUCT, Killed


def test_a_copy_fails_if_the_chain_of_owners_does(world, tmp_path):  # noqa: F811
    serve(world, SYSTEM, REWORDED)
    world.forge(key=None, label=OWNERS, action="renew")
    with pytest.raises(Untrusted):
        copy(world.reader(), open_store(str(tmp_path / "mirror")), [PRODUCT])


def test_a_mirror_has_the_owners_before_any_label(world):  # noqa: F811
    serve(world, SYSTEM, REWORDED)
    mirror = MemoryStore()

    def kill(operation, reference):
        if operation.startswith("put") and reference == "production":
            raise Killed

    mirror.before_request = kill
    with pytest.raises(Killed):
        copy(world.reader(), mirror, [PRODUCT])
    mirror.before_request = None
    assert [result.error for result in verify_all(Reader(mirror, world.policy), [PRODUCT])] == [None]
