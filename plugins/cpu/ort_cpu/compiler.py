"""The stages from a partition to a program: speculate, translate, fuse, stage and lower."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib import import_module
from pkgutil import walk_packages
from typing import Any

from ort_core.provider import (
    BuildContext,
    Call,
    Formula,
    Graph,
    Kernel,
    KernelSequence,
    Node,
    Unit,
    Value,
    as_outputs,
)
from ort_core.provider.passes import Speculation, free_inputs, specialize, speculate
from ort_core.provider.qdq import is_dequantize, separate_dequantizers
from ort_core.provider.shapes import Dim, DimFunction, SymbolicDim
from ort_cpu import dedicated, lowering, translation
from ort_cpu.array.control_flow import Loop, Scan
from ort_cpu.codegen.jit import compile_routine
from ort_cpu.codegen.linker import Linker
from ort_cpu.codegen.target import Target, choose_target
from ort_cpu.fusion.duplicates import merge_duplicates
from ort_cpu.fusion.epilogues import fuse_epilogues
from ort_cpu.fusion.half_precision import widen_half
from ort_cpu.fusion.hoisting import hoist_loops
from ort_cpu.fusion.loops import fuse_loops
from ort_cpu.fusion.sharing import share_loops
from ort_cpu.lowering.assembly import plan_region
from ort_cpu.options import CpuOptions
from ort_cpu.runtime.iterations import NativeIterations
from ort_cpu.runtime.memory import WeightStore
from ort_cpu.runtime.region import Region
from ort_cpu.runtime.scheduler import Repeater
from ort_cpu.runtime.variant import OnlyRegion, Variant
from ort_cpu.staging import RegionCompiler, ShapeValue, SizeReader, Stager
from ort_cpu.translation.graph import translate
from ort_cpu.translation.translator import Source, translations

for _package in (translation, lowering, dedicated):  # importing a module registers what it has
    for _module in walk_packages(_package.__path__, f"{_package.__name__}."):
        import_module(_module.name)


@dataclass(frozen=True)
class Compiler:
    """`foreign` has the op types whose kernels come from other packages."""

    graph: Graph
    context: BuildContext
    foreign: Collection[str]
    _linker: Linker = field(default_factory=Linker, init=False)

    def variant(self, speculative: bool) -> tuple[Variant, dict[str, str]]:
        """The compiled graph, and the tier of each of its nodes."""
        inputs = free_inputs(self.graph)
        axes = _free_axes(inputs)
        symbols = [inputs[number].shape[axis] for number, axis in axes]
        graph = widen_half(self.graph, self._is_translatable)
        if speculative:
            speculation = speculate(graph, inputs, self._fold)
        else:
            speculation = Speculation(specialize(graph, inputs, self._fold))
        graph = self._translate_and_fuse(speculation)
        guards = sorted(speculation.guards, key=lambda guard: not guard.exact)
        stager = Stager(graph, symbols)
        calls = stager.calls(self._build, self._region_compiler())
        self._load(calls)
        sizes = [stager.sizes[symbol] for symbol in symbols]
        variant = Variant(
            axes=axes,
            guards=DimFunction(symbols, [guard.slack for guard in guards]),
            equalities=sum(guard.exact for guard in guards),
            steps=KernelSequence([*sizes, *graph.inputs], graph.outputs, calls),
            only_region=_only_region(calls, sizes, graph),
        )
        return variant, _tiers(self.graph, calls)

    @cached_property
    def _target(self) -> Target:
        options: CpuOptions = self.context.provider
        return choose_target(options.target, options.bfloat16, options.runs_here)

    def _translate_and_fuse(self, speculation: Speculation) -> Graph:
        graph = separate_dequantizers(speculation.graph)
        source = Source(graph, self._target, speculation.assumptions)
        graph = translate(source, self.context, self.foreign)
        for fuse in (merge_duplicates, fuse_loops, hoist_loops, fuse_loops, fuse_epilogues):
            graph = fuse(graph)
        return replace(share_loops(graph), outputs=speculation.graph.outputs)

    def _region_compiler(self) -> RegionCompiler:
        """The regions of one variant share their packed weights and their code."""
        store = WeightStore()
        op_types = {node.name: node.op_type for node in self.graph.nodes}

        def compile_region(part: Graph, sizes: Sequence[Dim]) -> Region:
            plan = plan_region(part, sizes, op_types, self._target, store, self._linker)
            return Region(plan, self.context.provider)

        return compile_region

    def _load(self, calls: Sequence[Call]) -> None:
        self._linker.library.load()
        for call in calls:
            if isinstance(call.kernel, Region):
                call.kernel.relocate()

    def _build(self, node: Node) -> Kernel:
        kernel: Kernel = self.context.build(Unit.of(node))
        if isinstance(kernel, Loop | Scan):
            repeater = self._linker.add(compile_routine(Repeater(), self._target))
            at_once = NativeIterations(kernel.body.program, self._linker.library, repeater)
            return replace(kernel, body=replace(kernel.body, at_once=at_once))
        return kernel

    def _is_translatable(self, node: Node) -> bool:
        if node.op_type in self.foreign or node.bodies:
            return False
        return bool(translations.find(node)) or isinstance(self._build(node), Formula)

    def _fold(self, node: Node) -> Sequence[Any] | None:
        """Quantized weights stay, for the integer kernels. Biases and the like are folded."""
        if not is_dequantize(node):
            return self.context.fold(node)
        if (
            node.input(0).dtype.itemsize == 1
            and node.input(0).rank > 1
            and node.name in self._weight_names
        ):
            return None
        try:
            return as_outputs(self._build(node)(*(v and v.constant for v in node.inputs)))
        except ValueError:
            return None

    @cached_property
    def _weight_names(self) -> set[str]:
        products = (node for node in self.graph.nodes if node.is_op("Conv", "MatMul", "Gemm"))
        sources = (self.graph.producer(node.optional_input(1)) for node in products)
        return {source.name for source in sources if source}


def _free_axes(inputs: Sequence[Value]) -> tuple[tuple[int, int], ...]:
    return tuple(
        (number, axis)
        for number, value in enumerate(inputs)
        for axis, dim in enumerate(value.shape if value.has_shape else ())
        if isinstance(dim, SymbolicDim)
    )


def _tiers(graph: Graph, calls: Sequence[Call]) -> dict[str, str]:
    on_arrays = {
        call.name
        for call in calls
        if call.op_type and not isinstance(call.kernel, SizeReader | ShapeValue)
    }
    return {n.name: "array tier" if n.name in on_arrays else "generated" for n in graph.nodes}


def _only_region(calls: Sequence[Call], sizes: list[Value], graph: Graph) -> OnlyRegion | None:
    match calls:
        case [Call(Region() as region, reads, writes)] if writes == graph.outputs:
            symbols = tuple(sizes.index(value) for value in reads if value in sizes)
            inputs = tuple(graph.inputs.index(value) for value in reads[len(symbols) :])
            return OnlyRegion(region, symbols, inputs)
    return None
