"""Turns the schemas of an OpenAPI description into one self-contained JSON Schema for each operation."""

from collections import Counter
from functools import cached_property
from typing import Any

from catalogctl.model.canonical_json import subschemas
from catalogctl.model.definitions import JsonSchema
from catalogctl.model.limits import MAX_DEPTH, MAX_NODES
from catalogctl.model.parse_yaml_json import children, shown
from catalogctl.source.importers.notes import Notes
from catalogctl.source.importers.parse_input import InputNode
from catalogctl.source.importers.safe_names import argument_name
from catalogctl.source.importers.schema_repair import (
    ONE_SCHEMA,
    SCHEMA_LISTS,
    SCHEMA_MAPS,
    SchemaRepair,
    follow_pointer,
    local_reference,
    make_references_static,
)

_OPENAPI_ONLY = ("discriminator", "xml", "externalDocs")
# References are resolved here, so nothing needs these any more.
_REFERENCE_KEYWORDS = ("$id", "$schema", "$anchor", "$recursiveAnchor", "$dynamicAnchor", "$defs", "definitions")
_ANNOTATIONS = frozenset({"description", "title", "default", "examples", "deprecated", "nullable"})
# Deeper than this, a schema goes to $defs, so that a long chain of references stays within the limit of nesting.
_DEEPEST_INLINE = 8


class OpenApiDocument:
    """Follows the references of an OpenAPI document, and bounds the work that expanding them takes."""

    def __init__(self, root: InputNode) -> None:
        self.root = root
        self.is_3_0 = str(root["openapi"].value).split(".")[1:2] in ([], ["0"])
        self._targets: dict[str, InputNode] = {}
        self._references: dict[int, list[str]] = {}
        self._steps = 0
        make_references_static(root.value, (), None, dynamic_too=True)

    def target(self, reference: Any, error_node: InputNode) -> InputNode:
        if not isinstance(reference, str) or reference not in self._targets:
            if isinstance(reference, str) and reference.startswith("#/"):
                self._targets[reference] = follow_pointer(self.root, reference, error_node)
            elif isinstance(reference, str) and reference in self._named:
                self._targets[reference] = self._named[reference]
            else:
                raise error_node.error(
                    f"a $ref names {shown(local_reference(reference))}, which is not there", "Correct it."
                )
        return self._targets[reference]

    def followed(self, node: InputNode) -> InputNode:
        """Returns the object that `node` is or refers to. Keys beside a reference override the target's."""
        for _ in range(MAX_DEPTH):
            if node["$ref"].value is None:
                return node
            beside = {key: value for key, value in node.value.items() if key != "$ref"}
            node = self.target(node["$ref"].value, node)
            if beside and isinstance(node.value, dict):
                node = node.with_value(node.value | beside)
        raise node.error("this $ref leads only to other references", "Point it at a definition.")

    def references_in(self, node: InputNode) -> list[str]:
        """Returns the references in a schema that point into this document."""
        if id(node.value) not in self._references:
            self._references[id(node.value)] = _references(node.value)
        self.count_steps(len(self._references[id(node.value)]), node)
        return self._references[id(node.value)]

    def count_steps(self, steps: int, error_node: InputNode) -> None:
        self._steps += steps
        if self._steps > MAX_NODES:
            raise error_node.error(
                f"the operations are past the limit of {MAX_NODES:,} nodes after references expand",
                "Choose the operations that you need with --only.",
            )

    @cached_property
    def _named(self) -> dict[str, InputNode]:
        named = {}
        for component in self.root["components"]["schemas"].children():
            for at, schema in subschemas(component.value, component.at):
                for keyword, prefix in (("$anchor", "#"), ("$dynamicAnchor", "#"), ("$id", "")):
                    if isinstance(schema.get(keyword), str):
                        named[prefix + schema[keyword]] = InputNode(self.root.document, at, schema)
        return named


