"""Builds requests for vLLM's chat endpoint. Its own fields go at the top of the body, as it ignores `extra_body`."""

import math
from collections.abc import Iterator

from catalogctl.model.definitions import JsonSchema
from catalogctl.request.providers.base import Body, SamplingParameter
from catalogctl.request.providers.openai import OpenAI
from catalogctl.request.providers.schema_rules import SchemaFault, root_is_object
from catalogctl.request.requirements import SELF_HOSTED

_LEAST_TEMPERATURE = 0.01


def _root_can_be_object(schema: JsonSchema) -> Iterator[SchemaFault]:
    if "type" in schema:
        yield from root_is_object(schema)


class Vllm(OpenAI):
    name = SELF_HOSTED
    parameters = {
        **OpenAI.parameters,
        "topK": SamplingParameter("top_k", -1),
        "repetitionPenalty": SamplingParameter("repetition_penalty", 0),
    }
    max_tools = max_name_length = math.inf
    not_in_names = None
    tool_rules = (_root_can_be_object,)
    output_rules = strict_rules = ()
    runs_engine = True

    def reason_to_refuse(self, key: str, value: float) -> str | None:
        if key in ("topP", "repetitionPenalty") and value == 0:
            return "it takes only values above 0"
        if key == "temperature" and 0 < value < _LEAST_TEMPERATURE:
            return f"it takes 0, or at least {_LEAST_TEMPERATURE}"
        return super().reason_to_refuse(key, value)

    def unset_sampling(self, body: Body) -> list[str]:
        """Returns the settings that the body leaves to the weights' generation_config.json."""
        return [key for key, parameter in self.parameters.items() if key != "seed" and parameter.key not in body]
