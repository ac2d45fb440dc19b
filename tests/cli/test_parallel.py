"""Real processes that move one label at once."""

import pytest

from tests.support.main_job import at_once
from tests.support.shop import PRODUCT, PRODUCTION


@pytest.mark.slow
def test_eight_processes_promote_eight_cells(any_shop, tmp_path):
    shop, cells = any_shop, [f"cell-{number}" for number in range(8)]
    shop.update("catalog.yaml", cells=["us-east", *cells], waves=[])
    digest = shop.push()
    commands = [("promote", f"{PRODUCT}@{digest}", "--to", "production", "--cell", cell) for cell in cells]
    codes, errors = at_once(shop, tmp_path, commands)
    assert codes == [0] * 8, errors
    results = shop.json("verify", f"{PRODUCT}:production", "--history")["results"]
    assert {r["ref"]: r["bundle_digest"] for r in results} == {f"{PRODUCT}/{c}:production": digest for c in cells}


@pytest.mark.slow
def test_of_four_that_expect_the_same_bundle_one_wins(any_shop, tmp_path):
    shop = any_shop
    first = shop.release()
    rivals = [shop.push(f"Rule {number}.") for number in range(4)]
    commands = [("promote", f"{PRODUCT}@{digest}", "--to", "production", "--expect", first) for digest in rivals]
    codes, errors = at_once(shop, tmp_path, commands)
    assert sorted(codes) == [0, 4, 4, 4], errors
    (result,) = shop.json("verify", PRODUCTION, "--history")["results"]
    assert result["bundle_digest"] == rivals[codes.index(0)]
