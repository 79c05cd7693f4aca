"""A provider's op builders, and the decorators that make them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from ort_core.expressions.formula import Formula
from ort_core.graph.nodes import Node
from ort_core.graph.op_table import Function, OpFunctions, OpTable, bind_attributes, check_arity

if TYPE_CHECKING:
    from ort_core.plugins.records import BuildContext, Unit


class Decorator(Protocol):
    def __call__(self, function: Function, /) -> Function: ...


@dataclass(frozen=True)
class Builder:
    """`build` returns whatever the provider compiles from, or raises `Unsupported`."""

    function: Callable[..., Any]
    finish: Callable[[Callable[..., Any], Node, dict[str, Any]], Any]

    def build(self, unit: Unit, context: BuildContext) -> Any:
        keywords = bind_attributes(self.function, unit.node, unit=unit, context=context)
        built = self.finish(self.function, unit.node, keywords)
        return built.for_session(context.settings) if isinstance(built, Formula) else built


class OpRegistry(OpTable[Builder]):
    """Builders by op. In each form, keyword-only parameters receive the attributes of that name,
    with the schema's defaults; `node`, `unit` and `context` receive those objects.
    """

    def __init__(self) -> None:
        super().__init__()
        self.type_rules = OpFunctions()

    def output_types(self, *op_types: str, since: int = 1, domain: str = "") -> Decorator:
        """Register `f(*values, **attributes)`, which returns a `TensorType` or a list of them."""
        return self.type_rules.register(*op_types, since=since, domain=domain)

    def builder(self, *op_types: str, since: int = 1, domain: str = "") -> Decorator:
        """Register `f(node, **attributes)`, which is called as the session is made."""
        return self._decorator(op_types, since, domain, _call)

    def kernel(self, *op_types: str, since: int = 1, domain: str = "") -> Decorator:
        """Register `f(*arrays, **attributes)`, which is called in each run."""
        return self._decorator(op_types, since, domain, _bind)

    def elementwise(self, *op_types: str, since: int = 1, domain: str = "") -> Decorator:
        """Register `f(*expressions, **attributes)`. What it builds is a `Formula`."""
        return self._decorator(op_types, since, domain, _formula)

    def _decorator(
        self, op_types: tuple[str, ...], since: int, domain: str, finish: Callable[..., Any]
    ) -> Decorator:
        def decorate(function: Function) -> Function:
            for op_type in op_types:
                self.add(op_type, Builder(function, finish), since=since, domain=domain)
            return function

        return decorate


def _call(function: Callable[..., Any], node: Node, keywords: dict[str, Any]) -> Any:
    return function(node, **keywords)


def _bind(function: Callable[..., Any], node: Node, keywords: dict[str, Any]) -> Any:
    check_arity(function, node)
    return partial(function, **keywords)


def _formula(function: Callable[..., Any], node: Node, keywords: dict[str, Any]) -> Formula:
    check_arity(function, node)
    return Formula(function, keywords)
