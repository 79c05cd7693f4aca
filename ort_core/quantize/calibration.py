"""From a prepared graph and its feeds to the encodings of its values."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from ort_core.graph.nodes import Graph, Node
from ort_core.plugins.quantization import QuantizationRules
from ort_core.quantize.blind_rows import with_plain_blind_rows
from ort_core.quantize.bodies import quantizable_bodies, recorded_calls
from ort_core.quantize.coverage import Coverage
from ort_core.quantize.data import Feed, spread
from ort_core.quantize.encodings import Encodings
from ort_core.quantize.equalization import equalized
from ort_core.quantize.fitting import fit
from ort_core.quantize.insertion import with_qdq
from ort_core.quantize.interpreter import Interpreter
from ort_core.quantize.masks import fed_masks, masked_values, with_finite_masks
from ort_core.quantize.outliers import clip_outliers
from ort_core.quantize.preparation import plain_form
from ort_core.quantize.ranges import Ranges

_EQUALIZING_FEEDS, FITTING_FEEDS = 32, 128


@dataclass(frozen=True)
class Calibration:
    rules: QuantizationRules
    bits: int
    weight_bits: int
    scratch: Path
    progress: Callable[[str], None]

    def encodings(self, graph: Graph, feeds: Sequence[Feed], is_body: bool = False) -> Encodings:
        fed = fed_masks(graph, [feed.extremes for feed in feeds])
        graph = with_finite_masks(with_plain_blind_rows(graph, fed, Interpreter().policy))
        some = self._counted("Equalizing channels", spread(feeds, _EQUALIZING_FEEDS))
        graph = equalized(graph, some, self.bits, self.weight_bits)
        # A body's inputs may be counters or sums, which its light arithmetic keeps exact.
        starts = () if is_body else graph.inputs
        coverage = Coverage(graph, self.rules, masked_values(graph, fed), starts)
        ranges = Ranges(coverage, self._counted("Choosing ranges", feeds), Interpreter())
        encodings = Encodings(coverage, ranges, self.rules, self._bodies(graph, feeds))
        if self.bits == 8:
            clip_outliers(encodings, feeds, self.progress)
        return encodings

    def _bodies(self, graph: Graph, feeds: Sequence[Feed]) -> dict[Node, Callable[[int], Node]]:
        counted = self._counted("Finding what the bodies get", feeds)
        calls = recorded_calls(graph, quantizable_bodies(graph), counted, self.scratch)
        forms: dict[Graph, Callable[[int], Graph]] = {}
        for body, own in calls.items():
            plain = plain_form(body, body.inputs, self.rules.ops, Interpreter().policy)
            if (encodings := self.encodings(plain, own, is_body=True)).units:
                forms[body] = partial(self._quantized, encodings, own)
        holders = (node for node in graph.nodes if forms.keys() & node.bodies.values())
        return {node: cache(partial(_with_bodies, node, forms)) for node in holders}

    def _quantized(self, encodings: Encodings, feeds: Sequence[Feed], bits: int) -> Graph:
        widths, some = dict.fromkeys(encodings.units, bits), spread(feeds, FITTING_FEEDS)
        fitted = fit(encodings, widths, self.weight_bits, some, self.progress)
        return with_qdq(encodings, widths, fitted.weights)

    def _counted(self, task: str, feeds: Sequence[Feed]) -> Iterator[Feed]:
        for number, feed in enumerate(feeds, 1):
            self.progress(f"{task}, feed {number} of {len(feeds)}")
            yield feed


def _with_bodies(node: Node, forms: Mapping[Graph, Callable[[int], Graph]], bits: int) -> Node:
    bodies = {name: forms[body](bits) for name, body in node.bodies.items() if body in forms}
    return replace(node, attributes={**node.attributes, **bodies})
