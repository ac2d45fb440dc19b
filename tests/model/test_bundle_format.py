from catalogctl.model.bundle_format import ReaderNeeds, reader_needs
from tests.support.bundle_json import WHOLE, WORLD, build, edited


def test_a_bundle_of_the_first_format_needs_nothing_whatever_its_free_form_data_has():
    for world in (WORLD, edited("guardrail/pii config cache", {"options": True})):
        assert reader_needs(build(world)) == ReaderNeeds(1, ())


def test_each_newer_key_is_named_wherever_it_stands():
    keys = "approval args builtin cache callerMay config fallbacks options parallelToolCalls promptSettings "
    keys += "reasoningEffort servingConfig toolCallId toolCalls"
    assert reader_needs(build(WHOLE)) == ReaderNeeds(2, tuple(keys.split()))
    assert reader_needs(build(edited("prompt/main readableJson", True))) == ReaderNeeds(2, ("readableJson",))
