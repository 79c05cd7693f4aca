"""Running an element-wise loop on a kernel's results before they are stored."""

from __future__ import annotations

from dataclasses import replace

from ort_core.provider import Graph, Node
from ort_core.provider.expr import variable
from ort_cpu.fusion.hoisting import is_elementwise
from ort_cpu.fusion.loops import takes_epilogue
from ort_cpu.translation.translator import with_inputs


def fuse_epilogues(graph: Graph) -> Graph:
    """The loop becomes the kernel's `epilogue`, whose input 0 is the kernel's own result and whose
    further inputs are the node's `captures`.
    """
    position = {node: index for index, node in enumerate(graph.nodes)}
    fused: dict[Node, Node | None] = {}
    for loop in filter(is_elementwise, graph.nodes):
        kernels = [
            producer
            for value in loop.reads
            if (producer := graph.producer(value))
            and takes_epilogue(producer)
            and graph.only_consumer(value) is loop
            and value.shape == loop.output.shape
        ]
        if kernels:
            kernel = max(kernels, key=position.__getitem__)
            fused |= {kernel: None, loop: _joined(kernel, loop)}
    return replace(graph, nodes=tuple(filter(None, (fused.get(n, n) for n in graph.nodes))))


def _joined(kernel: Node, loop: Node) -> Node:
    operands = [kernel.output, *(value for value in loop.reads if value is not kernel.output)]
    moved = {old: variable(operands.index(v), v.dtype) for old, v in enumerate(loop.reads)}
    return replace(
        kernel,
        outputs=loop.outputs,
        captures=tuple(operands[1:]),
        attributes={
            **kernel.attributes,
            "epilogue": with_inputs(loop.attributes["body"].expr, moved),
        },
        checks=kernel.checks + loop.checks,
    )
