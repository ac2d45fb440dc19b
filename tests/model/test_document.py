import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from catalogctl.model.errors import InvalidInput
from catalogctl.model.limits import MAX_FILE_BYTES
from catalogctl.model.parse_yaml_json import decode_text, parse_document, shown
from tests.support.catalog_files import json_values


def read(text, path="a.yaml"):
    return parse_document(text.encode(), path).value


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (
            "[yes, no, on, off, NO, 1:30, 2026-10-11, 1_000, 0b1]",
            ["yes", "no", "on", "off", "NO", "1:30", "2026-10-11", "1_000", "0b1"],
        ),
        (
            "[true, FALSE, ~, null, 010, 0o10, 0x10, 1e3, .5, 0.20, -0.0]",
            [True, False, None, None, 10, 8, 16, 1000, 0.5, 0.2, 0],
        ),
        ("[9007199254740991, 1e21, '1', !!str 1, ! 1, !!float 1]", [2**53 - 1, 1e21, "1", "1", "1", 1]),
        ("{1: a, 1.0: b, null: c, true: d}", {"1": "a", "1.0": "b", "null": "c", "true": "d"}),
        ("a: &x {b: 1}\nc: *x", {"a": {"b": 1}, "c": {"b": 1}}),
        ("a: |\n  x\x85y\u2028z\n", {"a": "x\x85y\u2028z\n"}),
        ('a: "\x85\\U0010FFFD\\N"', {"a": "\x85\U0010fffd\x85"}),
        ("# nothing\n", None),
    ],
)
def test_yaml_is_1_2_core(text, value):
    assert repr(read(text)) == repr(value)


@pytest.mark.parametrize("path", ["a.json", "a.yaml"])
def test_json_reads_as_json_under_either_name(path):
    text = '{\n\t"a":"\\ud83d\\ude00\x7f\u2028\x85\\/",\n\t"' + "k" * 2000 + '"\n:[1E2]}'
    assert read(text, path) == json.loads(text)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(json_values, st.booleans(), st.sampled_from([None, 2, "\t"]))
def test_any_json_reads_as_the_standard_library_reads_it(value, escaped, indent):
    assert read(json.dumps(value, ensure_ascii=escaped, indent=indent), "a.json") == value


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.text(" \t\n\r-:?,[]{}&*!|>'\"%#\\.a1e\x85\x7f", max_size=25), st.sampled_from(["a.json", "a.yaml"]))
def test_any_text_gives_json_values_or_a_located_error(text, path):
    try:
        json.dumps(read(text, path), allow_nan=False)
    except InvalidInput as error:
        assert error.path == path and 1 <= error.line <= text.count("\n") + 1 and error.hint


@pytest.mark.parametrize("style", ["|", ">", "|+"])
@pytest.mark.parametrize("ending", ["", "\n", "\r\n", "\n\n\n"])
def test_newlines_at_the_end_do_not_change_a_block_scalar(style, ending):
    assert read(f"a: {style}\n  text{ending}") == {"a": "text\n"}


def aliases(leaf, levels):
    rows = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]" for n in range(1, levels)]
    return "\n".join([f"a0: &a0 {leaf}", *rows])


