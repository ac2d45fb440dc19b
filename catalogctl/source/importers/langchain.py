"""Reads LangChain's prompt files: those that `save` writes, with `_type`, and those that `dumps` writes, with `lc`."""

import posixpath
from collections.abc import Iterator
from typing import Any

from catalogctl.model.definitions import Message, Prompt
from catalogctl.model.errors import InvalidInput
from catalogctl.model.parse_yaml_json import decode_text, shown
from catalogctl.source.file_tree import Tree
from catalogctl.source.importers.langchain_templates import LangChainTemplate, in_one_syntax
from catalogctl.source.importers.notes import Notes, safe_list
from catalogctl.source.importers.parse_input import InputNode, read_input
from catalogctl.source.importers.prompt_exports import PromptVersion
from catalogctl.source.importers.safe_names import checked_name
from catalogctl.source.importers.schema_repair import NotImportable
from catalogctl.templates.renderer import Renderer

_ROLES = {"System": "system", "Human": "user", "AI": "assistant", "Tool": "tool"}
_PROVIDERS = {
    "ChatOpenAI": "openai",
    "AzureChatOpenAI": "openai",
    "ChatAnthropic": "anthropic",
    "ChatGoogleGenerativeAI": "gemini",
    "ChatBedrock": "bedrock",
    "ChatBedrockConverse": "bedrock",
}
_NOT_SAVED = ("output_parser", "metadata", "tags")


def is_langchain(root: InputNode) -> bool:
    node = _manifest(root)
    if (node["lc"].value and node["id"].value) or node["_type"].text in (
        "prompt",
        "few_shot",
        "few_shot_with_templates",
        "chat",
    ):
        return True
    # LangChain takes a file with no `_type` for a prompt.
    return node["input_variables"].value is not None and node.first("template", "template_path").value is not None


def _manifest(root: InputNode) -> InputNode:
    """Returns the serialised object, which a commit of LangSmith's has under `manifest`."""
    return root["manifest"] if root["manifest"]["lc"].value else root


def read_langchain(root: InputNode, file_name: str | None, folder: Tree | None, notes: Notes) -> PromptVersion:
    """Returns the file's prompt, with messages in OpenAI's form. `folder` has the files that it names."""
    reader = _LangChainReader(folder, notes)
    try:
        prompt, config = reader.prompt_and_config(_manifest(root))
        messages = list(reader.messages(prompt))
        parts = [part for message in messages for part in message.get("content", ())]
        syntax, texts = in_one_syntax([part["text"] for part in parts], notes)
    except NotImportable as reason:
        raise root.error(f"the prompt cannot be imported: {reason}", "Correct it, or write it in prompts/.") from None
    for part, text in zip(parts, texts, strict=True):
        part["text"] = text
    fields = _fields(prompt)
    name = fields["metadata"]["lc_hub_repo"].text or file_name or "imported"
    return PromptVersion(
        "LangChain",
        checked_name(root.with_value(name), "prompt"),
        version=None,
        labels=(),
        template=root.with_value(messages),
        config=root.with_value(config),
        extras=tuple(key for key in _NOT_SAVED if fields[key].value),
        syntax=syntax,
        defaults=reader.defaults,
    )


def _class_name(node: InputNode) -> str:
    names = [each.text for each in node["id"].children()]
    return names[-1] if names and node["lc"].value else node["_type"].text or "prompt"


def _fields(node: InputNode) -> InputNode:
    if node["type"].text == "not_implemented":
        raise NotImportable(f"LangChain did not save the content of its {safe_list([_class_name(node)])}")
    return node["kwargs"] if node["lc"].value else node


