import json

import pytest

from catalogctl.model.definitions import Message, Prompt
from catalogctl.model.errors import InvalidInput
from catalogctl.request.providers import PROVIDERS
from tests.request.bundles import assemble
from tests.request.sdks import check_body

DATA = "iVBORw0KGgo="
INLINE, LINK = f"data:image/png;base64,{DATA}", "https://example.com/a.png?signature=private"


def request(provider, url, role="user", conversation=()):
    prompt = Prompt((Message(role, "Before {{media url=photo}} after"),), syntax="handlebars")
    return assemble(prompt=prompt, sampling={"maxTokens": 64}).request(provider, conversation, variables={"photo": url})


@pytest.mark.parametrize(
    ("provider", "url"),
    [(name, url) for name in ("openai", "vllm", "openai-responses", "anthropic") for url in (INLINE, LINK)]
    + [("gemini", INLINE)],
)
def test_an_image_arrives_in_the_providers_form_and_in_its_place(provider, url):
    check_body(provider, body := request(provider, url))
    text = json.dumps(body)
    assert text.index("Before") < text.index(DATA if url == INLINE else LINK) < text.index("after")


@pytest.mark.parametrize(
    ("provider", "url", "cause"),
    [
        ("gemini", LINK, "nothing is fetched"),
        ("anthropic", "gs://private/a.png", "nothing is fetched"),
        ("anthropic", "data:image/svg+xml;base64,AAAA", "type"),
        ("gemini", "data:image/png;base64,private!", "base64"),
        ("bedrock", INLINE, "cannot be converted"),
        ("bedrock", LINK, "cannot be converted"),
    ],
)
def test_an_image_that_cannot_be_converted_is_refused_and_not_shown(provider, url, cause):
    with pytest.raises(InvalidInput, match=cause) as caught:
        request(provider, url)
    assert "private" not in str(caught.value)


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("role", ["system", "assistant"])
def test_an_image_outside_a_user_message_is_refused(provider, role):
    with pytest.raises(InvalidInput, match="outside a user message"):
        request(provider, INLINE, role)


def test_an_option_of_an_image_is_not_dropped():
    turn = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": LINK, "detail": "low"}}]}
    assert request("openai", LINK, conversation=[turn])["messages"][-1] == turn
    with pytest.raises(InvalidInput, match="more than text and image URLs"):
        request("anthropic", LINK, conversation=[turn])
