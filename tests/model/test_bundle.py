import msgspec
import pytest

from catalogctl.model.bundle import Bundle
from catalogctl.model.canonical_json import canonical
from catalogctl.model.digests import digest_of
from catalogctl.model.errors import Malformed, NewerFormat, WrongName
from catalogctl.model.manifest import TITLE
from tests.support.world import A, B, bundle, tool

BLOBS = {digest_of(blob): blob for item in (A, B) for blob in item.artifact.blobs}
MODEL, PROMPT = 1, 2


def read(manifest):
    return Bundle.read(manifest, lambda layers: [BLOBS[layer.digest] for layer in layers])


def layers_of(item):
    return msgspec.json.decode(item.artifact.manifest)["layers"]


def test_a_bundle_reads_back():
    assert read(A.artifact.manifest) == A
    assert (A.product, A.model.name, A.toolset.tools) == ("shop", "some-model", ())


def test_all_that_is_served_is_in_the_digest():
    options = [{"product": "other"}, {"tools": [tool()]}, {"catalog_ver": "1"}, {"eval_dataset": "cases"}]
    assert len({A.digest, B.digest, *(bundle("A", **option).digest for option in options)}) == 6


@pytest.mark.parametrize(
    ("edit", "error", "message"),
    [
        (lambda layers: layers.clear(), Malformed, "has no layers"),
        (lambda layers: layers.pop(PROMPT), Malformed, "gives the prompt system"),
        (lambda layers: layers[PROMPT].update(layers_of(B)[PROMPT]), Malformed, "gives the prompt system"),
        (lambda layers: layers.insert(1, layers_of(B)[PROMPT]), Malformed, "its content does not call for"),
        (lambda layers: layers.insert(1, layers.pop()), Malformed, "its content does not call for"),
        (lambda layers: layers[MODEL].update(urls=["elsewhere"]), Malformed, "its content does not call for"),
        (lambda layers: layers[MODEL].update(size=2**26), Malformed, "past the limit of 64 MiB"),
        (lambda layers: layers[MODEL].update(size=-1), Malformed, "negative size"),
        (lambda layers: layers[MODEL].update(annotations={TITLE: "model/../x.json"}), Malformed, "is not allowed"),
        (lambda layers: layers[MODEL].update(mediaType="text/plain"), Malformed, "no kind of member"),
        (lambda layers: layers[MODEL].update(mediaType="application/vnd.catalogctl.new.v1+json"), NewerFormat, "new"),
        (lambda layers: layers[MODEL].update(mediaType="application/vnd.catalogctl.model.v2+json"), NewerFormat, "2"),
    ],
)
def test_layers_must_be_exactly_the_members(edit, error, message):
    manifest = msgspec.json.decode(A.artifact.manifest)
    edit(manifest["layers"])
    with pytest.raises(error, match=message):
        read(canonical(manifest))


def test_a_member_is_no_bundle():
    with pytest.raises(WrongName, match="not a bundle"):
        read(A.members[0].artifact.manifest)
