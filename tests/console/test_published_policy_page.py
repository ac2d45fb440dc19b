"""The console follows the published policy."""

import shutil

import pytest

from tests.console.running import console
from tests.support.cli import Cli
from tests.support.world import A, B


@pytest.mark.slow
def test_it_shows_the_version_and_can_still_roll_back_when_the_chain_is_gone(published_on_disk):
    stage = published_on_disk
    stage.release(A, B)
    cli = Cli(stage.folder, env={"CATALOG_REGISTRY": stage.location, "CATALOG_TRUST": "root.json"})
    cli("keygen", "desk")
    [public] = stage.folder.rglob("desk.pub")
    stage.set_policy(signers={"desk": {"key": public.read_text()}}, roles={"releaser": ["releaser", "desk"]})
    with console(cli, "--key", public.with_suffix(".key")) as page:
        assert page.ask("overview", product="shop")["policy_version"] == 1
        stage.publish()
        assert page.ask("overview", product="shop")["policy_version"] == 2
        shutil.rmtree(stage.folder / "registry" / "catalog-policy")
        overview = page.ask("overview", product="shop")
        assert overview["policy_version"] == 2
        assert any("cannot be read" in warning for warning in overview["warnings"])
        undo = page.ask("plan", product="shop", action="rollback", label="production", scope="us")
        assert undo["plan"]["refusals"] == []
        promotion = page.ask("plan", product="shop", action="promote", label="staging", cells=["us"], bundle=A.digest)
        assert promotion["error"]["code"] == "unreachable"
