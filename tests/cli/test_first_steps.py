"""From an empty folder, and from an install outside the checkout, to a verified release."""

import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from catalogctl.cli.command_list import SUMMARIES
from tests.support.cli import ROOT, Cli


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_init_push_and_verify_need_no_other_step(tmp_path):
    cli = Cli(tmp_path)
    cli.json("init")
    assert cli.json("lint")["findings"] == []
    digest = cli.json("push", "--to", "production")["bundles"][0]["digest"]
    results = cli.json("verify", "--all")["results"]
    assert [(r["ref"], r["ok"], r["bundle_digest"]) for r in results] == [
        ("assistant/default:production", True, digest)
    ]
    assert cli.json("init", code=4)["error"]["place"] == "catalog.yaml"


def test_a_catalog_without_a_policy_gets_one_and_nothing_else(tmp_path):
    cli = Cli(shutil.copytree(ROOT / "examples" / "hotel", tmp_path / "hotel"))
    before = cli.json("digest")["objects"]
    assert "trust.yaml" in cli.json("init")["files"]
    assert cli.json("digest")["objects"] == before
    cli("push")
    cli("status")


def test_private_keys_are_for_their_owner_and_not_for_git(tmp_path):
    run("git", "init", "-q", cwd=tmp_path)
    (tmp_path / ".gitignore").write_text("mine")
    cli = Cli(tmp_path)
    cli("init")
    cli.json("keygen", "other", "-o", "elsewhere")
    cli("push")
    keys = list(tmp_path.rglob("*.key"))
    assert [stat.S_IMODE(key.stat().st_mode) for key in keys] == [0o600, 0o600]
    run("git", "add", "-A", cwd=tmp_path)
    tracked = run("git", "ls-files", cwd=tmp_path).split()
    assert "keys/catalog.pub" in tracked
    assert [name for name in tracked if name.endswith(".key") or name.startswith(".catalog")] == []
    assert (tmp_path / ".gitignore").read_text().startswith("mine\n")


def test_a_dry_run_of_init_or_keygen_writes_nothing(tmp_path):
    assert "keys/catalog.key" in Cli(tmp_path).json("init", "--dry-run")["files"]
    assert Cli(tmp_path).json("keygen", "me", "--dry-run")["private_key"] == "me.key"
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("command", SUMMARIES)
def test_help_has_an_example_and_wrong_usage_is_json(tmp_path, command):
    text = Cli(tmp_path)(*command.split(), "--help").out
    assert f"catalogctl {command}" in text.partition("Example:")[2]
    assert Cli(tmp_path).json(*command.split(), "--no-such-option", code=2)["error"]["code"] == "usage"


@pytest.mark.slow
def test_the_demo_tells_its_story():
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    story = run("bash", ROOT / "examples" / "demo.sh", env=os.environ | {"PATH": path})
    assert '--reason "Refunds doubled"' in story
    assert "(exit code 4)" in story
    assert "the prompt assistant is not as it was published" in story


@pytest.fixture
def source(tmp_path):
    """What a clone of the working tree would hold."""
    folder = tmp_path / "source"
    for name in ("catalogctl", "schemas"):
        shutil.copytree(ROOT / name, folder / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    return folder


def wheel_through_the_sdist(source):
    run(sys.executable, "-m", "build", "--no-isolation", cwd=source)
    return next(source.glob("dist/*.whl"))


def git_url(source):
    run("git", "init", "-q", cwd=source)
    run("git", "add", "-A", cwd=source)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgSign=false")
    run("git", *author, "commit", "-qm", "Start", cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.slow
@pytest.mark.parametrize("package", [wheel_through_the_sdist, git_url])
def test_an_install_works_outside_the_checkout(tmp_path, source, package):
    site, folder = tmp_path / "site", tmp_path / "empty"
    offline = ("--no-deps", "--no-index", "--no-build-isolation", "--no-compile")
    run(sys.executable, "-m", "pip", "install", *offline, "--target", site, package(source))
    shutil.rmtree(source)
    folder.mkdir()
    program, options = site / "bin" / "catalogctl", {"cwd": folder, "env": os.environ | {"PYTHONPATH": str(site)}}
    run(program, "init", **options)
    run(program, "push", "--to", "production", **options)
    assert "all ok" in run(program, "verify", "--all", **options)

    schemas = site / "catalogctl" / "schemas"
    assert not schemas.is_symlink()
    assert sorted(p.name for p in schemas.glob("*.json")) == sorted(p.name for p in ROOT.glob("schemas/*.json"))
    # Lint obeys the installed copy of a schema, and so no other.
    (schemas / "model.schema.json").write_text('{"type": "object", "required": ["only-here"]}')
    assert "only-here" in subprocess.run([program, "lint"], capture_output=True, text=True, **options).stdout
