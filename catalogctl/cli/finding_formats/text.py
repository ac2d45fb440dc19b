"""For people: the place, the source line and the next step."""

from collections.abc import Sequence

from catalogctl.cli.terminal import Terminal
from catalogctl.lint.finding import Finding


def show_findings(out: Terminal, findings: Sequence[Finding]) -> None:
    for finding in findings:
        style = "bold red" if finding.severity == "error" else "yellow"
        place = (f"{finding.path}:{finding.line}: ", "bold")
        out.line(place, (f"{finding.severity}: ", style), finding.message, (f" [{finding.rule}]", "dim"))
        if finding.excerpt:
            out.line((f"  {finding.line:>4} | ", "dim"), finding.excerpt.replace("\t", " "))
        if finding.hint:
            out.line(("  next: ", "cyan"), finding.hint)
