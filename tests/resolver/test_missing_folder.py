"""A registry's folder that is not mounted is an outage, and no reason to forget what was seen."""

import pytest

from catalogctl import Resolver
from tests.support.cli import Cli


@pytest.mark.parametrize("trust", ["trust.yaml", "root.yaml"])
def test_a_missing_folder_is_unreachable_and_an_emptied_one_is_rewound(tmp_path, trust):
    cli, registry = Cli(tmp_path), tmp_path / ".catalog/registry"
    cli("init")
    if trust == "root.yaml":
        policy = tmp_path / "trust.yaml"
        policy.write_text(policy.read_text() + "admins: {signers: [catalog], threshold: 1}\n")
        cli("policy", "publish", "--yes")
        (tmp_path / trust).write_text(cli("export", "root").out)
    cli("push", "--to", "production")

    def started():
        return Resolver(registry, trust=tmp_path / trust, preload="assistant")

    def codes(status):
        return {problem.code for problem in (*status.cells[0].problems, *status.policy_problems)}

    with started() as running:
        registry.rename(tmp_path / "unmounted")
        assert codes(running.reload()) == {"unreachable"}
        with started() as restarted:
            assert restarted.resolve("assistant").source == "last-known-good"
            assert codes(restarted.status()) == {"unreachable"}
        refusal = cli("verify", "assistant:production", code=5).err
        assert "folder is missing" in refusal and "forget" not in refusal
        registry.mkdir()
        assert codes(running.reload()) == {"rewound"}
        (tmp_path / "unmounted").replace(registry)
        assert codes(running.reload()) == set()
