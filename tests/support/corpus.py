"""Public sample files, kept outside the repository. Tests that read them are skipped without them."""

import os
from pathlib import Path

import pytest

CORPUS = Path(os.environ.get("CATALOG_TEST_CORPUS") or Path(__file__).parents[3] / "shared" / "corpus")

needs_corpus = pytest.mark.skipif(not CORPUS.is_dir(), reason="set CATALOG_TEST_CORPUS to a folder of sample files")
