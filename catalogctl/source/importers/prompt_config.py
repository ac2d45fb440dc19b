"""Sorts a prompt's free-form config into the model, the request's settings, tools and the application's own settings.

Nothing but a secret is dropped: what cannot be sent stays in the application's settings, with a note.
"""

import re
from typing import Any

from catalogctl.model.definitions import JsonSchema
from catalogctl.model.options import camel_case, classify_options
from catalogctl.request.providers import PROVIDERS
from catalogctl.request.providers.base import OUTPUT
from catalogctl.request.providers.openai import SCHEMA_NAME
from catalogctl.source.importers.builtin_tools import builtin_tools
from catalogctl.source.importers.notes import Notes, safe_list
from catalogctl.source.importers.parse_input import InputNode
from catalogctl.source.importers.provider_options import as_option, deep_union, pop_option
from catalogctl.source.importers.safe_names import checked_name, snake_case, tool_name
from catalogctl.source.importers.sampling_settings import sampling_field, split_settings
from catalogctl.source.importers.schema_repair import SchemaRepair, checked_schema
from catalogctl.source.importers.storable_values import storable
from catalogctl.source.importers.tools import FoundTool, find_tools, holds_tools, without_strict

_MODEL_NAMES = {
    "openai": r"gpt-|chatgpt-|o\d",
    "anthropic": r"claude-",
    "gemini": r"gemini-",
    "bedrock": r"((us|eu|apac|global)\.)?(anthropic|amazon|meta|mistral|cohere)\.",
}
_PROVIDER_NAMES = {
    **dict.fromkeys(("google", "google-ai-studio", "google_genai"), "gemini"),
    **dict.fromkeys(("amazon-bedrock", "aws-bedrock", "bedrock_converse"), "bedrock"),
    **dict.fromkeys(("azure", "azure-openai", "azure_openai"), "openai"),
    "hosted_vllm": "vllm",
}
# These mappings only group settings. Those of the second kind go to the provider whether we know them or not.
_GROUPS = ("model_parameters", "model_params", "generation_config", "inference_config", "extra_params")
_PASSED_ON = ("extra_body", "model_kwargs", "provider_options", "additional_model_request_fields")
# Each provider nests these settings in its own way.
_NESTED = {
    ("reasoning", "effort"): "reasoning_effort",
    ("output_config", "effort"): "reasoning_effort",
    ("thinking_config", "thinking_level"): "reasoning_effort",
    ("output_config", "format"): "response_format",
    ("text", "format"): "response_format",
    ("text", "verbosity"): "verbosity",
    ("tool_config", "tools"): "tools",
    ("tool_config", "tool_choice"): "tool_choice",
    ("tool_config", "function_calling_config"): "tool_choice",
    ("tool_choice", "disable_parallel_tool_use"): "disable_parallel_tool_use",
}
_SCHEMA_KEYS = (
    *("response_format", "json_schema", "schema", "output_schema", "output_format"),
    *("response_schema", "response_json_schema"),
)
_TOOL_CHOICES = {"auto": "auto", "none": "none", "required": "required", "any": "required"}


