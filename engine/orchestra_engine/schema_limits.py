"""Refuses a schema, pattern or tool list that would crash or stall whatever reads it next.

Nothing here recurses. The grammar's compiler does, in native code, where a deep schema ends the
process; and a validator follows each branch of a `$ref` afresh, so a short schema can take years.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import Any

from orchestra_engine.errors import InputError, UnsupportedError
from orchestra_engine.request import JsonSchema, Regex, Request

MAX_VALUES = 100_000
MAX_DEPTH = 64
MAX_REF_CHAIN = 100
"""The most references that may follow each other without entering a property or an item."""
MAX_BRANCHES = 10_000
"""The most subschemas that one value may be checked against."""
MAX_GRAMMAR_DEPTH = 500
"""The deepest nesting of subschemas, following references. 8 MiB of stack holds 1,000 to 2,000."""
MAX_PATTERN = 10_000
MAX_UNROLLED_PATTERN = 100_000
MAX_REQUEST_CHARACTERS = 1_000_000
MAX_REQUEST_OBJECTS = 10_000

_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
# Keywords that hold subschemas. `_IN_PLACE` ones apply to the same value as their parent, and
# `_BY_NAME` ones map names to subschemas.
_IN_PLACE = {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "extends"}
_IN_PLACE |= {"dependentSchemas", "dependencies"}
_BY_NAME = {"properties", "patternProperties", "dependentSchemas", "dependencies"}
_APPLICATORS = {"items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"}
_APPLICATORS |= {"additionalProperties", "unevaluatedProperties", "propertyNames"}
_APPLICATORS |= _IN_PLACE | _BY_NAME
_PATTERN_PIECE = re.compile(r"\\.|\[(?:\\.|[^\]\\\[])*\]|\{\s*(\d+)[\d\s,]*\}|.", re.DOTALL)


def check_request_limits(request: Request) -> None:
    """Checks a request's format and tools, which become one grammar."""
    form = request.format
    both = [form and vars(form), request.tools]  # a tool's schema lies four levels down in this
    objects, characters = _check_size(both, "The format and tools", MAX_DEPTH + 4)
    if objects > MAX_REQUEST_OBJECTS or characters > MAX_REQUEST_CHARACTERS:
        raise InputError(
            f"The format and tools have {objects:,} objects and {characters:,} characters, and the "
            f"limits are {MAX_REQUEST_OBJECTS:,} and {MAX_REQUEST_CHARACTERS:,}. Offer fewer tools "
            "or a smaller format."
        )
    if isinstance(form, JsonSchema):
        check_schema_limits(form.schema, for_grammar=True)
    elif isinstance(form, Regex):
        check_pattern_limits(form.pattern)
    for tool in request.tools:
        if isinstance(tool, Mapping) and isinstance(function := tool.get("function"), Mapping):
            what = f"The schema of the tool {function.get('name')!r:.80}"
            check_schema_limits(function.get("parameters"), what, for_grammar=True)


def check_schema_limits(
    schema: object, what: str = "The schema", *, for_grammar: bool = False
) -> None:
    """Raises `InputError` if the schema is too large, deep or complex. It need not be valid.

    References have to resolve only with `for_grammar`.
    """
    _check_size(schema, what, MAX_DEPTH)
    if not isinstance(schema, Mapping):
        return
    nodes = _subschemas(schema, what, must_resolve=for_grammar)
    _check_references(nodes, what)
    if for_grammar and _depth_bound(nodes) > MAX_GRAMMAR_DEPTH:
        raise InputError(
            f"{what} is over the limit of {MAX_GRAMMAR_DEPTH} levels once its $refs are followed. "
            "Use fewer definitions that lead to each other."
        )


def check_pattern_limits(pattern: str, what: str = "The pattern") -> None:
    """Raises `InputError` if the pattern is too long, too deeply nested or too large unrolled.

    A regex compiler unrolls each repeat to its minimum count, and nested counts multiply.
    """
    if len(pattern) > MAX_PATTERN:
        raise InputError(
            f"{what} has {len(pattern):,} characters and the limit is {MAX_PATTERN:,}. Shorten it."
        )
    sizes, last = [0], 0  # of each open group, and of what a count would repeat
    for piece in _PATTERN_PIECE.finditer(pattern):
        if piece[0] == "(":
            sizes.append(0)
        elif piece[0] == ")" and len(sizes) > 1:
            last = sizes.pop()
            sizes[-1] += last
        elif piece[1]:
            more = last * max(int(piece[1].lstrip("0")[:9] or 0) - 1, 0)
            sizes[-1], last = sizes[-1] + more, last + more
        elif piece[0] not in "?*+" and not piece[0].isspace():
            sizes[-1], last = sizes[-1] + 1, 1
        if len(sizes) > MAX_DEPTH or sizes[-1] > MAX_UNROLLED_PATTERN:
            raise InputError(
                f"{what} is over the limit of {MAX_DEPTH} nested groups, or of "
                f"{MAX_UNROLLED_PATTERN:,} characters with its repeats written out. Simplify it."
            )


