"""Request bodies held to each SDK's own types. No client is made, so nothing can be sent."""

import inspect
from collections.abc import Iterator
from functools import cache

import pydantic

VLLMS_OWN = ("top_k", "repetition_penalty", "min_p", "chat_template_kwargs")


def check_body(provider, body):
    """Raises unless the SDK's call takes `body` as its keyword arguments, and keeps all of it."""
    if provider == "gemini":
        _check_gemini(body)
    elif provider == "bedrock":
        from botocore.validate import validate_parameters

        validate_parameters(body, converse_shape())
    else:
        if provider == "vllm":
            body = {key: value for key, value in body.items() if key not in VLLMS_OWN}
        adapter, call = request_type(provider)
        call.bind(None, **body)
        assert _listed(adapter.validate_python(body, extra="forbid")) == body


def _check_gemini(body):
    from google.genai import types

    shapes = {
        "systemInstruction": types.Content,
        "contents": types.Content,
        "generationConfig": types.GenerationConfig,
        "tools": types.Tool,
        "toolConfig": types.ToolConfig,
        "safetySettings": types.SafetySetting,
    }
    assert "contents" in body and set(body) <= set(shapes)
    for key, value in body.items():
        for part in value if isinstance(value, list) else [value]:
            assert shapes[key].model_validate(part).model_dump(mode="json", by_alias=True, exclude_unset=True) == part


@cache
def converse_shape():
    from botocore.loaders import Loader
    from botocore.model import ServiceModel

    description = Loader().load_service_model("bedrock-runtime", "service-2")
    return ServiceModel(description).operation_model("Converse").input_shape


@cache
def request_type(provider):
    if provider == "anthropic":
        from anthropic.resources.messages import Messages as Resource
        from anthropic.types.message_create_params import MessageCreateParamsNonStreaming as Params
    elif provider == "openai-responses":
        from openai.resources.responses import Responses as Resource
        from openai.types.responses.response_create_params import ResponseCreateParamsNonStreaming as Params
    else:
        from openai.resources.chat.completions import Completions as Resource
        from openai.types.chat.completion_create_params import CompletionCreateParamsNonStreaming as Params
    return pydantic.TypeAdapter(Params), inspect.signature(Resource.create)


def _listed(value):
    """pydantic checks an iterable only as it is read."""
    if isinstance(value, dict):
        return {key: _listed(item) for key, item in value.items()}
    return [_listed(item) for item in value] if isinstance(value, list | Iterator) else value
