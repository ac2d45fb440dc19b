"""Builds requests for Amazon Bedrock Converse: `client.converse(**body)`."""

from collections.abc import Iterator
from typing import Any

import msgspec

from catalogctl.model.definitions import NamedTool
from catalogctl.model.errors import InvalidInput
from catalogctl.request.providers.anthropic import ROLES, STRICT_RULES
from catalogctl.request.providers.base import Body, Objection, Provider, SamplingParameter
from catalogctl.request.providers.messages import (
    convert_parts,
    has_images,
    provider_role,
    split_system,
    unsupported_message,
)
from catalogctl.request.providers.settings import RequestSettings, ToolDeclaration


class Bedrock(Provider):
    name = "bedrock"
    model_key = "modelId"
    parameters = {
        "temperature": SamplingParameter("temperature", 0, 1),
        "topP": SamplingParameter("topP", 0, 1),
        "maxTokens": SamplingParameter("maxTokens", 1),
    }
    max_stops = 2_500
    # What can be enforced depends on the model. Anthropic's subset is the narrowest that is published.
    strict_rules = STRICT_RULES
    has_loose_output = False

    def objections(self, settings: RequestSettings) -> Iterator[Objection]:
        yield from super().objections(settings)
        if settings.tools and settings.tool_choice == "none":
            yield Objection(("toolChoice",), "toolChoice", "it has no choice 'none'", "Leave the toolset out instead.")

    def fixed_body(self, settings: RequestSettings) -> Body:
        body: Body = {}
        if sampling := self.sampling(settings, "stopSequences"):
            body["inferenceConfig"] = sampling
        if settings.output is not None:
            schema = {"name": settings.output_name, "schema": msgspec.json.encode(settings.output).decode()}
            body["outputConfig"] = {"textFormat": {"type": "json_schema", "structure": {"jsonSchema": schema}}}
        if settings.tools:
            body["toolConfig"] = {"tools": [self._tool(tool, settings) for tool in settings.tools.values()]}
            if isinstance(settings.tool_choice, NamedTool):
                body["toolConfig"]["toolChoice"] = {"tool": {"name": settings.tool_choice.name}}
            elif settings.tool_choice == "required":
                body["toolConfig"]["toolChoice"] = {"any": {}}
        return body

    def with_messages(self, messages: list[Any], fixed: Body) -> Body:
        system, rest = split_system(messages)
        body = {"messages": [self._message(message) for message in rest], **fixed}
        return {"system": [{"text": text} for text in system], **body} if system else body

    def _tool(self, tool: ToolDeclaration, settings: RequestSettings) -> Body:
        described = {"description": tool.description} if tool.description else {}
        strict = self.is_strict(tool.parameters, settings)
        return {
            "toolSpec": {"name": tool.name, **described, "inputSchema": {"json": tool.parameters}, "strict": strict}
        }

    def _message(self, message: Any) -> Any:
        if not isinstance(message, dict):
            return message
        role, content = provider_role(self.name, message, ROLES), message.get("content")
        if content is None or len(message) != 2:
            raise unsupported_message(self.name, "other keys than role and content")
        if has_images(message):
            content = convert_parts(self.name, message, lambda text: {"text": text}, self._image)
        return {"role": role, "content": [{"text": content}] if isinstance(content, str) else content}

    def _image(self, url: str) -> Body:
        """Refuses the image: boto3 would encode base64 text a second time, and a JSON body cannot hold bytes."""
        raise InvalidInput(
            f"an image in OpenAI's chat format cannot be converted for {self.name}",
            hint="Send it in the conversation, as a Converse image block.",
        )
