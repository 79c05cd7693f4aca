"""Which nodes run on integers, and which values share an encoding."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import numpy as np

from ort_core.graph.nodes import Graph, Node, Value
from ort_core.plugins.quantization import QuantizationRules
from ort_core.quantize.masks import after_products, applies_mask
from ort_core.quantize.op_kinds import PRODUCTS, is_real, operands, output_bounds, rescaling, scalar

FLOAT = 32
"""The width of a node that is not quantized."""


class Coverage:
    """Each of `units` has a width of its own. Two kinds of node follow their neighbours':

    - `clips` are the Relu and Clip nodes that join the unit before them, by saturation.
    - `moves` only select or rescale, so their outputs have their input's integers.

    `roots` has, for each quantized value, the one whose range it takes and the factor between them.
    """

    def __init__(
        self,
        graph: Graph,
        rules: QuantizationRules,
        masked: Collection[Value],
        starts: Collection[Value],
    ) -> None:
        """`starts` are the inputs on which even light arithmetic is quantized."""
        self.graph, self.masked = graph, masked
        self.units: list[Node] = []
        self.clips: dict[Node, Node] = {}  # by the unit
        self.moves: set[Node] = set()
        self.roots: dict[Value, tuple[Value, float]] = {}
        floats = _mask_arithmetic(graph, masked) if rules.has_floats else set()
        reached = set(starts)
        for node in graph.nodes:
            if node in floats or not _has_integer_form(node, rules):
                continue
            # Light arithmetic on floats stays there, so that squares and positions stay exact.
            is_start = node.is_op(*PRODUCTS) or _is_lookup(node) or not rules.has_floats
            if is_start or not reached.isdisjoint(operands(node)):
                self._add(node, rules)
                reached.update(node.outputs)

    def _add(self, node: Node, rules: QuantizationRules) -> None:
        first = operands(node)[0]
        before = self.graph.producer(first)
        if before and self.clips.get(before) is node:
            self.roots[node.output] = node.output, 1.0
            return
        for value in operands(node):
            if value.constant is None or _is_lookup(node):
                self.roots.setdefault(value, (value, 1.0))
        outputs = [value for value in node.outputs if value.name and is_real(value)]
        if first in self.roots and (step := rescaling(node)):
            root, factor = self.roots[first]
            self.moves.add(node)
            self.roots |= dict.fromkeys(outputs, (root, factor * step))
            return
        self.units.append(node)
        after = self.graph.only_consumer(node.output)
        if after and _saturates(after, rules) and _has_integer_form(after, rules):
            self.clips[node] = after
        else:
            self.roots |= {value: (value, 1.0) for value in outputs}

    def widths(self, chosen: Mapping[Node, int]) -> dict[Node, int]:
        """The bits of every node that is quantized, given those of the `units`."""
        graph = self.graph
        widths = {**chosen, **{clip: chosen[unit] for unit, clip in self.clips.items()}}
        moves = [node for node in graph.nodes if node in self.moves]
        for node in reversed(moves):
            readers = (reader for value in node.outputs for reader in graph.consumers(value))
            wanted = [widths.get(reader, FLOAT) for reader in readers if not reader.is_op("Shape")]
            is_output = any(map(graph.is_output, node.outputs))
            widths[node] = FLOAT if is_output else max(wanted, default=FLOAT)
        for node in moves:
            if before := graph.producer(node.input(0)):
                widths[node] = min(widths[node], widths.get(before, FLOAT))
        return {node: bits for node, bits in widths.items() if bits < FLOAT}

    def neighbours(self) -> dict[Value, set[Node]]:
        """For each root, the units that write or read its integers."""
        found: dict[Value, set[Node]] = {root: set() for root, _ in self.roots.values()}
        for node in self.units:
            for value in (*operands(node), *self.clips.get(node, node).outputs):
                if value in self.roots:
                    found[self.roots[value][0]].add(node)
        return found


def _has_integer_form(node: Node, rules: QuantizationRules) -> bool:
    values = operands(node)
    if not (node.is_op(*rules.ops) and values and is_real(node.output)) or node.bodies:
        return False
    if node.is_op("Pad") and (fill := node.optional_input(2)) and scalar(fill) != 0:
        return False
    is_square = node.is_op("Mul") and node.inputs[0] is node.inputs[1]
    constants = (value.array for value in values if value.constant is not None)
    return (
        not (is_square and rules.has_floats)
        and not any(value.has_shape and 0 in value.shape for value in values)
        and all(np.isfinite(constant).all() for constant in constants)
    )


def _is_lookup(node: Node) -> bool:
    """Of a table of embeddings. Vectors of positions or angles are small, and must stay exact."""
    return node.is_op("Gather") and node.input(0).constant is not None and node.input(0).rank > 1


def _saturates(node: Node, rules: QuantizationRules) -> bool:
    low, high = output_bounds(node)
    return node.is_op("Relu", "Clip") and low == 0 < high and not rules.symmetric_activations


def _mask_arithmetic(graph: Graph, masked: Collection[Value]) -> set[Node]:
    """The nodes that compute masks. Their ranges cannot be learnt from feeds that mask nothing.

    What a body gets may be one too.
    """
    late, found = after_products(graph), {node for node in graph.nodes if node.bodies}
    applied: set[Value] = set()
    for node in graph.nodes:
        if node.output in masked:
            if applies_mask(graph, node) or (node.inputs[0] in applied and rescaling(node)):
                applied.add(node.output)
            else:
                found.add(node)
    for node in reversed(graph.nodes):
        readers = (reader for value in node.outputs for reader in graph.consumers(value))
        if late.isdisjoint(node.outputs) and not found.isdisjoint(readers):
            found.add(node)
    return found