class PromptConfig:
    """The parts of one config. `default_provider` is that of the model for a prompt that names none.

    With `responses`, an OpenAI model gets the Responses API even if no setting needs that.
    """

    def __init__(
        self, config: InputNode, default_provider: str | None, notes: Notes, *, responses: bool = False
    ) -> None:
        self._notes = notes
        # The settings that have no place yet, by their keys in snake case.
        self._rest: dict[str, InputNode] = {}
        self._passed_on: set[str] = set()
        self._strict_flags: list[Any] = []
        self.application: dict[str, Any] = {}
        # The `spec` of the serving config.
        self.serving: dict[str, Any] = {}
        if not isinstance(config.value, dict | None):
            config = config.with_value({"value": config.value})
        self._flatten(config)
        # The provider is None if neither the config nor the model's name reveals it.
        self.model, self.provider = self._model()
        if self.provider == "openai" and (responses or self._needs_responses()):
            self.provider = "openai-responses"
            notes.changed("its provider is openai-responses, since only that API takes all of its settings")
        # This provider will get the request.
        target = self.provider or default_provider
        self.target = target if target in PROVIDERS else None
        self._lift_nested()
        self._sources = dict(self._rest)
        self.sampling, self.stop, self._rest = split_settings(self._rest, notes)
        self.output_schema = self._output_schema()
        self.tools = self._tools()
        self._tool_choice()
        self._strictness()
        for key, node in self._rest.items():
            self._option_or_own(key, node)

    def set_aside(self, at: tuple[Any, ...], reason: str) -> bool:
        """Moves a setting from the request to the application's settings. Returns whether there was such a setting."""
        if at[0] == "sampling" and at[1:2] and at[1] in self.sampling:
            del self.sampling[at[1]]
            field = at[1]
        elif at[0] == "stop" and self.stop:
            self.stop, field = [], "stop"
        elif at[0] == OUTPUT and self.output_schema is not None:
            self._keep("output_schema", self.output_schema, reason)
            self.output_schema = None
            return True
        elif at[0] == "options":
            removed = pop_option(self.serving, at)
            for key, value in removed.items():
                self._keep(key, value, reason)
            return bool(removed)
        elif at[0] in self.serving:
            self._keep(snake_case(at[0]), self.serving.pop(at[0]), reason)
            return True
        else:
            return False
        for key, node in self._sources.items():
            if sampling_field(key) == field:
                self._keep(str(node.at[-1]), node.value, reason)
        return True

    def _flatten(self, config: InputNode, passed_on: bool = False) -> None:
        groups = []
        for node in config.children():
            key = snake_case(str(node.at[-1]))
            is_group = key in (*_GROUPS, *_PASSED_ON) or (passed_on and _PROVIDER_NAMES.get(key, key) in PROVIDERS)
            if is_group and isinstance(node.value, dict):
                groups.append((node, passed_on or key in _PASSED_ON))
            elif node.value is not None:
                self._put(key, node)
                if passed_on:
                    self._passed_on.add(key)
        for group in groups:
            self._flatten(*group)

    def _put(self, key: str, node: InputNode) -> None:
        if self._rest.setdefault(key, node).value != node.value:
            place = "_".join(map(str, node.at[-2:]))
            self._keep(place, node.value, f"the config has another value for {safe_list([key])} too")

    def _lift_nested(self) -> None:
        for (outer, inner), key in _NESTED.items():
            holder = self._rest.get(outer)
            if holder and (node := holder.first(inner, camel_case(inner))).value is not None:
                others = {name: value for name, value in holder.value.items() if name != node.at[-1]}
                self._rest[outer] = holder.with_value(others)
                if not others:
                    del self._rest[outer]
                self._put(key, node)

    def _model(self) -> tuple[str | None, str | None]:
        key = next((key for key in ("model", "model_name", "model_id") if self._text(key)), None)
        if key is None:
            return None, None
        name = checked_name(self._rest.pop(key), "model")
        for key in ("provider", "model_provider"):
            if self._text(key):
                provider = checked_name(self._rest.pop(key), "provider").lower()
                return name, _PROVIDER_NAMES.get(provider, provider)
        prefix, _, rest = name.partition("/")
        if rest and (provider := _PROVIDER_NAMES.get(prefix, prefix)) in PROVIDERS:
            return rest, provider
        return name, next((provider for provider, sign in _MODEL_NAMES.items() if re.match(sign, name)), None)

    def _text(self, key: str) -> str:
        return self._rest[key].text if key in self._rest else ""

    def _needs_responses(self) -> bool:
        tools = self._rest["tools"].children() if "tools" in self._rest else ()
        if any(each.provider == "openai-responses" for item in tools for each in builtin_tools(item)):
            return True
        return any(
            as_option("openai-responses", key, node.value) and not as_option("openai", key, node.value)
            for key, node in self._settings_beside_effort().items()
        )

    def _settings_beside_effort(self) -> dict[str, InputNode]:
        """Returns the settings without the keys of `reasoning` and `text` that both of OpenAI's APIs have."""
        shared = ("effort", "format", "verbosity")
        settings = dict(self._rest)
        for key in ("reasoning", "text"):
            if key in settings and isinstance(settings[key].value, dict):
                others = {name: value for name, value in settings[key].value.items() if name not in shared}
                settings[key] = settings[key].with_value(others or None)
        return settings

    def _output_schema(self) -> JsonSchema | None:
        for key in _SCHEMA_KEYS:
            if key in self._rest:
                wrapper = self._rest[key]["json_schema"] if self._rest[key]["json_schema"].value else self._rest[key]
                node = wrapper["schema"] if wrapper["schema"].value else wrapper
                if node["type"].text.lower() in ("object", "array") or node.first("properties", "$ref").value:
                    del self._rest[key]
                    if self._text("response_mime_type") == "application/json":  # A schema implies it.
                        del self._rest["response_mime_type"]
                    self._strict_flags.append(wrapper["strict"].value)
                    schema = checked_schema(SchemaRepair(node, self._notes).whole(), node)
                    if node is not wrapper and wrapper["name"].text not in ("", "output"):
                        self._name_output_schema(wrapper["name"].text)
                    if node is not wrapper and wrapper["description"].text:
                        return {"description": wrapper["description"].text} | schema
                    return schema
        return None

    def _name_output_schema(self, name: str) -> None:
        """Keeps the schema's name, which the model reads, for the providers that take it as an option."""
        if self.target not in ("openai", "openai-responses", "vllm") or not SCHEMA_NAME.fullmatch(name):
            self._notes.left_out(f"the response schema's name {safe_list([name])}")
        elif self.target == "openai-responses":
            self.serving["options"] = {self.target: {"text": {"format": storable({"name": name}, self._notes)}}}
        else:
            named = {"json_schema": storable({"name": name}, self._notes)}
            self.serving["options"] = {self.target: {"response_format": named}}

    def _tools(self) -> list[FoundTool]:
        found: list[FoundTool] = []
        if "web_search_options" in self._rest:
            options = self._rest.pop("web_search_options")
            found += find_tools(options.with_value([{"web_search_options": options.value or {}}]), self._notes)
        for key in ("tools", "functions"):
            if key in self._rest and holds_tools(self._rest[key]):
                found += find_tools(self._rest.pop(key), self._notes)
        tools, foreign = [], []
        for tool in found:
            if tool.builtin and self.target not in (None, tool.builtin.provider):
                foreign.append(tool.builtin.entry)
            elif tool.builtin:
                tools.append(tool)
            else:
                self._strict_flags.append(tool.node["strict"].value)
                tools.append(without_strict(tool))
        if foreign:
            self._keep("tools", foreign, f"{self.target} has no such built-in tool")
        return tools

    def _tool_choice(self) -> None:
        """Takes the tool choice and the setting for parallel calls, in any provider's form."""
        for key, means in (("parallel_tool_calls", True), ("disable_parallel_tool_use", False)):
            if key in self._rest and isinstance(self._rest[key].value, bool):
                self.serving["parallelToolCalls"] = self._rest.pop(key).value is means
        key = "tool_choice" if "tool_choice" in self._rest else "function_call"
        if key not in self._rest:
            return
        node = self._rest[key]
        allowed = [each.text for each in node.first("allowedFunctionNames", "allowed_function_names").children()]
        names = allowed or [node.first("function", "tool")["name"].text or node["name"].text or node.text]
        word = node.text or node.first("type", "mode").text or next((str(each.at[-1]) for each in node.children()), "")
        if len(names) == 1 and any(tool.name == names[0] for tool in self.tools):
            self.serving["toolChoice"] = {"name": tool_name(names[0])}
        elif word.lower() not in _TOOL_CHOICES or allowed:
            self._keep(str(node.at[-1]), node.value, "toolChoice is auto, none, required or one of the prompt's tools")
        elif word.lower() != "auto":
            self.serving["toolChoice"] = _TOOL_CHOICES[word.lower()]
        del self._rest[key]

    def _strictness(self) -> None:
        flags = self._strict_flags
        if False in flags and True not in flags:
            self.serving["strict"] = False
        elif False in flags:
            self._notes.changed(
                "strict: false is dropped: each schema is now enforced if it meets the provider's rules"
            )
        elif flags and all(flags) and self.target == "bedrock":  # The others enforce a schema without being asked.
            self.serving["strict"] = True

    def _option_or_own(self, key: str, node: InputNode) -> None:
        written, value = str(node.at[-1]), node.value
        if self.target is None:
            if any(as_option(provider, key, value) for provider in PROVIDERS):
                self._keep(written, value, "the provider is unknown; it belongs in the serving config's options")
            else:
                self._keep(written, value)
            return
        fields = as_option(self.target, key, value)
        as_written = {written: value}
        if self.target == "bedrock" and key in self._passed_on:
            as_written = {"additionalModelRequestFields": as_written}
        found = list(classify_options({self.target: as_written}))
        refusal = next((each.reason for each in found if each.class_ == "refused"), None)
        is_for_the_provider = key in self._passed_on or any(
            len(each.path) > 1 and each.class_ == "known" for each in found
        )
        if fields is None and is_for_the_provider and not refusal:
            fields = as_written
            self._notes.review(f"{safe_list([written])} is not a known option of {self.target}; it is sent as written")
        if fields is not None:
            options = self.serving.setdefault("options", {})
            options[self.target] = deep_union(options.get(self.target, {}), storable(fields, self._notes))
        elif is_for_the_provider or key in ("response_format", "reasoning_effort", "mcp_servers"):
            self._keep(written, value, refusal or f"{self.target} has no such setting")
        elif any(as_option(provider, key, value) for provider in PROVIDERS):
            self._keep(written, value, f"{self.target} has no such setting")
        else:
            self._keep(written, value)

    def _keep(self, key: str, value: Any, reason_not_sent: str | None = None) -> None:
        """Adds a setting to the application's own."""
        kept = storable({key: value}, self._notes)
        self.application |= kept
        if kept and reason_not_sent:
            self._notes.review(f"{safe_list([key])} is not sent, and is kept in configs/: {reason_not_sent}")
