import json
import shutil

from catalogctl import Resolver
from catalogctl.model.names import OWNERS
from tests.gates.operators import REWORDED, SYSTEM, serve
from tests.support.world import PRODUCT


def test_the_last_known_good_has_an_edit_that_the_tag_of_owners_is_behind(operated, tmp_path):
    serve(operated, SYSTEM, REWORDED)
    assert not operated.reader().head(PRODUCT, OWNERS).hinted
    (tmp_path / "trust.json").write_text(json.dumps(operated.document))
    # The second start remembers the newest record, and so reads none of the rounds below it.
    for source in ("published", "published", "last-known-good"):
        if source != "published":
            shutil.rmtree(tmp_path / "registry")
        with Resolver(tmp_path / "registry", trust=tmp_path / "trust.json") as resolver:
            release = resolver.resolve(PRODUCT, "us")
            assert (release.bundle_digest, release.source) == (REWORDED.digest, source)
