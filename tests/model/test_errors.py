import pytest

from catalogctl import CatalogError


@pytest.mark.parametrize("message", ["the token has expired", "the token has expired."])
def test_one_full_stop_stands_between_the_cause_and_the_hint(message):
    assert str(CatalogError(message, place="here", hint="Log in.")) == "here: the token has expired. Log in."
