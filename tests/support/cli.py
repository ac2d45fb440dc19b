"""Running catalogctl as a user does."""

import contextlib
import io
import json
import os
import pty
import re
import select
import subprocess
import sys
import termios
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from unittest import mock

import jsonschema_rs

from catalogctl.cli.invocation import Invocation
from catalogctl.cli.main import main
from scripts.generate import output_schema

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
        _validator(Invocation([command, *map(str, arguments)]).command).validate(document)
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

    def on_terminal(self, *arguments, password=None, env=None):
        """Runs on a pseudo-terminal of 80 columns. `out` is what stays on the screen, and `err` all that was sent."""
        ours, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (24, 80))
        environment = {k: v for k, v in os.environ.items() if k not in ("COLUMNS", "NO_COLOR", "FORCE_COLOR")}
        with subprocess.Popen(
            [*COMMAND, *map(str, arguments)],
            cwd=self.cwd,
            env=environment | {"TERM": "xterm"} | self._env(env),
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            start_new_session=True,
        ) as process:
            os.close(theirs)
            sent = b""
            try:
                with contextlib.suppress(OSError):  # How Linux says that the other end has closed.
                    while select.select([ours], [], [], 60)[0] and (data := os.read(ours, 65536)):
                        sent += data
                        if sent.endswith(b"password: "):
                            os.write(ours, f"{password}\n".encode())
                process.wait(10)
            finally:
                process.kill()
                os.close(ours)
        after_progress = sent.decode().rpartition("\x1b[2K")[2]
        return Outcome(process.returncode, re.sub(r"\x1b\[[0-9;?]*[mhl]|\r", "", after_progress), sent.decode())

    def _env(self, env):
        return {name: str(value) for name, value in {**(self.env or {}), **(env or {})}.items()}


@cache
def _validator(command):
    return jsonschema_rs.validator_for(output_schema(command))