def _check_size(value: object, what: str, most_levels: int) -> tuple[int, int]:
    """Returns the number of objects in a value, and of characters in its keys and strings.

    Raises `InputError` if it has too many values or levels.
    """
    level, count, objects, characters = [value], 0, 0, 0
    for _ in range(most_levels + 1):
        below: list[object] = []
        for node in level:
            if isinstance(node, str):
                characters += len(node)
            elif isinstance(node, Mapping | list | tuple):
                if (count := count + len(node)) > MAX_VALUES:
                    raise InputError(f"{what}: over the limit of {MAX_VALUES:,} values. Give less.")
                objects += isinstance(node, Mapping)
                below += [*node, *node.values()] if isinstance(node, Mapping) else node
        if not (level := below):
            return objects, characters
    raise InputError(f"{what}: nested over {MAX_DEPTH} levels deep. Flatten it with $ref.")


@dataclass
class _Node:
    """A subschema's successors, each by its `id`."""

    in_place: list[int] = field(default_factory=list)
    inside: list[int] = field(default_factory=list)
    referred: list[int] = field(default_factory=list)


def _subschemas(root: Mapping[str, Any], what: str, *, must_resolve: bool) -> dict[int, _Node]:
    """Every subschema that can be reached from the root."""
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012, specification_with

    draft = specification_with(str(root.get("$schema")), default=DRAFT202012)
    resource = draft.create_resource(root)
    try:
        # This registry fetches nothing.
        registry: Registry[Any] = Registry().with_resource("", resource).crawl()
    except (AttributeError, TypeError, ValueError):
        # The search for anchors assumes a valid schema, so this one is never searched.
        registry = Registry({"": resource})  # type: ignore[call-arg]
    nodes: dict[int, _Node] = {}
    pending: list[tuple[Mapping[str, Any], Any]] = [(root, registry.resolver())]
    while pending:
        schema, resolver = pending.pop()
        if id(schema) in nodes:
            continue
        node = nodes[id(schema)] = _Node()
        if schema is root:
            resolver = _entered(resolver, resource)
        for keyword, child in _children(schema):
            (node.in_place if keyword in _IN_PLACE else node.inside).append(id(child))
            pending.append((child, _entered(resolver, draft.create_resource(child))))
        for keyword in _REFERENCES & schema.keys():
            try:
                target = resolver.lookup(schema[keyword])
            except (Unresolvable, AttributeError, TypeError, ValueError) as error:
                if not must_resolve:
                    continue
                raise UnsupportedError(
                    f"{what} refers to {schema[keyword]!r:.200}, which it does not hold, and other "
                    "documents are never fetched. Put it under $defs."
                ) from error
            if isinstance(target.contents, Mapping):
                node.referred.append(id(target.contents))
                pending.append((target.contents, target.resolver))
        named = schema.get("patternProperties")
        for pattern in (schema.get("pattern"), *(named if isinstance(named, Mapping) else ())):
            if isinstance(pattern, str):
                check_pattern_limits(pattern, f"{what} has a pattern that")
    return nodes


def _entered(resolver: Any, resource: Any) -> Any:
    try:
        return resolver.in_subresource(resource)
    except (AttributeError, TypeError, ValueError):  # its $id is no URI
        return resolver


def _children(schema: Mapping[str, Any]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    for keyword in _APPLICATORS & schema.keys():
        held = schema[keyword]
        if keyword in _BY_NAME and isinstance(held, Mapping):
            held = list(held.values())
        for child in held if isinstance(held, list | tuple) else [held]:
            if isinstance(child, Mapping):
                yield keyword, child


def _check_references(nodes: Mapping[int, _Node], what: str) -> None:
    same_value = {key: node.in_place + node.referred for key, node in nodes.items()}
    try:
        order = list(TopologicalSorter(same_value).static_order())
    except CycleError:
        raise InputError(
            f"{what} has a $ref that leads back to itself without entering a property or an item, "
            "so it describes nothing. Point it at another definition."
        ) from None
    chain: dict[int, int] = {}
    branches: dict[int, int] = {}
    for key in order:
        following = same_value[key]
        chain[key] = bool(nodes[key].referred) + max((chain[k] for k in following), default=0)
        branches[key] = 1 + sum(branches[k] for k in following)
        if chain[key] > MAX_REF_CHAIN:
            raise InputError(
                f"{what} has a chain of $refs over the limit of {MAX_REF_CHAIN}. Shorten it."
            )
        if branches[key] > MAX_BRANCHES:
            raise InputError(
                f"{what} checks one value against over {MAX_BRANCHES:,} subschemas, once its "
                "$refs are followed. Use fewer branches."
            )


def _depth_bound(nodes: Mapping[int, _Node]) -> int:
    """Returns an upper bound on the length of a path that visits no subschema twice.

    Layers are peeled from the leaves, then from the root. What is left lies on or between cycles,
    and a path may pass through all of it.
    """
    graph = {key: {*node.in_place, *node.inside, *node.referred} for key, node in nodes.items()}
    layers = 0
    for _ in ("leaves", "root"):
        sorter = TopologicalSorter(graph)
        with suppress(CycleError):
            sorter.prepare()
        while ready := sorter.get_ready():
            layers += 1
            sorter.done(*ready)
            for key in ready:
                del graph[key]
        reverse: dict[int, set[int]] = {key: set() for key in graph}
        for key, successors in graph.items():
            for successor in filter(reverse.__contains__, successors):
                reverse[successor].add(key)
        graph = reverse
    return layers + len(graph)
