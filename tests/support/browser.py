"""Headless Chromium, driven by Playwright. `python -m tests.support.browser` installs it ahead of time."""

import contextlib
import os
import shutil

import pytest
from filelock import FileLock

from tests.support.tools import TOOLS, Unavailable, run_step

# The headless shell is Chromium without the browser's own windows, which cost more than the pages under test.
_SHELL = "chromium-headless-shell"
_NAMES = (_SHELL, "chromium", "chromium-browser", "google-chrome")
_OFFLINE = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--disable-gpu",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


def chromium():
    """The one on PATH, else Debian's. That needs many libraries, so it is installed, which takes root."""
    TOOLS.mkdir(exist_ok=True)
    with FileLock(TOOLS / "chromium.lock"):
        if found := next(filter(None, map(shutil.which, _NAMES)), None):
            return found
        apt = [*(["sudo", "-n"] if os.geteuid() else []), "env", "DEBIAN_FRONTEND=noninteractive", "apt-get"]
        run_step(*apt, "update")
        run_step(*apt, "install", "-y", "--no-install-recommends", _SHELL, "fonts-dejavu-core")
        return shutil.which(_SHELL)


@contextlib.contextmanager
def launched():
    """Without a browser the test is skipped, or in CI fails."""
    from playwright.sync_api import sync_playwright

    try:
        path = chromium()
    except Unavailable as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"chromium could not be installed: {error}")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_OFFLINE)


if __name__ == "__main__":
    print(chromium())
