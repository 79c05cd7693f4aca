"""One self-contained page that draws a model's graph, coloured by provider or by error."""

from __future__ import annotations

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from importlib import resources
from pathlib import Path
from string import Template
from typing import Any, TypeAlias

from ort_core.graph.dims import Dim
from ort_core.graph.nodes import Value
from ort_core.inspection.comparison import Comparison
from ort_core.inspection.drawing import Box, Drawing
from ort_core.inspection.steps import Step
from ort_core.loading.model import load_model
from ort_core.partitioning.explanation import Explanation
from ort_core.quantize.interpreter import Interpreter
from ort_core.session.inference_session import InferenceSession
from ort_core.session.options import overrides_of
from ort_core.shapes.merging import map_dims

_Facts: TypeAlias = dict[str, dict[str, Any]]  # by node
_PATH_PARTS = 3  # a hub's files are NAME/onnx/model.onnx


def draw_page(
    session: InferenceSession,
    steps: Sequence[Step] = (),
    comparison: Comparison | None = None,
    verdict: str = "",
) -> str:
    source, explanation = session.model_files.source(), session.explain()
    drawing = _drawing(session)
    facts = [
        {node.name: asdict(node) for node in explanation},
        _times(drawing.boxes, explanation, steps),
        _errors(comparison) if comparison else {},
    ]
    boxes = [asdict(box) for box in drawing.boxes]
    for box in boxes:
        for each in () if box["role"] else facts:
            box.update(each.get(box["name"], {}))
    data = {
        "model": "/".join(source.resolve().parts[1:][-_PATH_PARTS:])
        if isinstance(source, Path)
        else "model",
        "verdict": verdict,
        "boxes": boxes,
        "frames": list(map(asdict, drawing.frames)),
    }
    files = resources.files(__package__)
    return Template((files / "page.html").read_text("utf-8")).substitute(
        style=(files / "page.css").read_text("utf-8"),
        script=(files / "page.js").read_text("utf-8"),
        # No name can then end the element that holds it.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )


def _drawing(session: InferenceSession) -> Drawing:
    overrides = overrides_of(session.get_session_options())
    model = load_model(session.model_files.source(), overrides)
    defaults = model.description.defaults

    def fixed(dim: Dim) -> Dim:
        return dim if isinstance(dim, int) else overrides.dimensions.get(repr(dim), dim)

    inputs = [
        Value.of(defaults[v.name]) if v.name in defaults else Value(v.name, map_dims(v.type, fixed))
        for v in model.graph.inputs
    ]
    return Drawing(model.graph, inputs, Interpreter().policy)


def _errors(comparison: Comparison) -> _Facts:
    def number(figure: float) -> float | str:
        return figure if math.isfinite(figure) else "Infinity"  # which JSON lacks

    facts: _Facts = defaultdict(dict)
    for value in sorted(comparison.values, key=lambda value: value.error):
        facts[value.node]["error"] = number(value.error)
    for suspect in comparison.ranking:
        cause = f"{suspect.cause}: {suspect.evidence}"
        facts[suspect.node].update(effect=number(suspect.effect), cause=cause)
        facts[suspect.node].setdefault("error", number(suspect.error))
    return facts


def _times(boxes: Sequence[Box], explanation: Explanation, steps: Sequence[Step]) -> _Facts:
    """Each timed node's `seconds`, and the numbers of the other boxes that those cover."""
    numbers = {box.name: number for number, box in enumerate(boxes) if not box.role}
    writers: dict[str, list[int]] = defaultdict(list)
    for number in numbers.values():
        for port in boxes[number].outputs:
            writers[port.name].append(number)
    seconds: dict[int, float] = defaultdict(float)
    covered: dict[int, set[int]] = defaultdict(set)
    for step, nodes in _whole_partitions(explanation, steps):
        if members := sorted(numbers[name] for name in nodes if name in numbers):
            seconds[members[0]] += step.seconds
            covered[members[0]].update(members)
    ends: dict[int, set[int]] = defaultdict(set)
    for step in steps:
        if step.node in numbers and not step.is_partition:
            number = numbers[step.node]
            seconds[number] += step.seconds
            frame = boxes[number].frame
            own = {n for name in step.writes for n in writers[name] if boxes[n].frame == frame}
            ends[number] |= own | {number}
    stored = set(seconds).union(*ends.values())
    for number, last in ends.items():
        partition, pending = explanation[boxes[number].name].partition, list(last)
        while pending:  # back to the values that other steps write
            covered[number].add(box := pending.pop())
            pending += [
                source
                for source in boxes[box].reads
                if not (source in stored or source in covered[number] or boxes[source].role)
                and explanation[boxes[source].name].partition == partition
            ]
    return {
        boxes[number].name: {"seconds": total, "covers": sorted(covered[number] - {number})}
        for number, total in seconds.items()
    }


def _whole_partitions(
    explanation: Explanation, steps: Sequence[Step]
) -> Iterator[tuple[Step, list[str]]]:
    """A device times each partition as one step. They run in the order of their numbers."""
    whole = sorted((step for step in steps if step.is_partition), key=lambda step: step.position)
    for provider in {step.provider for step in whole}:
        partitions: dict[int, list[str]] = defaultdict(list)
        for node in explanation:
            if node.provider == provider and node.partition is not None:
                partitions[node.partition].append(node.name)
        own = [step for step in whole if step.provider == provider]
        ordered = [partitions[number] for number in sorted(partitions)]
        if len(own) == len(ordered):
            yield from zip(own, ordered, strict=True)
        else:  # some did not run, so only a step that is named after a node can be placed
            yield from ((step, nodes) for step in own for nodes in ordered if step.node in nodes)
