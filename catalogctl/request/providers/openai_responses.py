"""Builds requests for OpenAI Responses: `client.responses.create(**body)`."""

import math
from typing import Any

from catalogctl.model.definitions import NamedTool
from catalogctl.request.providers import images
from catalogctl.request.providers.base import Body, SamplingParameter
from catalogctl.request.providers.messages import split_system
from catalogctl.request.providers.openai import OpenAI
from catalogctl.request.providers.settings import RequestSettings


class OpenAIResponses(OpenAI):
    name = "openai-responses"
    parameters = {
        "temperature": SamplingParameter("temperature", 0, 2),
        "topP": SamplingParameter("top_p", 0, 1),
        "maxTokens": SamplingParameter("max_output_tokens", 16),
    }
    max_stops = 0
    max_tools = math.inf

    def fixed_body(self, settings: RequestSettings) -> Body:
        body, choice = self.sampling(settings, "stop"), settings.tool_choice
        if settings.output is not None:
            body["text"] = {"format": {"type": "json_schema", **self.output(settings.output, settings)}}
        if settings.tools:
            body["tools"] = [{"type": "function", **each} for each in self.functions(settings)]
            if isinstance(choice, NamedTool):
                body["tool_choice"] = {"type": "function", "name": choice.name}
            elif choice != "auto":
                body["tool_choice"] = choice
        return body

    def with_messages(self, messages: list[Any], fixed: Body) -> Body:
        system, rest = split_system(messages)
        rest = [self._with_images(each) if images.has_images(each) else each for each in rest]
        return {"instructions": "\n\n".join(system), "input": rest, **fixed} if system else {"input": rest, **fixed}

    def _with_images(self, message: Body) -> Body:
        parts = images.converted(
            self.name,
            message,
            lambda text: {"type": "input_text", "text": text},
            lambda url: {"type": "input_image", "image_url": url, "detail": "auto"},
        )
        return {**message, "content": parts}
