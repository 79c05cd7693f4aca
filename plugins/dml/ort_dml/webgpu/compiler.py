"""From a partition to a program, through the loop IR."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NoReturn

import numpy as np

from ort_core.provider import (
    Array,
    BuildContext,
    Graph,
    KernelSequence,
    Node,
    OpRegistry,
    Partition,
    Unit,
    Unsupported,
    Value,
)
from ort_core.provider.loops import Backend, Capabilities, Pipeline, Stager, translated_ops
from ort_core.provider.qdq import Quantization
from ort_core.provider.shapes import Dim, DimFunction, shape_rules
from ort_dml.webgpu.expressions import can_emit
from ort_dml.webgpu.frames import Frame
from ort_dml.webgpu.lowering import lowerings
from ort_dml.webgpu.planning import plan_region
from ort_dml.webgpu.program import Variant
from ort_dml.webgpu.provider import WebGpuProvider
from ort_dml.webgpu.region import Region
from ort_dml.webgpu.storage import DTYPES
from ort_dml.webgpu.timing import target_of
from ort_dml.webgpu.translations import last_resorts, preferred

_OTHER_BINDINGS = 5  # of a product beside its epilogue's inputs: three operands, output and status


def _pipeline(graph: Graph, context: BuildContext) -> Pipeline:
    most = min(context.provider.device.binding_count - _OTHER_BINDINGS, 12)
    takes = Capabilities(DTYPES, lowerings, can_emit, most, divides_rows=True)
    backend = Backend(takes, preferred, (), True, last_resorts, _dequantized)
    return Pipeline(graph, context, backend, disabled=context.provider.disabled_passes)


def _dequantized(node: Node) -> Array:
    return Quantization.of(node).dequantize(node.input(0).array).astype(node.output.dtype)


def _tried(node: Node, *, context: BuildContext) -> None:
    """The capability query is a trial of the translation."""
    inputs = tuple(dict.fromkeys(value for value in node.reads if value.constant is None))
    outputs = tuple(value for value in node.outputs if value.name and 0 not in value.shape)
    is_empty = [0 in value.shape for value in node.reads if value.constant is None]
    if not outputs or (is_empty and all(is_empty)):
        return  # it folds away
    for reason in _pipeline(Graph(inputs, outputs, (node,)), context).refusals().values():
        _require_types((*inputs, *outputs))
        raise Unsupported(reason)


builders = OpRegistry()
for _domain, _op_type, _since in translated_ops(preferred, last_resorts):
    builders.builder(_op_type, since=_since, domain=_domain)(_tried)


@np.errstate(all="ignore")
def compile_graph(partition: Partition) -> Variant:
    context = partition.context
    provider: WebGpuProvider = context.provider
    fused = _pipeline(partition.graph, context).run()
    stager, target = Stager(fused.graph, fused.symbols), target_of(provider)
    for name in stager.left():
        raise Unsupported(
            f"node {name!r}: {fused.reasons.get(name, 'a size is known only in a run')}"
        )

    def compile_region(graph: Graph, symbols: Sequence[Dim]) -> Region:
        plan = plan_region(graph, symbols, target)
        context.dump("plan", partial(str, plan))
        context.dump("source", plan.source)
        if not symbols:
            Frame.of(
                plan, [0] * sum(port.overwrites is not None for port in plan.outputs), provider
            )
        return Region(provider, plan)

    calls = stager.calls(_no_kernel, compile_region)
    guards = sorted(fused.guards, key=lambda guard: not guard.exact)
    sizes = [stager.sizes[symbol] for symbol in fused.symbols]
    return Variant(
        fused.axes,
        DimFunction(fused.symbols, [guard.slack for guard in guards]),
        sum(guard.exact for guard in guards),
        KernelSequence([*sizes, *fused.graph.inputs], fused.graph.outputs, calls),
    )


def _no_kernel(node: Node) -> NoReturn:
    raise Unsupported(f"{node} is not generated")


def untried(unit: Unit, context: BuildContext) -> None:
    """For a node whose shapes only a run can tell. A refusal then moves its whole partition."""
    node = unit.node
    is_likely_to_work = shape_rules.find(node) and all(value.has_shape for value in node.reads)
    if context.settings.cpu_fallback and not is_likely_to_work:
        raise Unsupported("its shapes depend on values that are only known in a run")
    _require_types((*node.inputs[:1], node.output))


def _require_types(values: Sequence[Value | None]) -> None:
    for value in values:
        if value and value.has_dtype and value.dtype not in DTYPES:
            raise Unsupported(f"generated code has no {value.dtype}")
