"""Draws the README's picture from real commands: python scripts/picture.py."""

import io
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from rich.console import Console
from rich.text import Text

PICTURE = Path(__file__).parent.parent / "docs" / "terminal.svg"
WIDTH = 112
# rich's own template loads a font from the web.
_SVG = """\
<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">
<style>
.{unique_id}-matrix {{ font-family: Menlo, Consolas, "DejaVu Sans Mono", monospace; font-size: {char_height}px }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})">{backgrounds}<g class="{unique_id}-matrix">{matrix}</g></g>
</svg>
"""


def run(folder: Path, arguments: str) -> Text:
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("CATALOG_", "NO_COLOR"))}
    environment |= {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": str(WIDTH), "COSIGN_PASSWORD": ""}
    environment |= {"CATALOG_STATE_DIR": str(folder / ".state")}
    command = [sys.executable, "-m", "catalogctl", *shlex.split(arguments)]
    output = subprocess.check_output(command, cwd=folder, env=environment, text=True)
    return Text.assemble(("$ ", "dim"), (f"catalogctl {arguments}\n", "bold"), Text.from_ansi(output.rstrip()), "\n")


def draw(folder: Path) -> str:
    console = Console(record=True, width=WIDTH, file=io.StringIO())
    run(folder, "init")
    run(folder, "push --to production")
    prompt = folder / "prompts" / "assistant.md"
    prompt.write_text(prompt.read_text().replace("helpful", "generous"))
    for arguments in (
        "diff assistant/default:production assistant",
        "push --to production",
        'rollback assistant/default:production --reason "Refunds doubled"',
        "verify assistant/default:production",
    ):
        console.print(run(folder, arguments))
    return console.export_svg(title="", code_format=_SVG)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        PICTURE.write_text(draw(Path(scratch)))
