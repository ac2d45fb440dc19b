"""Builds requests for Gemini: the body of `POST models/MODEL:generateContent`."""

import re
from typing import Any

from catalogctl.model.definitions import NamedTool
from catalogctl.request.providers import schema_rules
from catalogctl.request.providers.base import Body, Provider, SamplingParameter
from catalogctl.request.providers.messages import (
    convert_parts,
    has_images,
    is_plain,
    parse_data_url,
    provider_role,
    split_system,
    unsupported_message,
)
from catalogctl.request.providers.settings import RequestSettings

_ROLES = {"user": "user", "assistant": "model", "model": "model"}
_MODES = {"none": "NONE", "required": "ANY"}
_INT32 = 2**31
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/webp", "image/heic", "image/heif")


class Gemini(Provider):
    name = "gemini"
    model_key = None
    parameters = {
        "temperature": SamplingParameter("temperature", 0, 2),
        "topP": SamplingParameter("topP", 0, 1),
        "topK": SamplingParameter("topK", 1, _INT32 - 1),
        "maxTokens": SamplingParameter("maxOutputTokens", 1, _INT32 - 1),
        "seed": SamplingParameter("seed", -_INT32, _INT32 - 1),
        "presencePenalty": SamplingParameter("presencePenalty", -2, 2),
        "frequencyPenalty": SamplingParameter("frequencyPenalty", -2, 2),
    }
    max_stops = 5
    max_tools = 512
    max_name_length = 128
    not_in_names = re.compile(r"^[0-9.:-]|[^A-Za-z0-9_.:-]")
    tool_rules = (schema_rules.root_is_object, schema_rules.arrays_have_items)
    strict_rules = (
        schema_rules.only_keywords(schema_rules.BASICS | {"oneOf", "prefixItems", "maxItems", "minimum", "maximum"}),
    )
    has_loose_output = has_strict_tools = False

    def fixed_body(self, settings: RequestSettings) -> Body:
        config, choice = self.sampling(settings, "stopSequences"), settings.tool_choice
        if settings.output is not None:
            config |= {"responseMimeType": "application/json", "responseJsonSchema": settings.output}
        body: Body = {"generationConfig": config} if config else {}
        if settings.tools:
            declarations = [
                {"name": name, "description": description, "parametersJsonSchema": parameters}
                for name, description, parameters in settings.tools.values()
            ]
            body["tools"] = [{"functionDeclarations": declarations}]
            if isinstance(choice, NamedTool):
                body["toolConfig"] = {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": [choice.name]}}
            elif choice != "auto":
                body["toolConfig"] = {"functionCallingConfig": {"mode": _MODES[choice]}}
        return body

    def with_messages(self, messages: list[Any], fixed: Body) -> Body:
        system, rest = split_system(messages)
        instruction = {"systemInstruction": {"parts": [{"text": text} for text in system]}} if system else {}
        return {**instruction, "contents": [self._content(message) for message in rest], **fixed}

    def _content(self, message: Any) -> Any:
        if is_plain(message):
            return {"role": provider_role(self.name, message, _ROLES), "parts": [{"text": message["content"]}]}
        if has_images(message) and len(message) == 2:
            parts = convert_parts(self.name, message, lambda text: {"text": text}, self._image)
            return {"role": "user", "parts": parts}
        if isinstance(message, dict) and "parts" not in message:
            raise unsupported_message(self.name, "no parts")
        return message

    def _image(self, url: str) -> Body:
        media_type, data = parse_data_url(self.name, url, _IMAGE_TYPES)
        return {"inlineData": {"mimeType": media_type, "data": data}}
