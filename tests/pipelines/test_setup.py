"""The action, the pre-commit hooks and the release's check of its tag."""

import os
import shlex
import sys
import sysconfig
import tomllib
from pathlib import Path

import pytest

from tests.pipelines.runners import action_steps, bash, git, load, program
from tests.support.cli import ROOT, Cli


@pytest.mark.slow
def test_the_action_installs_its_own_checkout_and_logs_in(tmp_path):
    work, password = tmp_path / "work", os.urandom(8).hex()
    work.mkdir()
    for name in ("venv.py", "pip.py"):
        (work / name).write_text("raise SystemExit('the checkout was run')")
    program(tmp_path / "bin/docker", 'echo "$@" > login; cat >> login')
    # The new environment borrows pip and the dependencies from this one, so nothing is downloaded.
    site = f'"$4"/lib/python{sysconfig.get_python_version()}/site-packages'
    borrow = f"echo {shlex.quote(sysconfig.get_path('purelib'))} > {site}/borrowed.pth"
    program(tmp_path / "bin/python3", f'{shlex.quote(sys.executable)} "$@" --without-pip && {borrow}')
    env = {
        "PATH": f"{tmp_path / 'bin'}{os.pathsep}{os.defpath}",
        "HOME": tmp_path,
        "RUNNER_TEMP": tmp_path,
        "GITHUB_ACTION_PATH": ROOT,
        "GITHUB_PATH": tmp_path / "path",
        "PIP_NO_INDEX": "1",
        "PIP_NO_DEPS": "1",
        "PIP_NO_BUILD_ISOLATION": "0",  # pip reads this one the other way round.
    }
    action_steps({"registry": "registry.example", "username": "ci", "password": password}, work, env)

    assert (work / "login").read_text() == f"login --username ci --password-stdin registry.example\n{password}"
    added = Path((tmp_path / "path").read_text().strip())
    assert os.listdir(added) == ["catalogctl"]  # noqa: PTH208
    assert list(added.parent.glob("venv/lib/*/site-packages/catalogctl/schemas/bundle.schema.json"))
    step = load(ROOT / ".github/workflows/ci.yml")["jobs"]["action"]["steps"][-1]
    done = bash(step["run"], work, env | {"PATH": f"{added}{os.pathsep}{os.defpath}"})
    assert done.returncode == 0 and "all ok" in done.stdout, done.stdout


def test_the_hooks_stop_an_error_and_a_breaking_change(tmp_path):
    Cli(tmp_path)("init", "catalog")
    git(tmp_path, "init", "-q")
    git(tmp_path, "add", "-A")
    git(tmp_path, "commit", "-qm", "Start")
    hooks = {hook["id"]: shlex.split(hook["entry"]) for hook in load(ROOT / ".pre-commit-hooks.yaml")}
    assert {entry[0] for entry in hooks.values()} == {"catalogctl"}

    def failing(prompt):
        (tmp_path / "catalog/prompts/assistant.md").write_text(prompt)
        return {id for id, entry in hooks.items() if Cli(tmp_path)(*entry[1:], "-C", "catalog", code=None).code}

    assert failing("Be brief.\n") == set()
    assert failing("Be \u202ebrief.\n") == {"catalogctl-lint"}
    assert failing("---\nvariables: [who]\n---\nServe {{ who }}.\n") == {"catalogctl-breaking"}


def test_a_release_needs_the_tag_of_its_version():
    script = load(ROOT / ".github/workflows/release.yml")["jobs"]["build"]["steps"][1]["run"]
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    env = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"}
    assert bash(script, ROOT, env | {"GITHUB_REF_NAME": f"v{version}"}).returncode == 0
    assert bash(script, ROOT, env | {"GITHUB_REF_NAME": f"v{version}1"}).returncode == 1
