"""A fault at the Nth request of each command that writes, on the real registry.

By default a seeded sample, with every command and every fault. CATALOG_TEST_FAULTS_SEED picks another, and
CATALOG_TEST_FAULTS=all runs every fault at every request.
"""

import itertools
import random
import uuid
from dataclasses import replace

import pytest

from tests.faults.network import FAULTS, FaultyProxy
from tests.faults.scenarios import SCENARIOS
from tests.faults.trial import COMPLETE, SEED, Ground, Trial

pytestmark = pytest.mark.slow


def _pairs():
    if COMPLETE:
        return list(itertools.product(SCENARIOS, FAULTS))
    faults = random.Random(SEED).sample(list(FAULTS), len(FAULTS))
    return list(zip(itertools.cycle(SCENARIOS), faults, strict=False))


@pytest.fixture(scope="module")
def proxy(real_registry, launcher):
    with FaultyProxy(real_registry.url, launcher) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def ground(checkouts, directories, real_registry, proxy, tmp_path_factory):
    prefix = f"t{uuid.uuid4().hex}"
    root = real_registry.storage / "docker/registry/v2/repositories" / prefix
    ground = Ground(
        checkouts, root, lambda name: f"{real_registry.url}/{prefix}/{name}", proxy.in_front_of, directories
    )
    for name in ("usual", "behind"):
        env = {"CATALOG_STATE_DIR": tmp_path_factory.mktemp("state")}
        checkouts.shop("copy", "--registry", checkouts.folder / name, "--to", ground.location(name), env=env)
        if name == "usual":
            checkouts.shop("mirror", "detach", ground.location(name), env=env)
    return ground


@pytest.fixture
def disturb(ground, proxy, launcher):
    def disturb(name, fault, at=None, when=None):
        """False if the command made no such request."""
        with Trial(ground, name) as trial:
            proxy.heal()
            proxy.arm(fault, at, when)
            cli = replace(trial.cli, env=trial.cli.env | fault.env)
            outcome = launcher.run(cli, trial.arguments, **fault.conditions)
            hit, count = proxy.hit, len(proxy.log)
            proxy.heal()
            print(f"{name}: request {at} of {count}: {hit and (hit.method, hit.path)}: exit {outcome.code}")
            trial.check(outcome, fault.causes, killed=bool(hit) and "kill" in str(fault.act))
        return bool(hit)

    return disturb


@pytest.mark.parametrize(("name", "fault"), _pairs())
def test_a_fault_loses_nothing(disturb, name, fault):
    if COMPLETE:
        last = next(at for at in itertools.count(1) if not disturb(name, FAULTS[fault], at))
        assert last > SCENARIOS[name].requests / 2
    else:
        # Requests race, so their number varies a little. If the command ends before the fault, an earlier one is hit.
        at = random.Random(f"{SEED} {name} {fault}").randint(1, SCENARIOS[name].requests)
        assert any(disturb(name, FAULTS[fault], max(1, at * quarters // 4)) for quarters in (4, 3, 2))


@pytest.mark.parametrize(
    ("name", "fault", "method", "path"),
    [
        ("approve", "kill", "PUT", "/manifests/sha256-"),
        ("attest", "kill", "PUT", "/manifests/sha256-"),
        ("approve", "kill", "PUT", "/manifests/evidence_{toolset}"),
        ("approve", "lasting-endless", "GET", "/manifests/sha256-"),
        ("retire", "lasting-lag", "PUT", ".claim"),
        ("push-to", "lasting-lag", "PUT", "/manifests/"),
        ("copy", "lasting-lag", "PUT", "/manifests/"),
        ("retire", "lag-without-settle", "PUT", ".claim"),
        ("push-to", "lag-without-settle", "PUT", "/manifests/"),
        ("push-to", "lag-with-settle", "PUT", "/manifests/"),
        ("copy", "lag-without-settle", "PUT", "/manifests/"),
        ("copy", "lag-with-settle", "PUT", "/manifests/"),
    ],
)
def test_the_worst_moments(disturb, checkouts, name, fault, method, path):
    path = path.format(toolset=checkouts.toolset.removeprefix("sha256:"))
    assert disturb(name, FAULTS[fault], when=lambda request: request.method == method and path in request.path)
