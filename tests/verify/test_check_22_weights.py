"""Check 22: a folder of weights has the bundle's digest."""

import pytest

from catalogctl.model.errors import Tampered
from catalogctl.verify.bundles import weights_match
from tests.verify.scene import ELSEWHERE, WEIGHTS, A, bundle

SELF_HOSTED = bundle(weight_digest=WEIGHTS)


def test_the_same_digest_passes():
    check = weights_match(SELF_HOSTED, WEIGHTS)
    assert (check.name, check.ok, check.detail) == ("weights", True, "the folder has the bundle's weightDigest")


@pytest.mark.parametrize(("item", "wanted"), [(SELF_HOSTED, WEIGHTS), (A, "none, as its model is hosted")])
def test_another_digest_fails(item, wanted):
    check = weights_match(item, ELSEWHERE)
    assert (check.name, type(check.error)) == ("weights", Tampered)
    assert check.detail == f"the folder's digest is {ELSEWHERE}, and the bundle's is {wanted}"
