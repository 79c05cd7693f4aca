"""One self-contained page that draws a model's graph, coloured by provider."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from importlib import resources
from pathlib import Path
from string import Template
from typing import Any

from ort_core.graph.nodes import Graph, Value
from ort_core.inspection.layout import lay_out
from ort_core.inspection.steps import Step
from ort_core.loading.model import load_model
from ort_core.loading.overrides import NO_OVERRIDES, Overrides
from ort_core.partitioning.explanation import Explanation


def draw_page(
    model: Path,
    explanation: Explanation,
    steps: Sequence[Step],
    overrides: Overrides = NO_OVERRIDES,
) -> str:
    boxes = _Boxes(load_model(model, overrides).graph)
    placements = {node.name: asdict(node) for node in explanation}
    seconds: dict[str, float] = defaultdict(float)
    for step in steps:
        seconds[step.node] += step.seconds
    for box, (column, row) in zip(boxes.all, lay_out([b["reads"] for b in boxes.all]), strict=True):
        box.update(column=column, row=row)
        if "role" not in box:
            box.update(placements.get(box["name"], {}), seconds=seconds.get(box["name"]))
    data = json.dumps({"model": model.name, "boxes": boxes.all}, separators=(",", ":"))
    files = resources.files(__package__)
    return Template((files / "page.html").read_text("utf-8")).substitute(
        style=(files / "page.css").read_text("utf-8"),
        script=(files / "page.js").read_text("utf-8"),
        data=data.replace("<", "\\u003c"),  # so that no name can end the element that holds it
    )


class _Boxes:
    """The inputs, nodes and outputs of a graph. A body comes before the node that owns it."""

    def __init__(self, graph: Graph) -> None:
        self.all: list[dict[str, Any]] = []
        inputs = {value: self._add(value.name, (), role="input") for value in graph.inputs}
        writers = self._add_nodes(graph, inputs)
        for value in graph.outputs:
            self._add(value.name, [writers.get(value)], role="output")

    def _add_nodes(
        self, graph: Graph, given: Mapping[Value, int | None]
    ) -> dict[Value, int | None]:
        writers = dict(given)
        for node in graph.nodes:
            reads = [writers.get(value) for value in node.inputs if value]
            for body in filter(None, (*node.bodies.values(), node.function)):
                # A function takes the node's inputs, and a body ends its own with the captures.
                outer = node.inputs if body is node.function else node.captures
                own = body.inputs if body is node.function else body.inputs[-len(outer) :]
                pairs = zip(own, outer, strict=False)
                made = self._add_nodes(body, {a: writers.get(b) for a, b in pairs if b})
                reads += map(made.get, body.outputs)
            writers |= dict.fromkeys(
                node.outputs, self._add(node.name, reads, op_type=node.op_type)
            )
        return writers

    def _add(self, name: str, reads: Iterable[int | None], **details: str) -> int:
        sources = sorted({box for box in reads if box is not None})
        self.all.append({"name": name, "reads": sources, **details})
        return len(self.all) - 1
