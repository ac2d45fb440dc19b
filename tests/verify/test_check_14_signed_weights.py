"""Check 14: a builder signed the weights and the image."""

import pytest

from catalogctl.model.errors import GateClosed
from tests.verify.scene import ELSEWHERE, IMAGE, PRODUCT, WEIGHTS, A, Scene, bundle, failed, passed


def self_hosted(weight_uri=f"models/m@{WEIGHTS}"):
    return bundle(weight_digest=WEIGHTS, weight_uri=weight_uri, serving_image=f"vllm@{IMAGE}")


def signed(item, *signatures):
    scene = Scene(production={"signedWeights": True})
    scene.promote(item, evidence=[scene.sign(key, subject) for key, subject in signatures])
    return scene


BOTH = ("builder", WEIGHTS), ("builder", IMAGE)


def test_a_hosted_model_or_a_builders_signature_on_each_passes():
    assert passed(signed(A).verdict(), "signedWeights") == "the model is hosted"
    scene = signed(self_hosted(), ("stranger", WEIGHTS), *BOTH)
    assert passed(scene.verdict(), "signedWeights") == "a builder signed the weights, serving image"


@pytest.mark.parametrize(
    ("signatures", "unsigned"),
    [
        ([], f"the weights {WEIGHTS} or the serving image {IMAGE}"),
        ([("builder", WEIGHTS)], f"the serving image {IMAGE}"),
        ([("builder", IMAGE), ("publisher", WEIGHTS)], f"the weights {WEIGHTS}"),
    ],
)
def test_each_needs_a_builder(signatures, unsigned):
    error = failed(signed(self_hosted(), *signatures).verdict(), "signedWeights", GateClosed)
    assert error.message == f"signedWeights: no builder has signed {unsigned}"
    assert "cosign sign" in error.hint


def test_the_builders_are_those_of_this_product():
    scene = signed(self_hosted(), *BOTH)
    scene.document["products"] = {PRODUCT: {"roles": {"builder": []}}}
    failed(scene.verdict(), "signedWeights", GateClosed, "no builder has signed")


@pytest.mark.parametrize("uri", [None, "models/m:latest", f"models/m@{ELSEWHERE}", f"{WEIGHTS}@{ELSEWHERE}", WEIGHTS])
def test_the_weight_uri_ends_in_the_signed_digest(uri):
    error = failed(signed(self_hosted(uri), *BOTH).verdict(), "signedWeights", GateClosed, "has no weightUri")
    assert "weightUri: REPOSITORY@DIGEST" in error.hint
