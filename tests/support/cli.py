"""Running catalogctl as a user does."""

import contextlib
import io
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from unittest import mock

import jsonschema_rs

from catalogctl.cli.main import main

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "catalogctl"]


@dataclass
class Outcome:
    code: int
    out: str
    err: str


@dataclass
class Cli:
    """Runs commands in `cwd`, in this process. `spawn` starts a real one."""

    cwd: Path
    env: dict | None = None

    def __call__(self, *arguments, code=0, env=None):
        out, err = io.StringIO(), io.StringIO()
        with (
            contextlib.chdir(self.cwd),
            mock.patch.dict(os.environ, self._env(env)),
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(err),
        ):
            outcome = Outcome(main([str(argument) for argument in arguments]), out.getvalue(), err.getvalue())
        assert code is None or outcome.code == code, f"exit {outcome.code}\n{outcome.out}\n{outcome.err}"
        return outcome

    def json(self, command, *arguments, code=0, env=None):
        """The command's document, which must fit its published schema."""
        document = json.loads(self(command, *arguments, "--json", code=code, env=env).out)
        _validator(command).validate(document)
        return document

    def spawn(self, *arguments, env=None):
        return subprocess.Popen(
            [*COMMAND, *map(str, arguments)],
            cwd=self.cwd,
            env=os.environ | self._env(env),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def _env(self, env):
        return {name: str(value) for name, value in {**(self.env or {}), **(env or {})}.items()}


@cache
def _validator(command):
    return jsonschema_rs.validator_for(json.loads((ROOT / "schemas" / "output" / f"{command}.schema.json").read_text()))
