"""Checks the options and sets up the log of the commands that keep running: `serve`, `controller` and `console`."""

import logging
from pathlib import Path

from catalogctl.cli.terminal import visible
from catalogctl.model.errors import UsageError


def named_policy(trust: Path | None, ttl: float) -> Path:
    """Checks --trust and --ttl, and returns the policy. A service never takes one from its working folder."""
    if trust is None:
        raise UsageError("no trust policy is named", hint="Name one with --trust or CATALOG_TRUST.")
    if not 0 < ttl <= 86_400:
        raise UsageError("--ttl is not a number of seconds above 0, up to a day", hint="Try --ttl 10.")
    return trust


class _EscapingFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return visible(super().formatMessage(record))


def log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_EscapingFormatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
    log = logging.getLogger("catalogctl")
    log.addHandler(handler)
    log.setLevel(logging.INFO)
