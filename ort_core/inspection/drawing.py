"""A model's inputs, nodes and outputs as boxes on a grid, with a frame around each body."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from ort_core.errors import InvalidGraph
from ort_core.graph.description import shown
from ort_core.graph.nodes import Graph, Node, Value
from ort_core.graph.types import TensorType, element_name, type_name
from ort_core.inspection.layout import lay_out
from ort_core.passes.builder import GraphBuilder, Policy


@dataclass(frozen=True)
class Port:
    """A value that a box reads or writes. `source` is the number of the box that writes it."""

    name: str
    type: str
    source: int | None = None
    is_constant: bool = False


@dataclass
class Box:
    """A node, or with a `role` an input or an output. `reads` has the boxes that it has edges from.

    `frame` is the number of the frame that it lies in.
    """

    name: str
    op_type: str = ""
    role: str = ""
    inputs: Sequence[Port] = ()
    outputs: Sequence[Port] = ()
    reads: Sequence[int] = ()
    frame: int | None = None
    column: int = 0
    row: int = 0


@dataclass
class Frame:
    """A body of the node `owner`. Its first row is for its title."""

    title: str
    owner: str
    depth: int
    columns: int = 1
    rows: int = 1
    column: int = 0
    row: int = 0


@dataclass
class _Block:
    """What moves as one: a box, below the bodies that it owns."""

    parts: list[Box | Frame] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)
    columns: int = 0
    rows: int = 0

    def take(self, other: _Block, column: int, row: int) -> None:
        for part in other.parts:
            part.column += column
            part.row += row
        self.parts += other.parts
        self.numbers += other.numbers
        self.columns = max(self.columns, column + other.columns)
        self.rows = max(self.rows, row + other.rows)


class Drawing:
    def __init__(self, graph: Graph, inputs: Sequence[Value], policy: Policy) -> None:
        """`inputs` stand for those of `graph`, with what is known of them."""
        self.boxes: list[Box] = []
        self.frames: list[Frame] = []
        self._builder = GraphBuilder(replace(policy, lenient=True))
        self._known = dict(zip(graph.inputs, inputs, strict=True))
        self._writers: dict[Value, int | None] = {}
        blocks = [self._input(v, [], None) for v in graph.inputs if self._known[v].constant is None]
        blocks += [self._node(node, None) for node in graph.nodes]
        for value in graph.outputs:
            port = self._port(value)
            blocks.append(self._add(Box(value.name, role="output", inputs=[port]), [port.source]))
        self._arranged(blocks)

    def _input(self, value: Value, first: Sequence[Value], frame: int | None) -> _Block:
        ports = list(map(self._port, first))
        box = Box(value.name, role="input", inputs=ports, outputs=[self._port(value)], frame=frame)
        self._writers[value] = len(self.boxes)
        return self._add(box, (port.source for port in ports))

    def _node(self, node: Node, frame: int | None) -> _Block:
        bodies = node.bodies | ({"": node.function} if node.function else {})
        block, depth = _Block(), 0 if frame is None else self.frames[frame].depth + 1
        for name, body in sorted(bodies.items(), reverse=True):  # then, before else
            block.take(self._body(node, name, body, depth), block.columns, 0)
        self._infer(node)
        ports = [self._port(value) for value in node.inputs if value]
        ends = [self._writers.get(value) for body in bodies.values() for value in body.outputs]
        outputs = [self._port(value) for value in node.outputs if value.name]
        self._writers |= dict.fromkeys(node.outputs, len(self.boxes))
        box = Box(node.name, node.op_type, "", ports, outputs, frame=frame)
        sources = [] if node.function else [port.source for port in ports]
        block.take(self._add(box, sources + ends), 0, block.rows)
        return block

    def _body(self, node: Node, name: str, body: Graph, depth: int) -> _Block:
        """A function takes the node's inputs, and a body ends its own with the captures."""
        title = f"{node.op_type}: {name}" if name else f"function {node.op_type}"
        frame, number = Frame(title, node.name, depth), len(self.frames)
        self.frames.append(frame)
        own = body.inputs[: len(body.inputs) - len(node.captures)] if name else ()
        outers = node.captures if name else node.inputs
        for inner, outer in zip(body.inputs[len(own) :], outers, strict=False):
            if outer:
                self._known[inner] = self._known.get(outer, outer)
                self._writers[inner] = self._writers.get(outer)
        firsts = dict(zip(reversed(own), reversed(node.inputs), strict=False))
        blocks = []
        for value in own:
            first = firsts.get(value)
            if first and value.type is None and (known := self._known.get(first, first)).has_dtype:
                self._known[value] = Value(value.name, TensorType(known.dtype, None))
            blocks.append(self._input(value, [first] if first else [], number))
        blocks += [self._node(inner, number) for inner in body.nodes]
        block = _Block([frame], columns=1, rows=1)
        block.take(self._arranged(blocks), 0, 1)
        frame.columns, frame.rows = block.columns, block.rows
        return block

    def _infer(self, node: Node) -> None:
        reads = tuple(dict.fromkeys(value for value in node.reads if value.constant is None))
        given = [self._known.get(value, value) for value in reads]
        with suppress(InvalidGraph):  # in a branch that is never taken
            made = self._builder.inline(Graph(reads, node.outputs, (node,)), given)
            self._known.update(zip(node.outputs, made, strict=True))

    def _port(self, value: Value) -> Port:
        known, source = self._known.get(value, value), self._writers.get(value)
        return Port(value.name, _type_text(known), source, known.constant is not None)

    def _add(self, box: Box, reads: Iterable[int | None]) -> _Block:
        box.reads = sorted({number for number in reads if number is not None})
        self.boxes.append(box)
        return _Block([box], [len(self.boxes) - 1], 1, 1)

    def _arranged(self, blocks: Sequence[_Block]) -> _Block:
        owners: Mapping[int, int] = {n: i for i, block in enumerate(blocks) for n in block.numbers}
        sources = [
            sorted({owners.get(r, i) for n in block.numbers for r in self.boxes[n].reads} - {i})
            for i, block in enumerate(blocks)
        ]
        whole = _Block()
        places = lay_out(sources, [(block.columns, block.rows) for block in blocks])
        for block, place in zip(blocks, places, strict=True):
            whole.take(block, *place)
        return whole


def _type_text(value: Value) -> str:
    if not value.has_dtype:
        return type_name(value.type)
    sizes = map(shown, value.shape) if value.has_shape else ["..."]
    listed = ", ".join("?" if size is None else str(size) for size in sizes)
    return f"{element_name(value.dtype)} [{listed}]"
