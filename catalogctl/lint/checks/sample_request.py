"""Builds a request with sample values, so that lint can run the check that every real request ends with."""

from typing import Any
from weakref import WeakKeyDictionary

from catalogctl.lint.checks.request_files import RequestFiles, definition_of, targets_of_kind
from catalogctl.model.definitions import Prompt, Skill
from catalogctl.model.errors import InvalidInput
from catalogctl.request.assembly import SAMPLE_TURN, MessageSource, RequestAssembler
from catalogctl.request.providers.base import Provider
from catalogctl.request.providers.settings import RequestSettings
from catalogctl.source.source_file import SourceFile
from catalogctl.templates.renderer import Renderer

_SAMPLE_ANSWER = {"role": "assistant", "content": "(the model's answer)"}
_SAMPLE_VALUES = {"integer": 1, "number": 1, "boolean": True, "array": [], "object": {}}

_renderers: WeakKeyDictionary[SourceFile, Renderer] = WeakKeyDictionary()


def sample_request_error(files: RequestFiles, provider: Provider, settings: RequestSettings) -> InvalidInput | None:
    """Returns why the request is refused with every kind of conversation, or None. The files must be valid."""
    template = files.chat_template
    pinned, prompt = definition_of(template, Prompt), definition_of(files.prompt, Prompt)
    assert files.prompt and prompt
    # Chat Completions takes texts in any order, so most bundles have nothing to check.
    if provider.takes_system_alone and not pinned and not any(each.tool_calls for each in prompt.messages):
        return None
    try:
        skills = [
            (skill, [_renderer(each) for each in targets_of_kind(file, "prompt")])
            for file in files.skills
            if (skill := definition_of(file, Skill))
        ]
        source = MessageSource(_renderer(files.prompt), skills)
        variables = {name: value for renderer in source.renderers for name, value in _sample_values(renderer).items()}
        messages = source.render(variables, ())
    except InvalidInput:
        # The prompt needs real values, so only a real request can be checked.
        return None
    # Another check judges images, whose sample is no URL.
    if any(isinstance(message["content"], list) for message in messages):
        return None
    assembler = RequestAssembler(
        provider, source, settings, None, (template.id, pinned) if template and pinned else None
    )
    conversations = [[SAMPLE_TURN], [SAMPLE_TURN, _SAMPLE_ANSWER]]
    if source.prompt.conversation_at is None and any(message["role"] == "user" for message in messages):
        conversations.append([])
    errors = []
    for conversation in conversations:
        try:
            assembler.request(variables, conversation)
            return None
        except InvalidInput as error:
            errors.append(error)
    return errors[0]


def _renderer(file: SourceFile) -> Renderer:
    if file not in _renderers:
        prompt = file.member().definition
        assert isinstance(prompt, Prompt)
        _renderers[file] = Renderer(prompt)
    return _renderers[file]


def _sample_values(renderer: Renderer) -> dict[str, Any]:
    """Returns a value for each variable, optional ones too, since a caller may give any of them."""
    declared = renderer.prompt.variables
    return {name: _sample_value(declared.get(name, {})) for name in (*renderer.used, *declared)}


def _sample_value(schema: dict[str, Any]) -> Any:
    for given in ([schema.get("default")], schema.get("examples"), schema.get("enum"), [schema.get("const")]):
        if isinstance(given, list) and given and given[0] not in (None, ""):
            return given[0]
    return _SAMPLE_VALUES.get(str(schema.get("type")), "sample")
