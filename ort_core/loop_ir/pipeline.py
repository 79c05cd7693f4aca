"""From a partition to a fused graph: speculate, translate, run a provider's passes, and fuse."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from ort_core.errors import InvalidArgument, Unsupported
from ort_core.execution.sequence import Kernel, as_outputs
from ort_core.graph.dims import Dim, SymbolicDim
from ort_core.graph.nodes import Check, Graph, Node, Value
from ort_core.graph.types import Array
from ort_core.loop_ir.builder import Capabilities
from ort_core.loop_ir.fusion.duplicates import merge_duplicates
from ort_core.loop_ir.fusion.epilogues import fuse_epilogues
from ort_core.loop_ir.fusion.loops import fuse_loops
from ort_core.loop_ir.fusion.sharing import share_loops
from ort_core.loop_ir.fusion.view_sinking import sink_views
from ort_core.loop_ir.half_precision import widen_half
from ort_core.loop_ir.instructions import HostCall
from ort_core.loop_ir.printer import LoopPrinter
from ort_core.loop_ir.rewriting import Pass, Refusal
from ort_core.loop_ir.translation.graph import GraphTranslator, has_translation
from ort_core.loop_ir.translation.translator import Translations
from ort_core.loop_ir.verifier import verify
from ort_core.passes.expansion import expand
from ort_core.passes.qdq import is_dequantize, separate_dequantizers
from ort_core.passes.simplify import Speculation, free_inputs, specialize, speculate
from ort_core.plugins.records import BuildContext, Unit
from ort_core.shapes.assumptions import Assumptions


@dataclass(frozen=True)
class Backend:
    """All that the toolkit knows of a provider. Its `passes` run in order, before fusion.

    If it `widens_half`, float16 values stay in float32 between ops. `last_resorts` are tried after
    the toolkit's translations. `dequantize` folds a DequantizeLinear of constants, for a provider
    whose builders give no kernels for the host.
    """

    capabilities: Capabilities
    translations: Translations = field(default_factory=Translations)
    passes: Sequence[Pass] = ()
    widens_half: bool = False
    last_resorts: Translations = field(default_factory=Translations)
    dequantize: Callable[[Node], Array] | None = None

    def all_passes(self) -> list[Pass]:
        fuse = Pass("fuse_loops", partial(fuse_loops, capabilities=self.capabilities))
        return [
            *self.passes,
            Pass("merge_duplicates", merge_duplicates),
            fuse,
            Pass("sink_views", sink_views),
            fuse,
            Pass("fuse_epilogues", fuse_epilogues),
            Pass("share_loops", share_loops),
        ]


@dataclass(frozen=True)
class FusedGraph:
    """`graph` is right whenever the `guards` hold. They are over `symbols`, which are the sizes of
    the free `axes`, as (input, axis). `reasons` says why each node that is left was, by name.
    """

    graph: Graph
    axes: tuple[tuple[int, int], ...]
    symbols: tuple[Dim, ...]
    guards: tuple[Check, ...]
    reasons: Mapping[str, str]


@dataclass(frozen=True)
class Pipeline:
    """`extensions` has, by name, the nodes whose kernels no translation may stand in for. One that
    is a `Formula` is inlined, and any other is called. `disabled` is the provider option
    `disable_passes` as it was given: names, with commas between them.
    """

    graph: Graph
    context: BuildContext
    backend: Backend
    extensions: Mapping[str, Kernel] = field(default_factory=dict)
    disabled: str = ""

    def run(self, speculative: bool = True) -> FusedGraph:
        """If `speculative`, for the usual case, in which free axes that meet are equal."""
        inputs, graph, passes = free_inputs(self.graph), self._decomposed, self._passes()
        if self.backend.widens_half:
            graph = widen_half(graph, self._is_translatable)
        if speculative:
            speculation = speculate(graph, inputs, self._fold)
        else:
            speculation = Speculation(specialize(graph, inputs, self._fold))
        graph = separate_dequantizers(self._with_extensions(speculation.graph))
        translator = self._translator(graph, speculation.assumptions)
        graph, reasons = self._translate_and_fuse(translator, passes)
        graph = replace(graph, outputs=speculation.graph.outputs)
        self._dump("fused", graph, reasons)
        free = {
            (number, axis): dim
            for number, value in enumerate(inputs)
            for axis, dim in enumerate(value.shape if value.has_shape else ())
            if isinstance(dim, SymbolicDim)
        }
        return FusedGraph(graph, tuple(free), tuple(free.values()), speculation.guards, reasons)

    def refusals(self) -> Mapping[str, str]:
        """Why nodes would be left at the graph's own shapes, by name. Nothing is fused."""
        graph = self._decomposed
        if self.backend.widens_half:
            graph = widen_half(graph, self._is_translatable)
        if graph.nodes != self.graph.nodes or any(map(is_dequantize, graph.nodes)):
            graph = specialize(graph, graph.inputs, self._fold)
        return self._translator(graph, None).translate({})[1]

    def _translator(self, graph: Graph, assumptions: Assumptions | None) -> GraphTranslator:
        backend = self.backend
        return GraphTranslator(
            graph, backend.capabilities, backend.translations, assumptions, backend.last_resorts
        )

    @cached_property
    def _decomposed(self) -> Graph:
        """The graph with each Einsum as the products that define it, under its own name."""

        def parts(node: Node) -> list[Node]:
            if node.is_op("Einsum") and not node.function and node.name not in self.extensions:
                with suppress(Unsupported):
                    if node.output.dtype.kind in "fiu":  # or each step would round
                        found = expand(node, self.context.fold) or [node]
                        return [replace(part, name=node.name) for part in found]
            return [node]

        return replace(self.graph, nodes=tuple(p for node in self.graph.nodes for p in parts(node)))

    def _passes(self) -> list[Pass]:
        passes = self.backend.all_passes()
        optional = dict.fromkeys(each.name for each in passes if not each.is_required)
        disabled = self.disabled.replace(",", " ").split()
        for name in disabled:
            if name not in optional:
                raise InvalidArgument(
                    f"{name!r} is no pass that can be switched off: those are {', '.join(optional)}"
                )
        return [each for each in passes if each.name not in disabled]

    def _translate_and_fuse(
        self, translator: GraphTranslator, passes: Sequence[Pass]
    ) -> tuple[Graph, dict[str, str]]:
        refused: dict[str, str] = {}
        while True:
            graph, reasons = translator.translate(refused)
            stages = {"loops": self._verified(graph, "translation")}
            try:
                for each in passes:
                    stages[each.name] = graph = self._verified(each.run(graph), each.name)
            except Refusal as refusal:
                refused |= refusal.reasons
                continue
            for stage, reached in stages.items():
                self._dump(stage, reached, reasons)
            return graph, reasons

    def _verified(self, graph: Graph, stage: str) -> Graph:
        if os.environ.get("ORT_CORE_VERIFY_IR") == "1":
            verify(graph, self.backend.capabilities, stage)
        return graph

    def _dump(self, stage: str, graph: Graph, reasons: Mapping[str, str]) -> None:
        self.context.dump(stage, lambda: LoopPrinter(reasons).format(graph))

    def _with_extensions(self, graph: Graph) -> Graph:
        """As host calls, so that no translation of another node sees through them."""

        def hidden(node: Node) -> Node:
            if (kernel := self.extensions.get(node.name)) is None:
                return node
            kept = node.op_type, node.operands, node.outputs
            return HostCall(*kept, name=node.name, checks=node.checks, kernel=kernel)

        return replace(graph, nodes=tuple(map(hidden, graph.nodes))) if self.extensions else graph

    def _is_translatable(self, node: Node) -> bool:
        own = self.backend.translations, self.backend.last_resorts
        return node.name not in self.extensions and has_translation(node, *own)

    def _fold(self, node: Node) -> Sequence[Any] | None:
        """Quantized weights stay, for the integer kernels. Biases and the like are folded."""
        if not is_dequantize(node):
            return self.context.fold(node)
        x = node.input(0)
        if x.dtype.itemsize == 1 and x.rank > 1 and node.name in self._weight_names:
            return None
        if self.backend.dequantize:
            with suppress(Unsupported, ValueError, IndexError):
                return [self.backend.dequantize(node)]
            return None
        kernel = self.context.build(Unit.of(node))
        with suppress(ValueError):  # the node stays, and says what is wrong if it is run
            return as_outputs(kernel(*(value and value.constant for value in node.inputs)))
        return None

    @cached_property
    def _weight_names(self) -> set[str]:
        products = (node for node in self.graph.nodes if node.is_op("Conv", "MatMul", "Gemm"))
        sources = (self.graph.producer(node.optional_input(1)) for node in products)
        return {source.name for source in sources if source}


def graph_of_units(graph: Graph, units: Sequence[Unit]) -> Graph:
    """`graph` with a node for each unit. A fused one has its members as its function, which gives
    its outputs' shapes.
    """

    def node_of(unit: Unit) -> Node:
        node = unit.node
        if unit.members == (node,):
            return node
        members = sorted(unit.members, key=position.__getitem__)
        inputs = tuple(value or Value("") for value in node.inputs)
        return replace(node, function=Graph(inputs, node.outputs, tuple(members)))

    position = {node: index for index, node in enumerate(graph.nodes)}
    return replace(graph, nodes=tuple(map(node_of, units)))
