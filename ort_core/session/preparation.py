"""From a model file to a program: load, simplify, partition and compile."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ort_core.execution.sequence import Program
from ort_core.graph.description import ModelDescription, NodeArg
from ort_core.graph.dims import Dim
from ort_core.graph.nodes import Value
from ort_core.graph.types import TensorType, ValueType
from ort_core.partitioning.explanation import Explanation
from ort_core.plugins.records import Settings
from ort_core.plugins.started import StartedProvider


@dataclass(frozen=True)
class PreparedModel:
    description: ModelDescription
    program: Program
    explanation: Explanation


def prepare(
    source: Path | bytes,
    providers: Sequence[StartedProvider],
    settings: Settings,
    free_dimensions: Mapping[str, int],
) -> PreparedModel:
    # Imported here because they import onnx, which takes most of a second.
    from ort_core.loading.model import load_model
    from ort_core.partitioning.planner import Planner
    from ort_core.passes.builder import Policy
    from ort_core.passes.simplify import simplify
    from ort_core.shapes.merging import map_dims

    def overridden(dim: Dim) -> Dim:
        return dim if isinstance(dim, int) else free_dimensions.get(repr(dim), dim)

    def fixed(kind: ValueType) -> ValueType:
        return map_dims(kind, overridden) if isinstance(kind, TensorType) else kind

    model = load_model(source)
    description = replace(
        model.description,
        inputs=tuple(NodeArg(a.name, fixed(a.value_type)) for a in model.description.inputs),
        outputs=tuple(NodeArg(a.name, fixed(a.value_type)) for a in model.description.outputs),
    )
    cpu_fallback = settings.config.get("session.disable_cpu_ep_fallback") != "1"
    planner = Planner(providers, settings, cpu_fallback or len(providers) == 1)
    inputs = [Value(value.name, map_dims(value.type, overridden)) for value in model.graph.inputs]
    plan = planner.plan(simplify(model.graph, inputs, Policy(planner.host.fold)))
    return PreparedModel(description, plan.program(), planner.explanation(model.node_types))
