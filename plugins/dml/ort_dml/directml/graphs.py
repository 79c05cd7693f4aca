"""A schedule as one DML_GRAPH_DESC."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from ort_dml.directml import structs
from ort_dml.directml.com import NULL, ComObject, c_array, pointer_to
from ort_dml.directml.marshal import signature
from ort_dml.operators import Operator
from ort_dml.schedule import Schedule
from ort_dml.tensors import Buffer

_OPERATOR_NODE = 1
_INPUT_EDGE, _OUTPUT_EDGE, _INTERMEDIATE_EDGE = 1, 2, 3

Edges = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Graph:
    """An edge is the members of its struct. A node's tensors count with the absent ones.

    Each input is read by some node. Each result must go somewhere, so those that nothing reads
    follow the schedule's outputs.
    """

    nodes: tuple[Operator, ...]
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    input_edges: Edges
    output_edges: Edges
    intermediate_edges: Edges

    @staticmethod
    def of(schedule: Schedule) -> Graph:
        inputs: dict[Buffer, int] = {}
        sources: dict[Buffer, tuple[int, int]] = {}
        entering, inner = [], []
        for node, operator in enumerate(schedule.operators):
            for port, tensor in enumerate(operator.inputs):
                if tensor and tensor.buffer.computed:
                    inner.append((*sources[tensor.buffer], node, port))
                elif tensor:
                    entering.append((inputs.setdefault(tensor.buffer, len(inputs)), node, port))
            sources |= {t.buffer: (node, port) for port, t in enumerate(operator.outputs) if t}
        outputs = [tensor.buffer for tensor in schedule.outputs]
        read = {tensor.buffer for operator in schedule.operators for tensor in operator.reads}
        read.update(outputs)
        outputs += [buffer for buffer in sources if buffer not in read]
        leaving = tuple((*sources[buffer], index) for index, buffer in enumerate(outputs))
        edges = tuple(entering), leaving, tuple(inner)
        return Graph(schedule.operators, tuple(inputs), tuple(outputs), *edges)

    def signature(self) -> Hashable:
        """It is equal for graphs that differ only in what is bound to them."""
        return signature(self.nodes), self.input_edges, self.output_edges, self.intermediate_edges

    def description(self, operators: Sequence[ComObject]) -> Any:
        """`operators` were created from the nodes, and must outlive the result."""
        nodes = [structs.OperatorNode(operator=operator.pointer) for operator in operators]
        entering = [structs.InputEdge(input=i, node=n, port=p) for i, n, p in self.input_edges]
        leaving = [structs.OutputEdge(node=n, port=p, output=o) for n, p, o in self.output_edges]
        inner = [
            structs.IntermediateEdge(from_node=a, from_port=b, to_node=c, to_port=d)
            for a, b, c, d in self.intermediate_edges
        ]
        return structs.GraphDesc(
            input_count=len(self.inputs),
            output_count=len(self.outputs),
            node_count=len(nodes),
            nodes=_tagged(_OPERATOR_NODE, nodes),
            input_edge_count=len(entering),
            input_edges=_tagged(_INPUT_EDGE, entering),
            output_edge_count=len(leaving),
            output_edges=_tagged(_OUTPUT_EDGE, leaving),
            intermediate_edge_count=len(inner),
            intermediate_edges=_tagged(_INTERMEDIATE_EDGE, inner),
        )


def _tagged(kind: int, items: Sequence[Any]) -> Any:
    descs = [structs.TypedDesc(type=kind, desc=pointer_to(item)) for item in items]
    return pointer_to(c_array(descs)) if descs else NULL
