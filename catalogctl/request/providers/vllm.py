"""vLLM's chat endpoint. Its own fields are at the top of the body: it ignores an `extra_body` that reaches it."""

import math
from collections.abc import Iterator

from catalogctl.model.definitions import JsonSchema
from catalogctl.request.providers.openai import OpenAI
from catalogctl.request.providers.provider import Body, Parameter
from catalogctl.request.providers.schemas import Fault, root_is_object
from catalogctl.request.requirements import SELF_HOSTED

_LEAST_TEMPERATURE = 0.01


def _root_can_be_object(schema: JsonSchema) -> Iterator[Fault]:
    if "type" in schema:
        yield from root_is_object(schema)


class Vllm(OpenAI):
    name = SELF_HOSTED
    parameters = {
        **OpenAI.parameters,
        "topK": Parameter("top_k", -1),
        "repetitionPenalty": Parameter("repetition_penalty", 0),
    }
    max_tools = max_name_length = math.inf
    not_in_names = None
    tool_rules = (_root_can_be_object,)
    output_rules = strict_rules = ()
    runs_engine = True

    def against_value(self, key: str, value: float) -> str | None:
        if key in ("topP", "repetitionPenalty") and value == 0:
            return "it takes only values above 0"
        if key == "temperature" and 0 < value < _LEAST_TEMPERATURE:
            return f"it takes 0, or at least {_LEAST_TEMPERATURE}"
        return super().against_value(key, value)

    def left_to_the_server(self, body: Body) -> list[str]:
        """The settings that would come from the weights' generation_config.json."""
        return [key for key, parameter in self.parameters.items() if key != "seed" and parameter.key not in body]
