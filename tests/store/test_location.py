import subprocess
import sys

import pytest

from catalogctl.model.errors import UsageError
from catalogctl.store.open import open_store


@pytest.mark.parametrize(
    ("typed", "spelled"),
    [
        ("registry.test/team/ai", "registry.test/team/ai"),
        ("https://Registry.Test:443/team/", "registry.test/team"),
        ("oci://registry.test", "registry.test"),
        ("localhost/a", "localhost/a"),
        ("registry:5000", "registry:5000"),
        ("https://registry/a", "https://registry/a"),
        ("http://127.0.0.1:5000/a", "http://127.0.0.1:5000/a"),
        ("http://[::1]:80", "http://[::1]"),
    ],
)
def test_a_registry_has_one_spelling(typed, spelled):
    assert open_store(typed).location == open_store(spelled).location == spelled


@pytest.mark.parametrize("typed", [".catalog/registry", "store", "a/b.c", "./registry.test/a", "../up", "."])
def test_a_directory_is_relative_to_the_base(typed, tmp_path):
    assert open_store(typed, base=tmp_path).location == str((tmp_path / typed).resolve())
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "typed",
    ["", " a", "a\0", "s3://bucket", "http://", "h.test/Team", "h.test/a:v1", "h.test:99999", "h.test/a/../b", "a b.c"],
)
def test_a_bad_location_is_refused(typed):
    with pytest.raises(UsageError):
        open_store(typed)


@pytest.mark.parametrize("typed", ["https://me:hunter2@h.test/a", "me:hunter2@h.test", "http://me:hunter2/x@h.test"])
def test_a_password_in_a_location_is_not_repeated(typed):
    with pytest.raises(UsageError, match="docker login") as caught:
        open_store(typed)
    assert "hunter2" not in str(caught.value)


def test_a_folder_named_like_a_host_is_ambiguous(tmp_path):
    (tmp_path / "my.store").mkdir()
    with pytest.raises(UsageError, match=r"\./my\.store/a for the folder or https://my\.store/a"):
        open_store("my.store/a", base=tmp_path)


@pytest.mark.parametrize("value", ["soon", "0", "nan", "-1"])
def test_a_bad_timeout_is_refused(value, monkeypatch):
    monkeypatch.setenv("CATALOG_TIMEOUT", value)
    with pytest.raises(UsageError, match="CATALOG_TIMEOUT"):
        open_store("registry.test")


def test_reading_loads_only_what_it_needs(tmp_path, fake_registry):
    def loaded(location):
        code = "import sys, catalogctl.store.open as o; o.open_store(sys.argv[1]).products(); print(*sys.modules)"
        return set(subprocess.check_output([sys.executable, "-c", code, location], text=True).split())

    unwanted = {"requests", "filelock", "asyncio", "subprocess", "urllib.request"}
    assert not loaded(str(tmp_path)) & {"urllib3", "ssl", *unwanted}
    assert not loaded(fake_registry.url) & unwanted
