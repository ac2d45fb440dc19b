import pytest
import rfc8785
from hypothesis import given, settings

from catalogctl.model.canonical import canonical, keep_property_order
from catalogctl.model.document import parse_document
from tests.support.catalog_files import json_values
from tests.support.corpus import CORPUS, needs_corpus


@needs_corpus
@pytest.mark.parametrize("name", ["arrays", "french", "structures", "unicode", "values", "weird"])
def test_rfc_8785_vectors(name):
    document = parse_document((CORPUS / "jcs" / "input" / f"{name}.json").read_bytes(), f"{name}.json")
    assert canonical(document.value) == (CORPUS / "jcs" / "output" / f"{name}.json").read_bytes()


@settings(derandomize=True, max_examples=200, deadline=None)
@given(json_values)
def test_agrees_with_another_implementation(value):
    assert canonical(value) == rfc8785.dumps(value)


def test_only_the_properties_keyword_keeps_its_order():
    unsorted = {"b": {}, "a": {}}
    schema = {"properties": {"z": {"properties": unsorted}, "properties": unsorted}, "const": {"properties": unsorted}}
    assert canonical(keep_property_order(schema)) == (
        b'{"const":{"properties":{"a":{},"b":{}}},'
        b'"properties":{"z":{"properties":{"b":{},"a":{}}},"properties":{"a":{},"b":{}}}}'
    )