class OperationSchemas(SchemaRepair):
    """Converts one operation's schemas. One that is used once is inlined, and the others go to `$defs`."""

    def __init__(self, api: OpenApiDocument, operation: InputNode, roots: list[InputNode], notes: Notes) -> None:
        super().__init__(operation, notes)
        self._api = api
        self._uses: Counter[str] = Counter()
        self._names: dict[str, str] = {}
        self._taken: set[str] = set()
        self._waiting: list[str] = []
        self._depth = 0
        nodes = list(roots)
        for node in nodes:  # The loop adds the schemas that these reference.
            for reference in api.references_in(node):
                self._uses[reference] += 1
                if self._uses[reference] == 1:
                    nodes.append(api.target(reference, node))

    def definitions(self) -> JsonSchema:
        """Returns the `$defs`. Call it after converting every other schema of the operation."""
        # Converting one may add others to the list.
        return {self._names[each]: self.schema(self._target(each)) for each in self._waiting}

    def schema(self, written: Any) -> Any:
        self._depth += 1
        schema = super().schema(self._for_requests(written) if isinstance(written, dict) else written)
        self._depth -= 1
        return schema

    def reference(self, schema: JsonSchema) -> JsonSchema:
        reference = schema.pop("$ref")
        target = self._target(reference)
        if self._uses[reference] == 1 and self._depth <= _DEEPEST_INLINE and _ANNOTATIONS.issuperset(schema):
            inlined = self.schema(target)
            return (inlined if isinstance(inlined, dict) else {"allOf": [inlined]}) | schema
        if reference not in self._names:
            name = argument_name(reference.rpartition("/")[2])
            if name in self._taken:
                name = f"{name}_{len(self._names) + 1}"
            while name in self._taken:
                name = f"{name}_"
            self._names[reference] = name
            self._taken.add(name)
            self._waiting.append(reference)
        return {"$ref": f"#/$defs/{self._names[reference]}"} | schema

    def _target(self, reference: Any) -> Any:
        return self._api.target(reference, self.node).value

    def _for_requests(self, written: JsonSchema) -> JsonSchema:
        """Returns a schema without OpenAPI's own keywords, and without what only responses have."""
        self._api.count_steps(1 + sum(1 + _length(value) for value in written.values()), self.node)
        schema = {}
        for keyword, value in written.items():
            if keyword.startswith("x-") or keyword in _OPENAPI_ONLY:
                self.notes.left_out("x- extensions" if keyword.startswith("x-") else f"the keyword {keyword}")
            elif keyword == "example":
                schema["examples"] = written.get("examples", [value])
            elif keyword not in _REFERENCE_KEYWORDS:
                schema[keyword] = value
        if "$ref" in schema and self._api.is_3_0 and not _ANNOTATIONS.issuperset(schema.keys() - {"$ref"}):
            self.notes.left_out("keywords beside a $ref, which OpenAPI 3.0 ignores")
            schema = {key: value for key, value in schema.items() if key == "$ref" or key in _ANNOTATIONS}
        hidden = self._read_only(schema, set())
        return _without(schema, hidden) if hidden else schema

    def _read_only(self, schema: Any, seen: set[int]) -> set[str]:
        """Returns the properties that only responses have, in this schema and in those that it extends."""
        if not isinstance(schema, dict) or id(schema) in seen or len(seen) > MAX_DEPTH:
            return set()
        seen.add(id(schema))
        self._api.count_steps(_length(schema.get("properties")) // 8, self.node)
        names = {str(name) for name, item in children(schema.get("properties")) if self._is_read_only(item)}
        if names:
            self.notes.left_out("readOnly properties, which a request does not send")
        for _, part in children(schema.get("allOf")):
            if isinstance(part, dict) and "$ref" in part:
                part = self._target(part["$ref"])
            names |= self._read_only(part, seen)
        return names

    def _is_read_only(self, schema: Any) -> bool:
        if isinstance(schema, dict) and "$ref" in schema and "readOnly" not in schema:
            schema = self._target(schema["$ref"])
        return isinstance(schema, dict) and schema.get("readOnly") is True


def _without(schema: Any, hidden: set[str]) -> Any:
    if not isinstance(schema, dict):
        return schema
    kept = dict(schema)
    if isinstance(schema.get("properties"), dict):
        kept["properties"] = {name: item for name, item in schema["properties"].items() if name not in hidden}
    if isinstance(schema.get("required"), list):
        kept["required"] = [name for name in schema["required"] if str(name) not in hidden]
    if isinstance(schema.get("allOf"), list):
        kept["allOf"] = [_without(part, hidden) for part in schema["allOf"]]
    return kept


def _references(schema: Any) -> list[str]:
    if not isinstance(schema, dict):
        return []
    found = [schema["$ref"]] if str(schema.get("$ref")).startswith("#") else []
    for keyword, value in schema.items():
        if keyword in ONE_SCHEMA:
            found += _references(value)
        elif (keyword in SCHEMA_LISTS or keyword in SCHEMA_MAPS) and keyword not in _REFERENCE_KEYWORDS:
            found += [reference for _, item in children(value) for reference in _references(item)]
    return found


def _length(value: Any) -> int:
    return len(value) if isinstance(value, dict | list) else 0