class _LangChainReader:
    def __init__(self, folder: Tree | None, notes: Notes) -> None:
        self._folder = folder
        self._notes = notes
        # The values of the partial variables.
        self.defaults: dict[str, Any] = {}

    def prompt_and_config(self, node: InputNode) -> tuple[InputNode, dict[str, Any]]:
        """Returns the prompt, and the settings of the model that it is chained to."""
        config: dict[str, Any] = {}
        if _class_name(node) == "RunnableSequence":
            chain = _fields(node)
            node = chain["first"]
            for step in (*chain["middle"].children(), chain["last"]):
                config |= self._model_config(step)
        if schema := _fields(node).first("schema_", "schema").value:
            config["output_schema"] = schema
        return node, config

    def _model_config(self, step: InputNode) -> dict[str, Any]:
        name = _class_name(step)
        if step["kwargs"]["bound"].value:
            return self._model_config(step["kwargs"]["bound"]) | _settings(step["kwargs"]["kwargs"])
        if not name.startswith(("Chat", "AzureChat")):
            self._notes.left_out(f"the step {safe_list([name])} of the chain")
            return {}
        return _settings(_fields(step)) | ({"provider": _PROVIDERS[name]} if name in _PROVIDERS else {})

    def messages(self, node: InputNode) -> Iterator[dict[str, Any]]:
        name, fields = _class_name(node), _fields(node)
        self._take_defaults(fields)
        if name in ("ChatPromptTemplate", "StructuredPrompt"):
            for message in fields["messages"].children():
                yield from self.messages(message)
        elif name == "MessagesPlaceholder":
            self.defaults.pop(fields["variable_name"].text, None)
            if fields["n_messages"].value:
                self._notes.left_out("n_messages: the application must cut the conversation short itself")
            yield {"type": "placeholder", "name": fields["variable_name"].text}
        elif name.endswith("MessagePromptTemplate") and "FewShot" not in name:
            prompt = fields["prompt"]
            parts = list(prompt.children()) if isinstance(prompt.value, list) else [prompt]
            yield {"role": _role(name, fields), "content": [self._part(each) for each in parts]}
        elif name.endswith("Message"):
            yield _fixed_message(name, fields)
        elif name == "chat":
            raise NotImportable(
                "a file with _type: chat does not say who speaks; save it with langchain_core.load.dumps"
            )
        else:
            self._notes.changed("the text is now a user message, as LangChain sends it to a chat model")
            yield {"role": "user", "content": [self._part(node)]}

    def _take_defaults(self, fields: InputNode) -> None:
        for each in fields["partial_variables"].children():
            if each["lc"].value:
                self._notes.review(f"a function gave {safe_list([str(each.at[-1])])}, which the caller must now give")
            else:
                self.defaults[str(each.at[-1])] = each.value

    def _part(self, node: InputNode) -> dict[str, Any]:
        name, fields = _class_name(node), _fields(node)
        self._take_defaults(fields)
        format = fields["template_format"].text or "f-string"
        if name in ("prompt", "PromptTemplate"):
            return {"type": "text", "text": LangChainTemplate(self._text(fields, "template"), format)}
        if name in ("few_shot", "FewShotPromptTemplate"):
            return {"type": "text", "text": LangChainTemplate(self._few_shot_text(fields), format)}
        if name == "DictPromptTemplate" and fields["template"]["type"].text == "text":
            return {**fields["template"].value, "text": LangChainTemplate(fields["template"]["text"].text, format)}
        raise NotImportable(f"it has a part of the kind {safe_list([name])}, which is not a text template")

    def _few_shot_text(self, fields: InputNode) -> str:
        """Returns the template that LangChain builds: the prefix, each example filled in, and the suffix."""
        if fields["example_selector"].value:
            raise NotImportable("its examples are chosen by code, with an example_selector")
        example_prompt = fields["example_prompt"]
        if example_prompt.value is None:
            example_prompt = self._file(fields["example_prompt_path"])
        if _class_name(example_prompt) not in ("prompt", "PromptTemplate"):
            raise example_prompt.error("the example_prompt is not a plain template", "Give it _type: prompt.")
        reader = _LangChainReader(self._folder, Notes())
        syntax, (text,) = in_one_syntax([reader._part(example_prompt)["text"]], self._notes)
        renderer = Renderer(Prompt((Message("user", text),), syntax=syntax))
        examples = self._file(fields["examples"]) if fields["examples"].text else fields["examples"]
        if not isinstance(examples.value, list):
            raise examples.error("the examples are not a list", "Write a list of mappings, or the name of a file.")
        pieces = [self._text(fields, "prefix", required=False)]
        for example in examples.children():
            try:
                values = reader.defaults | {str(each.at[-1]): each.value for each in example.children()}
                if syntax == "plain":  # Python prints True and None, where a plain prompt would print JSON.
                    values = {name: str(value) for name, value in values.items()}
                pieces += [message["content"] for message in renderer.render(values)]
            except InvalidInput as error:
                raise example.error(f"in this example, {error.message}", error.hint) from None
        pieces.append(self._text(fields, "suffix"))
        self._notes.changed("the examples are now written out in the text")
        separator = "\n\n" if fields["example_separator"].value is None else fields["example_separator"].text
        return separator.join(filter(None, pieces))

    def _text(self, fields: InputNode, key: str, required: bool = True) -> str:
        if fields[f"{key}_path"].value is not None:
            path = fields[f"{key}_path"]
            return decode_text(self._read(path, (".txt",)), path.text)
        if not isinstance(fields[key].value, str) and (required or fields[key].value is not None):
            raise fields[key].error(f"the {key} is missing, or is not text", "Write it as text.")
        return fields[key].text

    def _file(self, path: InputNode) -> InputNode:
        return read_input(self._read(path, (".json", ".yaml", ".yml")), path.text)

    def _read(self, path: InputNode, suffixes: tuple[str, ...]) -> bytes:
        """Reads a file that the prompt names. It must be beside or below the input, so no other file is taken in."""
        relative = posixpath.normpath(path.text)
        is_hidden_or_outside = posixpath.isabs(relative) or any(step.startswith(".") for step in relative.split("/"))
        if (
            self._folder is None
            or is_hidden_or_outside
            or not relative.isprintable()
            or not relative.endswith(suffixes)
        ):
            raise path.error(
                f"{path.at[-1]} must name a {' or '.join(suffixes)} file beside or below the input",
                "Put the file there, or write its content in the prompt's file.",
            )
        try:
            return self._folder.read(relative)
        except InvalidInput as error:
            raise path.error(f"{shown(relative)}: {error.message}", "Put the file beside the input.") from None


def _settings(fields: InputNode) -> dict[str, Any]:
    """Returns a model's arguments, without the stand-ins that LangChain writes for secrets and for code."""
    return {str(each.at[-1]): each.value for each in fields.children() if not each["lc"].value}


def _role(class_name: str, fields: InputNode) -> str:
    if fields["additional_kwargs"]["__openai_role__"].text:
        return fields["additional_kwargs"]["__openai_role__"].text
    return fields["role"].text or _ROLES.get(class_name.partition("Message")[0], class_name)


def _fixed_message(class_name: str, fields: InputNode) -> dict[str, Any]:
    content = fields["content"]
    parts = []
    for part in content.children() if isinstance(content.value, list) else [content]:
        if isinstance(part.value, str):
            parts.append({"type": "text", "text": LangChainTemplate(part.text, "literal")})
        elif part["type"].text == "text":
            parts.append({**part.value, "text": LangChainTemplate(part["text"].text, "literal")})
        elif part["type"].text not in ("tool_use", "tool_call"):  # These repeat the message's tool_calls.
            raise NotImportable("it has a message that is not text")
    others = {key: fields[key].value for key in ("tool_calls", "tool_call_id", "name")}
    return {"role": _role(class_name, fields), "content": parts, **others}
