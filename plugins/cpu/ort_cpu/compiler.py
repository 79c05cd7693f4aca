"""From a partition to a variant: the loop IR's pipeline, and then a plan for each region."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ort_core.provider import BuildContext, Call, Graph, Kernel, KernelSequence, Node, Unit, Value
from ort_core.provider.loops import Pipeline, RegionCompiler, Stager, graph_of_units
from ort_core.provider.shapes import Dim, DimFunction
from ort_cpu.array.control_flow import Loop, Scan
from ort_cpu.backend import cpu_backend
from ort_cpu.codegen.jit import assembly, llvm_ir, machine_code
from ort_cpu.codegen.linker import Linker
from ort_cpu.codegen.listing import listing
from ort_cpu.codegen.target import Target, choose_target
from ort_cpu.lowering.prefault import packed_bytes, prefaulting
from ort_cpu.lowering.region_plan import plan_region
from ort_cpu.options import CpuOptions
from ort_cpu.runtime import scheduler
from ort_cpu.runtime.iterations import NativeIterations
from ort_cpu.runtime.memory import WeightStore
from ort_cpu.runtime.region import Region
from ort_cpu.runtime.variant import OnlyRegion, Variant


@dataclass(frozen=True)
class Compiler:
    """`extensions` has the kernels that come from other packages, by the names of their nodes."""

    graph: Graph
    units: Sequence[Unit]
    context: BuildContext
    extensions: Mapping[str, Kernel]

    def variant(self, speculative: bool) -> tuple[Variant, dict[str, str]]:
        """The compiled graph, and why each node that is on the array tier is there."""
        backend, disabled = cpu_backend(self._target), self._options.disabled_passes
        graph = graph_of_units(self.graph, self.units)
        pipeline = Pipeline(graph, self.context, backend, self.extensions, disabled)
        store, has_threads = WeightStore(), self._options.threads > 1
        with self._linker:
            for routine in scheduler.Runner(), scheduler.Worker(), scheduler.Entry():
                self._linker.expect(machine_code(routine, self._target))
            with prefaulting(store, packed_bytes(graph, self._target) if has_threads else 0):
                fused = pipeline.run(speculative)
            graph, guards = fused.graph, sorted(fused.guards, key=lambda guard: not guard.exact)
            stager = Stager(graph, fused.symbols)
            calls = stager.calls(self._build, self._region_compiler(store))
            self._linker.link()
        self._load(calls)
        self.context.dump("source", lambda: listing(self._linker, self._target, llvm_ir))
        self.context.dump("assembly", lambda: listing(self._linker, self._target, assembly))
        sizes = [stager.sizes[symbol] for symbol in fused.symbols]
        variant = Variant(
            inputs=tuple(number for number, _ in fused.axes),
            axes=tuple(axis for _, axis in fused.axes),
            guards=DimFunction(fused.symbols, [guard.slack for guard in guards]),
            equalities=sum(guard.exact for guard in guards),
            steps=KernelSequence([*sizes, *graph.inputs], graph.outputs, calls),
            only_region=_only_region(calls, sizes, graph),
            is_guarded=bool(guards),
        )
        unsized = "it computes with sizes that are known only in a run"
        return variant, {name: fused.reasons.get(name, unsized) for name in stager.left()}

    @property
    def _options(self) -> CpuOptions:
        options: CpuOptions = self.context.provider
        return options

    @cached_property
    def _target(self) -> Target:
        options = self._options
        return choose_target(options.target, options.bfloat16, options.runs_here)

    @cached_property
    def _linker(self) -> Linker:
        return Linker(self._options.threads)

    def _region_compiler(self, store: WeightStore) -> RegionCompiler:
        """The regions of one variant share their packed weights and their code."""
        op_types = {unit.node.name: unit.node.op_type for unit in self.units}

        def compile_region(part: Graph, sizes: Sequence[Dim]) -> Region:
            plan = plan_region(
                part, sizes, op_types, self._target, store, self._linker, self.context
            )
            return Region(plan, self._options)

        return compile_region

    def _load(self, calls: Sequence[Call]) -> None:
        self._linker.library.load()
        for call in calls:
            if isinstance(call.kernel, Region):
                call.kernel.relocate()

    def _build(self, node: Node) -> Kernel:
        kernel: Kernel = self.context.build(Unit.of(node))
        if isinstance(kernel, Loop | Scan):
            driver = self._linker.add(machine_code(scheduler.LoopDriver(), self._target))
            at_once = NativeIterations(kernel.body.program, self._linker.library, driver)
            return replace(kernel, body=replace(kernel.body, at_once=at_once))
        return kernel


def _only_region(calls: Sequence[Call], sizes: list[Value], graph: Graph) -> OnlyRegion | None:
    match calls:
        case [Call(Region() as region, reads, writes)] if writes == graph.outputs:
            symbols = tuple(sizes.index(value) for value in reads if value in sizes)
            inputs = tuple(graph.inputs.index(value) for value in reads[len(symbols) :])
            return OnlyRegion(region, symbols, inputs)
    return None
