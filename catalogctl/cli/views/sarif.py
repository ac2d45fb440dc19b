"""Writes lint findings as SARIF 2.1.0, with all that GitHub code scanning requires."""

import json
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from catalogctl.cli.terminal import visible
from catalogctl.lint.finding import Finding, summary_of


def sarif_report(findings: Sequence[Finding]) -> str:
    # This loads the email and zipfile packages, which would slow down every `lint`.
    from importlib.metadata import version

    rules = sorted({finding.rule for finding in findings})
    driver = {"name": "catalogctl", "version": version("catalogctl"), "rules": [_rule(rule) for rule in rules]}
    run = {"tool": {"driver": driver}, "results": [_result(each, rules.index(each.rule)) for each in findings]}
    log = {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}
    return json.dumps(log, indent=2)


def _rule(rule: str) -> dict[str, Any]:
    summary = {"text": summary_of(rule)}
    help = {"text": f"{summary['text']} Each result says what to do next; docs/lint.md lists the rules."}
    return {"id": rule, "shortDescription": summary, "fullDescription": summary, "help": help}


def _result(finding: Finding, rule_index: int) -> dict[str, Any]:
    text = visible(f"{finding.message}. {finding.hint or ''}".strip())
    place = {
        "artifactLocation": {"uri": quote(finding.path, errors="surrogateescape")},
        "region": {"startLine": finding.line, "startColumn": 1, "endLine": finding.line},
    }
    return {
        "ruleId": finding.rule,
        "ruleIndex": rule_index,
        "level": finding.severity,
        # In a message, `[text](target)` is a link and `{0}` is a placeholder.
        "message": {"text": re.sub(r"\{\d+\}", r"{\g<0>}", re.sub(r"\[([^\[\]]*)\](?=\()", r"\\[\1\\]", text))},
        "locations": [{"physicalLocation": place}],
    }
