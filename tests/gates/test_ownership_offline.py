import json
import shutil

from catalogctl import Resolver
from catalogctl.model.names import OWNERS
from tests.gates.test_ownership_bounds import REWORDED, SYSTEM, serve, world  # noqa: F401
from tests.support.world import PRODUCT


def test_the_last_known_good_has_an_edit_that_the_tag_of_owners_is_behind(world, tmp_path):  # noqa: F811
    serve(world, SYSTEM, REWORDED)
    assert not world.reader().head(PRODUCT, OWNERS).hinted
    (tmp_path / "trust.json").write_text(json.dumps(world.document))
    # The second start remembers the newest record, and so reads none of the rounds below it.
    for source in ("published", "published", "last-known-good"):
        if source != "published":
            shutil.rmtree(tmp_path / "registry")
        with Resolver(tmp_path / "registry", trust=tmp_path / "trust.json") as resolver:
            release = resolver.resolve(PRODUCT, "us")
            assert (release.bundle_digest, release.source) == (REWORDED.digest, source)
