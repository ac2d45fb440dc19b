"""Chooses among the versions of exported prompts, and resolves the references between them."""

import re
from collections.abc import Iterable

from catalogctl.model.document import shown
from catalogctl.model.limits import MAX_DEPTH, MAX_FILE_BYTES, MIB
from catalogctl.model.names import PRODUCTION
from catalogctl.source.importers.inputs import Node
from catalogctl.source.importers.notes import Notes, listed
from catalogctl.source.importers.prompt_exports import PromptVersion

_REFERENCE = re.compile(r"@@@langfusePrompt:([^\n]{1,1000}?)@@@")
_LATEST = "latest"


class Versions:
    def __init__(self, found: Iterable[PromptVersion]) -> None:
        self.by_name: dict[str, list[PromptVersion]] = {}
        self._texts: dict[str, str] = {}
        self._size = 0
        numbered: dict[tuple[str, int | None], PromptVersion] = {}
        for prompt in found:
            twin = numbered.setdefault((prompt.name, prompt.version), prompt)
            differs = (twin.template.value, twin.config.value) != (prompt.template.value, prompt.config.value)
            if differs and prompt.version is not None:
                raise prompt.template.error(
                    f"there are two different prompts {shown(prompt.name)} with the version {prompt.version}",
                    "Import the export of one project at a time.",
                )
            self.by_name.setdefault(prompt.name, []).append(prompt)

    def choose(self, name: str, label: str | None, notes: Notes) -> PromptVersion | None:
        """The version with `label`. By default, the one that is served: production, or else the newest."""
        chosen = self._labelled(name, label or PRODUCTION) or (None if label else self._labelled(name, _LATEST))
        if chosen is None:
            notes.left_out(f"the whole prompt: no version has the label {label}")
        elif others := len({each.version or id(each) for each in self.by_name[name]}) - 1:
            which = f"labelled {label or PRODUCTION}" if (label or PRODUCTION) in chosen.labels else "the newest"
            number = "" if chosen.version is None else f"version {chosen.version}, "
            notes.left_out(f"{others} other version{'s' * (others > 1)}; this is {number}{which}")
        elif not label and chosen.labels and PRODUCTION not in chosen.labels:
            notes.review(f"the one version in the input is not labelled {PRODUCTION}, so it may not be what is served")
        return chosen

    def resolved(self, text: Node, notes: Notes, chain: tuple[str, ...] = ()) -> str:
        """`text` with each prompt that it references written out, as Langfuse serves it."""

        size = 0

        def included(match: re.Match[str]) -> str:
            nonlocal size
            notes.changed(f"the reference {listed([match[1]])} is replaced by that prompt's text")
            if match[1] in chain or len(chain) >= MAX_DEPTH:
                raise text.error(
                    f"the references between prompts form a circle, or are past the limit of nesting {MAX_DEPTH} deep",
                    f"Remove the reference {listed([match[1]])}.",
                )
            if match[1] not in self._texts:
                self._texts[match[1]] = self.resolved(self._target(match[1], text), notes, (*chain, match[1]))
            size += len(self._texts[match[1]])
            self._size += len(self._texts[match[1]])
            if size > MAX_FILE_BYTES or self._size > 16 * MAX_FILE_BYTES:
                raise text.error(
                    f"with its references, the prompt is past the limit of {MAX_FILE_BYTES // MIB} MiB a file",
                    "Shorten it, or leave it out with --skip.",
                )
            return self._texts[match[1]]

        return _REFERENCE.sub(included, text.text)

    def _target(self, reference: str, blamed: Node) -> Node:
        fields = dict(field.partition("=")[::2] for field in reference.split("|"))
        name = fields.get("name", "")
        if "version" in fields:
            found = next((each for each in self.by_name.get(name, ()) if str(each.version) == fields["version"]), None)
        else:
            found = self._labelled(name, fields.get("label", PRODUCTION))
        if found is None or not isinstance(found.template.value, str):
            raise blamed.error(
                f"the prompt references {listed([reference])}, and the input has no such text prompt",
                "Export all versions, and name all the files in one command. Or leave the prompt out with --skip.",
            )
        return found.template

    def _labelled(self, name: str, label: str) -> PromptVersion | None:
        fitting = [each for each in self.by_name.get(name, ()) if label == _LATEST or label in each.labels]
        return max(reversed(fitting), key=lambda each: each.version or 0, default=None)
