"""What a person sees, and what a shell completes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cli import Cli
from tests.support.shop import BUNDLE, PRODUCT, PRODUCTION


def test_tables_fit_80_columns_and_keep_digests_and_times_whole(shop):
    digest = shop.release(None, "--all-cells", "--reason", "A reason that is long enough to be wrapped " * 3)
    time = shop.json("log", PRODUCTION)["records"][0]["time"][:19]
    wanted = {
        ("log", f"{PRODUCT}:production"): (digest[:19], time),
        ("resolve", PRODUCTION): (digest,),
        ("digest",): (digest,),
        ("verify", "--all"): (digest[:19], "all ok"),
    }
    for command, parts in wanted.items():
        shown = shop.on_terminal(*command)
        assert (shown.code, "\x1b[" in shown.err) == (0, True)
        assert all(part in shown.out for part in parts), shown.out
        assert [line for line in shown.out.splitlines() if len(line) > 80 and " " in line.strip()] == []


def test_progress_and_colour_are_for_terminals_only(shop):
    shop.release()
    assert "Verifying" in shop.on_terminal("verify", "--all").err
    piped = shop("verify", "--all")
    assert (piped.err, "\x1b" in piped.out) == ("", False)


def test_a_users_text_stays_text(shop):
    tenant, reason = "[red]Müller 株式", "\x1b[2J[bold]a\n::error::b\u202e"
    shop.push()
    shop("promote", BUNDLE, "--to", "production", "--tenant", tenant, "--reason", reason)
    command = ("log", f"{PRODUCT}:production")
    assert shop.json(*command)["records"][0]["reason"] == reason
    for text in (shop(*command).out, shop.on_terminal(*command).out):
        assert tenant in text
        assert r"\x1b[2J[bold]a\n::error::b\u202e" in text


def test_the_password_is_asked_for_and_not_shown(tmp_path):
    cli, password = Cli(tmp_path), os.urandom(8).hex()
    cli("init", env={"COSIGN_PASSWORD": password})
    assert cli.on_terminal("push", password="wrong").code == 5
    shown = cli.on_terminal("push", "--to", "staging", password=password)
    assert (shown.code, shown.err.count("password: "), password in shown.err) == (0, 1, False)


@pytest.mark.parametrize(("typed", "offered"), [("pro", "promote"), ("promote --lif", "--lift-hold")])
def test_bash_completes(typed, offered):
    script = f"""
        eval "$(catalogctl --show-completion)"
        COMP_WORDS=(catalogctl {typed}) COMP_CWORD={len(typed.split())}
        _catalogctl_completion catalogctl
        echo "${{COMPREPLY[@]}}"
    """
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", script], capture_output=True, text=True, timeout=60, env=environment)
    assert done.stdout.split() == [offered], done.stderr
