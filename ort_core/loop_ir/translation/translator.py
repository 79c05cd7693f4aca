"""What a translation works with, and the table of translations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from ort_core.errors import Unsupported
from ort_core.execution.sequence import Kernel
from ort_core.graph.dims import Dim, Shape, provably_at_least
from ort_core.graph.nodes import Check, Graph, Node, Value
from ort_core.graph.op_table import OpFunctions
from ort_core.graph.types import TensorType
from ort_core.loop_ir.builder import Capabilities, LoopBuilder
from ort_core.loop_ir.instructions import HostCall
from ort_core.shapes.assumptions import Assumptions
from ort_core.shapes.inference import Inference

_Pattern = Callable[..., Value | None]


class Translations(OpFunctions):
    """`translate(t, *inputs, **attributes)` adds instructions through a `Translator` and returns
    the output, or a list. It raises `Unsupported` to leave the node as it is.
    """

    def __init__(self) -> None:
        super().__init__()
        self.patterns: dict[tuple[str, str], list[_Pattern]] = {}

    def pattern(self, *op_types: str, domain: str = "") -> Callable[[_Pattern], _Pattern]:
        """Registers a translation of a chain of nodes that ends in this op. It is tried before the
        op's own, and gives None for any other chain. What only that chain needed is then dropped.
        """

        def register(translate: _Pattern) -> _Pattern:
            for op_type in op_types:
                self.patterns.setdefault((domain, op_type), []).append(translate)
            return translate

        return register


translations = Translations()


class Translator(LoopBuilder):
    """Builds what stands for one node of `graph`, under `assumptions`, which may grow."""

    def __init__(
        self,
        graph: Graph,
        source: Node,
        capabilities: Capabilities,
        assumptions: Assumptions | None,
    ) -> None:
        super().__init__(source, capabilities)
        self.graph, self.infer = graph, Inference(source, assumptions)
        self.checks = list(source.checks)

    def hosted(self, kernel: Kernel, inputs: Sequence[Value], kind: TensorType) -> Value:
        output, name = Value(self.source.output.name, kind), self.source.name
        self.nodes.append(HostCall("", tuple(inputs), (output,), name=name, kernel=kernel))
        return output

    def finish(self, results: Sequence[Value]) -> list[Node]:
        """The nodes, writing the source's own outputs."""
        outputs = self.source.outputs
        if any(is_used(self.graph, output) for output in outputs[len(results) :]):
            raise Unsupported("it has further outputs")
        pairs = zip(results, outputs, strict=False)
        nodes = self._writing([pair for pair in pairs if is_used(self.graph, pair[1])])
        if not (self.checks or any(node.checks for node in nodes)):
            return nodes
        where = f"{self.source} failed: ".replace("{", "{{").replace("}", "}}")
        checks = tuple(replace(check, message=where + check.message) for check in self.checks)
        return [replace(node, checks=checks) for node in nodes]

    def absorb(self, *nodes: Node) -> None:
        """Take over the checks of nodes that this translation sees through."""
        self.checks += [check for node in nodes for check in node.checks]

    def expect(self, dim: Dim, floor: Dim, reason: str) -> None:
        """For a limit of generated code alone. Runs beyond it leave this node untranslated."""
        if not self.infer.likely_at_least(dim, floor):
            raise Unsupported(reason)

    def require(self, dim: Dim, floor: Dim, message: str, *shown: Dim) -> None:
        """For what the op itself needs. A run that lacks it fails with the message."""
        if not provably_at_least(dim, floor):
            if isinstance(dim - floor, int):
                raise Unsupported(message.format(*shown))
            self.checks.append(Check(dim - floor, False, message, shown))

    def require_shape(self, x: Value, shape: Shape) -> None:
        if x.rank != len(shape):
            raise Unsupported(f"{x.name!r} has rank {x.rank}")
        infer = Inference(self.source, None)
        for size, wanted in zip(x.shape, shape, strict=True):
            infer.equal(size, wanted, "an input's size and the size that the op needs")
        self.checks += infer.checks

    def require_broadcast(self) -> None:
        """For element-wise ops whose shapes onnx inferred, which leaves no checks."""
        node, infer = self.source, Inference(self.source, None)
        if not node.checks and node.op_type != "CastLike":
            for value in node.reads:
                infer.broadcast_to(value.shape, self.shape, "an input")
        self.checks += infer.checks

    def fitted(self, x: Value, shape: Shape) -> Value:
        """`x` under other names for its sizes, which the graph assumes to be equal."""
        for axis, (size, wanted) in enumerate(zip(x.shape, shape, strict=True)):
            if size != wanted:
                self.require(size, wanted, "the sizes {} and {} differ", size, wanted)
                x = self.slice(x, axis, 0, wanted)
        return x


def is_used(graph: Graph, value: Value) -> bool:
    return bool(graph.consumers(value)) or graph.is_output(value)