REFUSED = {
    "duplicate": ("a.yaml", "a: 1\nb: 2\n'a': 3", 3, "duplicate key 'a', first on line 1"),
    "duplicate in JSON": ("a.json", '{"a": 1,\n"\\u0061": 2}', 2, "duplicate key 'a'"),
    "documents": ("a.yaml", "a: 1\n---\nb: 2", 2, "several documents"),
    "tag": ("a.yaml", "a: 1\nb: !include x", 2, "'!include' is unknown"),
    "tag on a list": ("a.yaml", "a: !!set [x]", 1, "'!!set' is unknown"),
    "merge": ("a.yaml", "a: &x [1]\nc:\n  <<: *x", 3, "merges only mappings"),
    "merge of itself": ("a.yaml", "a: &x\n  <<: *x", 2, "names no anchor"),
    "two merges": ("a.yaml", "<<: {a: 1}\n<<: {b: 1}", 2, "duplicate key '<<'"),
    "merge bomb": (
        "a.yaml",
        "m0: &m0 {a: 0}\n" + "".join(f"m{n + 1}: &m{n + 1} {{<<: [*m{n}, *m{n}, *m{n}]}}\n" for n in range(40)),
        12,
        "1,000,000 nodes",
    ),
    "unquoted placeholder": ("a.yaml", "a: 1\nb: {{ name }}", 2, "a key must be text"),
    "cycle": ("a.yaml", "a: &x [*x]", 1, "names no anchor"),
    "open quote": ("a.yaml", 'a: 1\nb: "x\nc: 2\n', 2, "not valid YAML"),
    "control": ("a.yaml", "é: 1\nb: \x07", 2, "control character"),
    "tab": ("a.yaml", "a:\n\tb: 1", 2, "a tab in the indentation"),
    "no-break space": ("a.yaml", "a:\xa01\nb: 2", 2, "a no-break space"),
    "fence": ("a.yaml", "```yaml\na: 1\n```", 1, "a Markdown fence"),
    "NUL": ("a.yaml", "a: 1\nb: \0", 2, "a NUL byte"),
    "flat JSON": ("a.json", "[" + "{}," * 1_000_000 + "0]", 1, "1,000,000 nodes"),
    "comment": ("a.json", '{\n// note\n"a": 1}', 2, "not valid JSON"),
    "NaN": ("a.json", "[\nNaN]", 2, "cannot hold NaN"),
    "surrogate": ("a.json", '[\n"\\ud83d"]', 2, "surrogate"),
    "deep YAML": ("a.yaml", "a: " + "[" * 100_000, 1, "nesting 100 deep"),
    "deep JSON": ("a.json", "[" * 100_000, 1, "nesting 100 deep"),
    "one too deep": ("a.json", "[" * 101 + "]" * 101, 1, "nesting 100 deep"),
    "deep alias": ("a.yaml", f"a: &x {'[' * 60}{']' * 60}\nb: {'[' * 60}*x{']' * 60}", 2, "nesting 100 deep"),
    "alias bomb": ("a.yaml", aliases("0", 30), 7, "1,000,000 nodes"),
    "text bomb": ("a.yaml", aliases("x" * 100_000, 5), 3, "4 MiB a file after aliases expand"),
}


@pytest.mark.parametrize(("path", "text", "line", "cause"), REFUSED.values(), ids=REFUSED)
def test_refusals_name_the_cause_and_the_line(path, text, line, cause):
    with pytest.raises(InvalidInput) as caught:
        read(text, path)
    assert cause in caught.value.message
    assert caught.value.place == f"{path}:{line}"


@pytest.mark.parametrize(
    "number",
    [
        *[".nan", "-.inf", "1e999", "1e-999", "9007199254740992", "-9007199254740993.0", "1e20", "0x20000000000000"],
        "0.10000000000000000001",
        pytest.param("9" * 5000, id="5000 digits"),
    ],
)
def test_inexact_numbers_are_refused(number):
    with pytest.raises(InvalidInput, match=r"a\.yaml:2: JSON cannot hold"):
        read(f"a: 1\nb: {number}")


def test_nesting_at_the_limit_is_read():
    assert read("[" * 100 + "]" * 100) == json.loads("[" * 100 + "]" * 100)


@pytest.mark.parametrize("text", ["# c\na:\n  - x\n  - b: 1\n    c: 2", '\n{"a":\n["x",\n{"b": 1,\n"c": 2}]}'])
def test_lines(text):
    document = parse_document(text.encode(), "a.yaml")
    paths = [(), ("a",), ("a", 0), ("a", 1, "b"), ("a", 1, "c"), ("a", 1, "absent"), ("a", "b")]
    assert [document.line(path) for path in paths] == [2, 2, 3, 4, 5, 4, 2]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("a: 1".encode("utf-16"), "UTF-16"),
        ("a: 1".encode("utf-16-le"), "UTF-16"),
        ("a\nb: é".encode("cp1252"), r"a\.md:2: the file is not UTF-8"),
        pytest.param(b"x" * (MAX_FILE_BYTES + 1), "4 MiB a file", id="large"),
    ],
)
def test_other_bytes_are_named(data, cause):
    with pytest.raises(InvalidInput, match=cause):
        decode_text(data, "a.md")


def test_only_harmless_values_are_shown():
    assert shown("additionalProperties") == "'additionalProperties'"
    for value in ("x" * 65, "ab-" + "Qz7" * 8, "db://me" + ":pw@host"):
        assert shown(value) == f"(text of {len(value)} characters)"
