"""Functions keyed by op, whose keyword arguments are the op's attributes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, TypeVar

from ort_core.errors import Unsupported
from ort_core.graph.nodes import Node

Entry = TypeVar("Entry")
Function = TypeVar("Function", bound=Callable[..., Any])


class OpTable(Generic[Entry]):
    """Entries keyed by domain, op type and the version from which each applies."""

    def __init__(self) -> None:
        self.entries: dict[tuple[str, str], dict[int, Entry]] = {}

    def add(self, op_type: str, entry: Entry, *, since: int = 1, domain: str = "") -> None:
        self.entries.setdefault((domain, op_type), {})[since] = entry

    def find(self, node: Node) -> Entry | None:
        if versions := self.entries.get((node.domain, node.op_type)):
            return versions.get(max((v for v in versions if v <= node.version), default=-1))
        return None


class OpFunctions(OpTable[Callable[..., Any]]):
    """Functions of the form `f(first, *inputs, **attributes)`, as `call_with_node` calls them."""

    def register(
        self, *op_types: str, since: int = 1, domain: str = ""
    ) -> Callable[[Function], Function]:
        def decorate(function: Function) -> Function:
            for op_type in op_types:
                self.add(op_type, function, since=since, domain=domain)
            return function

        return decorate


def call_with_node(function: Callable[..., Any], first: Any, node: Node) -> Any:
    """Call `function(first, *node.inputs)` with the attributes that it names."""
    check_arity(function, node, skipped=1)
    return function(first, *node.inputs, **bind_attributes(function, node))


def bind_attributes(function: Callable[..., Any], node: Node, **extras: Any) -> dict[str, Any]:
    """Values for the keyword-only parameters of `function`: attributes, `node` and `extras`."""
    signature, bound = _signature(function), {}
    for name, required in signature.keywords.items():
        if name == "node":
            bound[name] = node
        elif name in extras:
            bound[name] = extras[name]
        elif name in node.attributes:
            bound[name] = node.attributes[name]
        elif required:
            raise Unsupported(f"the attribute {name!r} is missing")
    return {**node.attributes, **bound} if signature.takes_any_keyword else bound


def check_arity(function: Callable[..., Any], node: Node, skipped: int = 0) -> None:
    signature = _signature(function)
    most = signature.most - skipped
    if len(node.inputs) > most:
        raise Unsupported(f"it has {len(node.inputs)} inputs, and at most {most} are supported")
    for index in signature.required:
        if index >= skipped:
            node.input(index - skipped)


@dataclass(frozen=True)
class _Signature:
    required: tuple[int, ...]
    most: float
    keywords: Mapping[str, bool]
    takes_any_keyword: bool


@cache
def _signature(function: Callable[..., Any]) -> _Signature:
    parameters = inspect.signature(function).parameters.values()
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return _Signature(
        tuple(
            i
            for i, p in enumerate(positional)
            if p.default is p.empty and "None" not in str(p.annotation)
        ),
        float("inf") if any(p.kind is p.VAR_POSITIONAL for p in parameters) else len(positional),
        {p.name: p.default is p.empty for p in parameters if p.kind is p.KEYWORD_ONLY},
        any(p.kind is p.VAR_KEYWORD for p in parameters),
    )
