"""What a provider declares if its device needs fixed shapes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ort_core.execution.sequence import Program
from ort_core.graph.nodes import Graph, Node
from ort_core.per_shape.on_host import per_shape_groups, shape_arithmetic_units
from ort_core.per_shape.program import PerShapeProgram
from ort_core.per_shape.sampling import PerShapeRegistry, refuse_undecided
from ort_core.plugins.records import BuildContext, Partition, Settings, Unit
from ort_core.plugins.registry import OpRegistry


@dataclass(frozen=True)
class FixedShapes:
    """What `ort_fixed_shapes` returns. docs/hooks.md describes the fields."""

    compile_fixed: Callable[[Partition], Program]
    _: KW_ONLY
    pickles: bool = False
    capacity: int = 16
    undecided: Callable[[Unit, BuildContext], Any] = refuse_undecided
    notes: Callable[[Partition], Mapping[str, str]] | None = None

    def builders(self, registries: Sequence[OpRegistry]) -> list[OpRegistry]:
        return [PerShapeRegistry.over(ops, self.undecided) for ops in registries or [OpRegistry()]]

    def units(self, graph: Graph) -> Iterable[Unit]:
        return shape_arithmetic_units(graph)

    def refusals(self, graph: Graph, settings: Settings) -> Mapping[Node, str]:
        """The nodes that are better left to the cpu provider than decomposed."""
        reason = "its cache has no fixed length, so it would be compiled anew for each token"
        return dict.fromkeys(filter(_grows, graph.nodes), reason) if settings.cpu_fallback else {}

    def groups(self, chosen: Iterable[Sequence[Unit]], settings: Settings) -> list[list[Unit]]:
        return per_shape_groups(chosen, settings)

    def compile(self, partition: Partition) -> Program:
        program = PerShapeProgram.of(partition, self.compile_fixed, self.capacity)
        if program.fixed and not getattr(program.fixed, "may_refuse", True):
            return program.fixed  # so that the graph and its weights are not kept
        if self.notes:
            program.notes = {**self.notes(partition), **program.notes}
        return program


def _grows(node: Node) -> bool:
    if not node.is_op("GroupQueryAttention", domain="com.microsoft"):
        return False
    caches = node.outputs[1:3]
    return not caches or not all(v.has_shape and isinstance(v.shape[2], int) for v in caches)
