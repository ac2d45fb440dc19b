"""Following a page from top to bottom, in one shell.

`sh` and `python` blocks are run. A command takes one line, or goes on after a backslash, and must exit 0.
`pip install` does nothing. These marks, after a block's language, change that:

- `file=PATH` saves the block instead.
- `exit=N` is the exit code of its last line.
- `serves=PORT` leaves its last line running, and waits until it listens. A free port stands in for the page's.
- `needs=WHAT` leaves the block out, since it needs something that no test can have, such as a cloud account.
- `output` makes it what the block before it prints. See `expected_output.py`.
"""

import os
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from tests.docs.expected_output import first_missing_line
from tests.docs.pages import ROOT, blocks
from tests.support.registry import free_port

_MARKS = {"file", "exit", "serves", "needs", "output"}
_HEADING = "--- the block at line {}"
_PRELUDE = """
pip() { :; }
trap 'code=$?; kill $(jobs -p) 2> /dev/null || true; wait; exit $code' EXIT
await_port() { until (: < "/dev/tcp/127.0.0.1/$1") 2> /dev/null; do kill -0 $!; sleep 0.05; done; }
"""


@dataclass
class Desk:
    """A reader's folder and environment."""

    folder: Path
    env: dict
    # What the page's made-up values, such as its registry, stand for here.
    values: dict = field(default_factory=dict)

    @classmethod
    def empty(cls, parent, model_url):
        for name in ("home", "desk"):
            (parent / name).mkdir()
        env = {
            "HOME": str(parent / "home"),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            # The pages are followed with this checkout's code, whichever copy is installed.
            "PYTHONPATH": str(ROOT),
            "LANG": "C.UTF-8",
            # Pages that start from the example shop copy it from the reader's clone.
            "CLONE": str(ROOT),
            "OPENAI_BASE_URL": f"{model_url}/v1",
            "OPENAI_API_KEY": "unused",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTEST_PLUGINS": "catalogctl.pytest_plugin",
            # A page that names a real host reaches the stand-in, and fails.
            "HTTPS_PROXY": model_url,
            "GIT_CONFIG_NOSYSTEM": "1",
        }
        for who in ("AUTHOR", "COMMITTER"):
            env |= {f"GIT_{who}_NAME": "test", f"GIT_{who}_EMAIL": "test@example.com"}
        return cls(parent / "desk", env)

    def follow(self, page, timeout=100):
        """Returns all that the page's blocks printed."""
        page_blocks = list(blocks(ROOT / page))
        steps = [step for block in page_blocks if (step := _step(block))]
        assert steps, f"{page} has nothing to run"
        self.values |= {block.marks["serves"]: str(free_port()) for block in page_blocks if "serves" in block.marks}
        printed = self.run("\n".join(steps), timeout)
        last_run = None
        for block in page_blocks:
            if is_run(block):
                last_run = block
            elif "output" in block.marks:
                of_block = printed.split(_HEADING.format(last_run.line) + "\n")[1].split(_HEADING.format(""))[0]
                missing = first_missing_line(self._with_real_values(block.text), of_block)
                assert missing is None, f"{page}:{block.line} shows\n{missing}\nbut this was printed:\n{of_block}"
        return printed

    def _with_real_values(self, text):
        for made_up, value in self.values.items():
            # A port is replaced only where it is a whole number, and not within a digest.
            pattern = rf"\b{made_up}\b" if made_up.isdigit() else re.escape(made_up)
            text = re.sub(pattern, lambda _, value=value: value, text)
        return text

    def run(self, script, timeout=100):
        """Returns all that it printed."""
        done = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", _PRELUDE + self._with_real_values(script)],
            cwd=self.folder,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            timeout=timeout,
        )
        assert done.returncode == 0, f"exit {done.returncode}\n{done.stdout[-4000:]}"
        return done.stdout


def is_run(block):
    return block.language in ("sh", "python") and not block.marks.keys() & {"file", "needs"}


def _step(block):
    assert block.marks.keys() <= _MARKS, f"line {block.line} has an unknown mark"
    heading = f"echo '{_HEADING.format(block.line)}'\n"
    if "file" in block.marks:
        path = shlex.quote(block.marks["file"])
        return f'mkdir -p "$(dirname {path})"; printf %s {shlex.quote(block.text)} > {path}'
    if not is_run(block):
        return None
    if block.language == "python":
        return f"{heading}python -c {shlex.quote(block.text)}"
    # `set -e` overlooks a failure on the left of `&&`, so each line's own exit code is looked at.
    *lines, last = [line for line in block.text.replace("\\\n", "").splitlines() if line.strip()]
    if "exit" in block.marks:
        last = f'code=0; {{ {last}\n}} || code=$?; echo "exit $code"; [ $code = {int(block.marks["exit"])} ]'
    if "serves" in block.marks:
        last = f"{last} &\nawait_port {block.marks['serves']}"
    return heading + "\n".join(f'{line}\n(exit "$?")' for line in [*lines, last])
