"""Sets and enforces the limits of Jinja and Handlebars templates, when they are compiled and when they run."""

from time import thread_time

from catalogctl.model.errors import InvalidInput
from catalogctl.model.limits import MIB

MAX_TEMPLATE_CHARACTERS = MIB // 2
MAX_TAG_CHARACTERS = 16 * 1024
MAX_TOKENS = 12_000
MAX_PARTIALS = 100
MAX_NESTING = 50
MAX_STEPS = 100_000
MAX_VALUE_CHARACTERS = 4 * MIB
MAX_MADE_CHARACTERS = 16 * MIB
MAX_SECONDS = 1

# A message by its index, or a partial by its name.
Part = int | str


class TemplateError(InvalidInput):
    """A fault in a template. `line` counts from the start of `part`."""

    def __init__(self, message: str, hint: str, part: Part = 0, line: int = 1) -> None:
        super().__init__(message, line=line, hint=hint)
        self.part = part


class TemplateLimitError(TemplateError):
    def __init__(self, limit: str, part: Part = 0, line: int = 1) -> None:
        hint = "Make it simpler, or work the value out in code and pass it as a variable."
        super().__init__(f"the template is past the limit of {limit}", hint, part, line)


class CompileBudget:
    """Counts the characters, tokens and partials of one prompt while it is compiled, and raises past a limit."""

    def __init__(self) -> None:
        self._characters = self._tokens = self._partials = 0

    def add_text(self, text: str, part: Part) -> None:
        self._characters += len(text)
        if isinstance(part, str):
            self._partials += 1
        if self._characters > MAX_TEMPLATE_CHARACTERS:
            raise TemplateLimitError(f"{MAX_TEMPLATE_CHARACTERS:,} characters with its includes", part)
        if self._partials > MAX_PARTIALS:
            raise TemplateLimitError(f"{MAX_PARTIALS} includes", part)

    def add_token(self, tag_characters: int, part: Part, line: int) -> None:
        self._tokens += 1
        if tag_characters > MAX_TAG_CHARACTERS:
            raise TemplateLimitError(f"{MAX_TAG_CHARACTERS:,} characters a tag", part, line)
        if self._tokens > MAX_TOKENS:
            raise TemplateLimitError(f"{MAX_TOKENS:,} tokens", part, line)


class Budget:
    """Counts the steps, characters and time of one rendering, and raises past a limit.

    Time is this thread's processor time, so a busy host does not use it up.
    """

    __slots__ = ("_characters", "_deadline", "_steps")

    def __init__(self) -> None:
        self._steps = self._characters = 0
        self._deadline = thread_time() + MAX_SECONDS

    def step(self) -> None:
        self._steps += 1
        if self._steps > MAX_STEPS:
            raise TemplateLimitError(f"{MAX_STEPS:,} steps a rendering")
        if self._steps % 4 == 0 and thread_time() > self._deadline:
            raise TemplateLimitError(f"{MAX_SECONDS} s a rendering")

    def add_characters(self, characters: int) -> None:
        check_size(characters)
        self._characters += characters
        if self._characters > MAX_MADE_CHARACTERS:
            raise TemplateLimitError(f"{MAX_MADE_CHARACTERS:,} characters a rendering")
        self.step()


def check_size(characters: int) -> None:
    if characters > MAX_VALUE_CHARACTERS:
        raise TemplateLimitError(f"{MAX_VALUE_CHARACTERS:,} characters a value")


def size_of(value: object) -> int:
    """Returns roughly the length of `value` as indented text, and raises if it is too large or is not plain data.

    A shared item counts each time, as it would when printed.
    """
    if isinstance(value, str):
        return len(value)
    total, level, overhead = 0, [value], 8
    while level:
        below: list[object] = []
        for item in level:
            if isinstance(item, str):
                total += len(item)
            elif isinstance(item, int):
                total += item.bit_length() // 3
            elif isinstance(item, dict | list | tuple | range):
                total += overhead * len(item)
                check_size(total)
                below += [*item, *item.values()] if isinstance(item, dict) else item
            elif item is not None and not isinstance(item, float) and type(item).__name__ != "Undefined":
                hint = "Use text, numbers, lists and mappings. Write x['items'] for a key that is named like a method."
                raise TemplateError("the template uses a function or an object as data", hint)
        level, overhead = below, overhead + 4
    check_size(total)
    return total
