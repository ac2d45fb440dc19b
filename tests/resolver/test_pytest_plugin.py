"""The fixture `catalog_release`, in real pytest runs, and what `attest` makes of their reports."""

import os
import subprocess
import sys
from xml.etree import ElementTree

from tests.support.catalog_files import copy_shop, edit, write
from tests.support.cli import ROOT
from tests.support.shop import BUNDLE, PRODUCT, PROMPT

TESTS = """
import pytest

@pytest.fixture(scope="module")
def tools(catalog_release):
    return [tool.name for tool in catalog_release.tools]

def test_through_a_fixture(tools):
    assert "refund_order" in tools

def test_source(catalog_release, record_property):
    record_property("source", catalog_release.source)

def test_without_the_release():
    pass
"""
SEARCH = {
    "prompts/search.md": "Search.",
    "bundles/search.yaml": "apiVersion: catalog.corp/v1\nkind: CatalogBundle\nmetadata: {name: search}\n"
    "spec: {prompt: search, model: m}\n",
    "models/m.yaml": "{provider: openai, name: gpt-4.1-mini-2025-04-14}",
}


def run_pytest(folder, *options, code=0):
    """Returns the output, and each test's properties by its name."""
    env = os.environ | {"PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-p", "catalogctl.pytest_plugin", "--strict-markers", "--junitxml=r.xml"]
    done = subprocess.run([*command, *options], cwd=folder, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == code, done.stdout + done.stderr
    cases = ElementTree.parse(folder / "r.xml").iter("testcase")
    return done.stdout, {
        case.get("name"): {each.get("name"): each.get("value") for each in case.iter("property")} for case in cases
    }


def attest(shop, ref=BUNDLE, code=0):
    return shop.json("attest", ref, "--eval", "r.xml", "--key", "keys/evals.key", code=code)


def test_a_report_from_xdist_is_attested_for_its_draft_and_no_other(shop):
    shop.write({"test_app.py": TESTS})
    _, cases = run_pytest(shop.cwd, "-p", "xdist", "-n", "2", "-m", "catalog_release")
    digest = shop.push()
    assert cases == {
        "test_through_a_fixture": {"catalog_bundle_digest": digest},
        "test_source": {"catalog_bundle_digest": digest, "source": "draft"},
    }
    result = attest(shop)
    assert (result["counts"]["passed"], result["score"], result["stamped"]) == (2, 1, True)
    shop.push("Be brief.")
    assert f"the result names the bundle {digest}" in attest(shop, code=1)["error"]["message"]


def test_a_pushed_bundle_is_tested_whatever_the_working_tree_has(shop):
    ref = f"{PRODUCT}@{shop.push()}"
    shop.edit_prompt("{{ broken }}")
    marked = f"""
@pytest.mark.catalog_release("{BUNDLE}", "search")
def test_marked(catalog_release):
    pass
"""
    shop.write({"test_app.py": TESTS + marked, **SEARCH})
    output, cases = run_pytest(shop.cwd, f"--catalogctl-pushed={ref}", code=1)
    assert cases["test_source"]["source"] == "published"
    assert "--catalogctl-pushed names no bundle of 'search'" in output
    # A test that never touched the release adds no pass.
    counts = attest(shop, ref)["counts"]
    assert (counts["passed"], counts["unstamped"], counts["errors"]) == (3, 1, 1)


def test_several_products_in_one_run_are_stamped_apart_and_not_attested(shop):
    tests = f"""
import pytest

@pytest.mark.catalog_release("search", "{PRODUCT}")
def test_marked(catalog_release, record_property):
    record_property("product", catalog_release.product)

@pytest.mark.parametrize("catalog_release", ["{BUNDLE}"], indirect=True)
def test_parameter(catalog_release):
    assert catalog_release.product == "{PRODUCT}"

def test_default(catalog_release):
    assert catalog_release.product == "search"
"""
    ini = "[pytest]\ncatalogctl_dir = ..\ncatalogctl_product = search\n"
    shop.write({"app/test_app.py": tests, "app/pytest.ini": ini, **SEARCH})
    _, cases = run_pytest(shop.cwd, "app")
    digest = shop.push()
    assert cases[f"test_marked[{PRODUCT}]"] == {"catalog_bundle_digest": digest, "product": PRODUCT}
    assert cases["test_marked[search]"]["catalog_bundle_digest"] == cases["test_default"]["catalog_bundle_digest"]
    assert "the result names the bundle" in attest(shop, code=1)["error"]["message"]


def test_faults_are_told_without_a_traceback(tmp_path):
    catalog = write(copy_shop(tmp_path / "catalog"), SEARCH)
    write(catalog, {"bundles/other.yaml": SEARCH["bundles/search.yaml"].replace("name: search", "name: other")})
    edit(catalog, PROMPT, "Look an", "{{ nope }} Look an")
    tests = f"""
import pytest

@pytest.mark.catalog_release("{PRODUCT}", "serch")
def test_marked(catalog_release):
    pass

def test_unnamed(catalog_release):
    pass
"""
    output, _ = run_pytest(write(tmp_path, {"test_app.py": tests}), code=1)
    assert "prompts/support-system.md:8: the variable 'nope' is not declared" in output
    assert "there is no draft of the product 'serch'" in output
    assert "there are several bundles to test: other, search, support-agent-us-east" in output
    assert "catalogctl/" not in output


def test_it_does_nothing_in_another_project(tmp_path):
    tests = """
import sys
import pytest

@pytest.fixture
def catalog_release():
    return "their own"

def test_theirs(catalog_release):
    assert catalog_release == "their own"

def test_loaded():
    assert [name for name in sys.modules if name.startswith("catalogctl.")] == ["catalogctl.pytest_plugin"]
"""
    _, cases = run_pytest(write(tmp_path, {"test_app.py": tests}))
    assert cases == {"test_theirs": {}, "test_loaded": {}}
