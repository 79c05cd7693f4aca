"""Running an element-wise loop on a kernel's results before they are stored."""

from __future__ import annotations

from dataclasses import replace

from ort_core.expressions.expr import variable
from ort_core.graph.nodes import Graph, Node
from ort_core.loop_ir.fusion.loops import loops_of
from ort_core.loop_ir.fusion.view_sinking import is_elementwise
from ort_core.loop_ir.instructions import FusibleOp, Instruction, is_a
from ort_core.loop_ir.ops import LoopNest
from ort_core.loop_ir.substitution import with_inputs


def fuse_epilogues(graph: Graph) -> Graph:
    """The loop becomes the kernel's `epilogue`, whose input 0 is the kernel's own result and whose
    further inputs are the node's `captures`.
    """
    position = {node: index for index, node in enumerate(graph.nodes)}
    fused: dict[Node, Node | None] = {}
    for loop in filter(is_elementwise, loops_of(graph)):
        kernels = [
            producer
            for value in loop.reads
            if (producer := graph.producer(value))
            and is_a(producer, FusibleOp)
            and graph.only_consumer(value) is loop
            and value.shape == loop.output.shape
        ]
        if kernels:
            kernel = max(kernels, key=position.__getitem__)
            fused |= {kernel: None, loop: _joined(kernel, loop)}
    return replace(graph, nodes=tuple(filter(None, (fused.get(n, n) for n in graph.nodes))))


def _joined(kernel: Instruction[FusibleOp], loop: Instruction[LoopNest]) -> Node:
    operands = [kernel.output, *(value for value in loop.reads if value is not kernel.output)]
    moved = {old: variable(operands.index(v), v.dtype) for old, v in enumerate(loop.reads)}
    return replace(
        kernel,
        outputs=loop.outputs,
        captures=tuple(operands[1:]),
        op=replace(kernel.op, epilogue=with_inputs(loop.op.expr, moved)),
        checks=kernel.checks + loop.checks,
    )
