"""What the loop IR's toolkit is told of the cpu provider: what it can take, and its passes."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from importlib import import_module
from pkgutil import walk_packages

from ort_core.provider import Graph
from ort_core.provider.loops import (
    Backend,
    BlockDense,
    Capabilities,
    Convolution,
    Dense,
    IntegerConvolution,
    IntegerDense,
    LoopOp,
    PadConstant,
    Pass,
    Rule,
    Stencil,
    rewrite,
)
from ort_cpu import families, lowering
from ort_cpu.codegen.primitives import can_emit, native_dtypes
from ort_cpu.codegen.target import Target
from ort_cpu.families.table import translations
from ort_cpu.lowering.builder import lowerings
from ort_cpu.passes.bfloat16 import round_operands
from ort_cpu.passes.block_activations import quantize_activations
from ort_cpu.passes.deep_products import split_depth
from ort_cpu.passes.few_filters import merge_outputs
from ort_cpu.passes.integers import unsigned_convolution, unsigned_dense
from ort_cpu.passes.padding import pad_convolution, pad_stencil, share_padding
from ort_cpu.passes.planar import planar_convolution, planar_stencil
from ort_cpu.passes.winograd import choose_winograd, compact_from

for _package in (lowering, families):  # importing a module registers what it has
    for _module in walk_packages(_package.__path__, f"{_package.__name__}."):
        import_module(_module.name)


def cpu_backend(target: Target) -> Backend:
    ops = {*lowerings, IntegerDense, IntegerConvolution}
    takes, lanes = Capabilities(native_dtypes(target), ops, can_emit), target.lanes

    def rewriting(name: str, rules: Mapping[type[LoopOp], Rule], is_required: bool = False) -> Pass:
        return Pass(name, lambda graph: rewrite(graph, takes, rules), is_required)

    def winograd(graph: Graph) -> Graph:
        rule = partial(choose_winograd, target=target, compact_from=compact_from(graph, target))
        return rewrite(graph, takes, {Convolution: rule})

    passes = [
        rewriting(
            "unsigned_products",
            {IntegerDense: unsigned_dense, IntegerConvolution: unsigned_convolution},
            is_required=True,
        ),
        rewriting(
            "planar",
            {Convolution: planar_convolution, Stencil: partial(planar_stencil, lanes=lanes)},
        ),
        rewriting("merge_outputs", {Convolution: partial(merge_outputs, lanes=lanes)}),
        Pass("winograd", winograd),
        rewriting("split_depth", {Dense: split_depth}),
        rewriting(
            "bfloat16",
            {Dense: round_operands, Convolution: round_operands} if target.rounds_products else {},
        ),
        rewriting("quantize_activations", {BlockDense: quantize_activations}),
        rewriting(
            "explicit_padding",
            {Convolution: pad_convolution, Stencil: pad_stencil},
            is_required=True,
        ),
        rewriting("share_padding", {PadConstant: share_padding}),
    ]
    return Backend(takes, translations, passes, widens_half=True)
