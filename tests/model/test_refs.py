import pytest
from hypothesis import given
from hypothesis import strategies as st

from catalogctl.model.errors import UsageError
from catalogctl.model.refs import DigestRef, DraftRef, LabelRef, parse_ref


@pytest.mark.parametrize(
    ("text", "ref"),
    [
        ("shop@sha256:abcd", DigestRef("shop", "sha256:abcd")),
        ("shop@abcd", DigestRef("shop", "sha256:abcd")),
        ("shop:production", LabelRef("shop", "production")),
        ("shop/us:production", LabelRef("shop", "production", "us")),
        ("shop/us/Müller & Co:canary", LabelRef("shop", "canary", "us/Müller & Co")),
        ("team/support", DraftRef("team/support")),
    ],
)
def test_references(text, ref):
    assert parse_ref(text) == ref


@pytest.mark.parametrize(
    "text",
    [
        "",
        "shop@",
        "shop@abc",
        "shop@ABCD",
        "sha256:abcd",
        "Shop:x",
        "shop:",
        "shop/:x",
        "shop/us/:x",
        "a/b/c/d:x",
        "../x",
    ],
)
def test_what_is_no_reference(text):
    with pytest.raises(UsageError):
        parse_ref(text)


@given(st.lists(st.sampled_from([*"/:@.-\n\0é\ud800", "shop", "abcd", "sha256"]), max_size=7).map("".join))
def test_any_text_is_refused_or_reads_back(text):
    try:
        ref = parse_ref(text)
    except UsageError:
        return
    assert parse_ref(str(ref)) == ref
