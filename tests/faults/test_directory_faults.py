"""A full disk, a read-only folder and a kill, for each command that writes to a directory.

By default one seeded case for each command; CATALOG_TEST_FAULTS=all runs every fault at every step of every write.
"""

import itertools
import os
import random
import shlex
import subprocess
from unittest import mock

import pytest

from tests.faults.launcher import KILLED
from tests.faults.scenarios import SCENARIOS
from tests.faults.trial import COMPLETE, SEED, Trial
from tests.support.cli import COMMAND, Outcome

FULL = ("no space left on device",)
FAULTS = ("kill", "full", "read-only")


def _pairs():
    if COMPLETE:
        return list(itertools.product(SCENARIOS, FAULTS))
    return list(zip(random.Random(SEED).sample(list(SCENARIOS), len(SCENARIOS)), itertools.cycle(FAULTS), strict=False))


@pytest.fixture(scope="module")
def ground(directories):
    return directories


def _break_at(ground, launcher, name, fault, step):
    """False if the command has no such step."""
    with Trial(ground, name) as trial:
        outcome = launcher.run(trial.cli, trial.arguments, disk=[fault, step])
        hit = outcome.code != 0 or FULL[0] in outcome.out + outcome.err
        print(f"{name}: step {step}: exit {outcome.code}")
        trial.check(outcome, FULL, killed=fault == "kill" and outcome.code == KILLED)
    return hit


def _steps(ground, name):
    with Trial(ground, name) as trial, mock.patch("os.fsync") as fsync:
        trial.cli(*trial.arguments)
    return fsync.call_count


def _read_only(ground, launcher, name):
    with Trial(ground, name) as trial:
        trial.folder.mkdir(exist_ok=True)
        modes = {path: path.stat().st_mode for path in (trial.folder, *trial.folder.rglob("*"))}
        for path, mode in modes.items():
            path.chmod(mode & ~0o222)
        outcome = launcher.run(trial.cli, trial.arguments, unprivileged=True)
        assert {trial.folder, *trial.folder.rglob("*")} == modes.keys()
        for path, mode in modes.items():
            path.chmod(mode)
        assert outcome.code == 5
        trial.check(outcome, ("permission denied",))


@pytest.mark.parametrize(("name", "fault"), _pairs())
def test_a_fault_loses_nothing(ground, launcher, name, fault):
    if fault == "read-only":
        _read_only(ground, launcher, name)
        return
    steps = range(1, _steps(ground, name) + 1)
    for step in steps if COMPLETE else [random.Random(f"{SEED} {name}").choice(steps)]:
        assert _break_at(ground, launcher, name, fault, step)


def test_a_file_system_that_really_fills_up(ground, tmp_path):
    alone = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
    mount = f"mount -t tmpfs -o size=4m tmpfs {shlex.quote(str(tmp_path))}"
    if subprocess.run(shlex.join([*alone, mount]), shell=True, capture_output=True, check=False).returncode:
        pytest.skip("a process may not have mounts of its own here")
    with Trial(ground, "push-to") as trial:
        script = f"""{mount}; small=$1 store=$2; shift 2
            cp -r "$store" "$small/store"
            head -c 40000 /dev/zero > "$small/room"; cat /dev/zero > "$small/filler" || rm "$small/room"
            code=0; CATALOG_REGISTRY="$small/store" "$@" || code=$?
            cp -r "$small/store/." "$store"; exit $code"""
        command = [*alone, script, "sh", tmp_path, trial.folder, *COMMAND, *trial.arguments]
        done = subprocess.run(
            command, cwd=trial.cli.cwd, env=os.environ | trial.cli.env, capture_output=True, text=True, timeout=60
        )
        assert done.returncode == 5, done
        trial.check(Outcome(done.returncode, done.stdout, done.stderr), FULL)
