"""From a model file to a program: load, simplify, partition and compile. This imports onnx."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ort_core.context.names import with_file_names
from ort_core.context.opening import open_contexts
from ort_core.context.publishing import check_target
from ort_core.context.request import ContextRequest
from ort_core.context.saving import PlannedModel, save
from ort_core.errors import InvalidArgument, InvalidGraph, ModelRequiresCompilation
from ort_core.execution.sequence import Program
from ort_core.graph.description import ModelDescription, NodeArg
from ort_core.graph.dims import Dim
from ort_core.graph.nodes import Graph, Node, Value
from ort_core.graph.types import TensorType
from ort_core.loading.model import load_model
from ort_core.loading.overrides import Overrides
from ort_core.partitioning.explanation import Explanation
from ort_core.partitioning.plan import CompiledPartition
from ort_core.partitioning.planner import Planner
from ort_core.passes.builder import Policy
from ort_core.passes.seeding import seeded
from ort_core.passes.simplify import simplify
from ort_core.plugins.discovery import CPU
from ort_core.plugins.records import Settings, ShapeStores, is_on
from ort_core.plugins.started import StartedProvider
from ort_core.session.decoding import for_decoding, in_place_outputs
from ort_core.session.fixed_decoding import for_fixed_step
from ort_core.session.fixed_step import FIXED_STEP, FixedStep
from ort_core.session.output_types import with_inferred_outputs
from ort_core.session.settings import DECODER_LOGITS, INITIALIZERS_AS_INPUTS, RANDOM_SEED
from ort_core.shapes.merging import map_dims

_NO_COMPILING = "session.disable_model_compile"


@dataclass(frozen=True)
class Compilation:
    """`is_precompiled` if some of the partitions came as programs from a context."""

    description: ModelDescription
    program: Program
    explanation: Explanation
    files: Mapping[str, Path]
    partitions: Sequence[CompiledPartition]
    is_precompiled: bool


def compile_model(
    source: Path | bytes,
    providers: Sequence[StartedProvider],
    settings: Settings,
    overrides: Overrides,
    shape_stores: ShapeStores | None = None,
    write: Callable[[PlannedModel], None] = save,
) -> Compilation:
    """Also writes the context model, if the settings ask for one."""

    def overridden(dim: Dim) -> Dim:
        return dim if isinstance(dim, int) else overrides.dimensions.get(repr(dim), dim)

    def fixed(arg: NodeArg) -> NodeArg:
        is_tensor = isinstance(arg.value_type, TensorType)
        return NodeArg(arg.name, map_dims(arg.value_type, overridden)) if is_tensor else arg

    sources = [source] if isinstance(source, Path) else []
    if request := ContextRequest.of(settings):
        check_target(request.path, request.may_overwrite, sources)
    opened = open_contexts(load_model(source, overrides), providers, settings, overrides.files)
    model, loaded = opened.model, opened.programs
    if request and loaded:
        raise InvalidArgument("it is a context model already: compile the original model instead")
    if seed := settings.config.get(RANDOM_SEED):
        model = replace(model, graph=seeded(model.graph, seed))
    description = replace(
        model.description,
        inputs=tuple(map(fixed, model.description.inputs)),
        outputs=tuple(map(fixed, model.description.outputs)),
    )
    planner = Planner(providers, settings, shape_stores)
    inputs = [Value(value.name, map_dims(value.type, overridden)) for value in model.graph.inputs]
    policy, graph = planner.policy, None
    if step := settings.config.get(FIXED_STEP):
        graph, description = for_fixed_step(model.graph, description, FixedStep.parse(step), policy)
    elif description.defaults and not (
        request or loaded or is_on(settings.config, INITIALIZERS_AS_INPUTS)
    ):
        with suppress(InvalidGraph):  # a default may be a placeholder that every feed overrides
            graph, description = _assuming_defaults(model.graph, inputs, description, policy)
    graph = graph or simplify(model.graph, inputs, policy)
    if (logits := settings.config.get(DECODER_LOGITS)) is not None:
        graph, description = for_decoding(graph, description, logits, policy)
    node_types, files = model.node_types, model.external_files
    domains = {node.name: node.domain for node in _all_nodes(model.graph) if node.domain}
    del model, opened  # frees the weights that folding has replaced
    if request:
        graph = with_file_names(graph, [arg.name for arg in description.outputs])
    plan = planner.plan(graph, loaded)
    if is_on(settings.config, _NO_COMPILING):
        _check_precompiled(planner.partitions, loaded)
    if request:
        write(PlannedModel(request, description, plan, [*sources, *files.values()]))
    explanation = planner.explanation(node_types, domains)
    description = with_inferred_outputs(description, graph)
    description = replace(description, in_place=in_place_outputs(plan, description))
    return Compilation(
        description, plan.program(), explanation, files, planner.partitions, bool(loaded)
    )


def _all_nodes(graph: Graph) -> Iterator[Node]:
    for node in graph.nodes:
        yield node
        for inner in filter(None, (node.function, *node.bodies.values())):
            yield from _all_nodes(inner)


def _check_precompiled(partitions: Sequence[CompiledPartition], loaded: Container[str]) -> None:
    for partition in partitions:
        name, first = partition.provider.name, partition.graph.nodes[0]
        if name != CPU and first.name not in loaded:
            raise ModelRequiresCompilation(
                f"{name} has no context for {first}, and {_NO_COMPILING} is set: "
                "load the context model that `ort compile` writes"
            )


def _assuming_defaults(
    graph: Graph, inputs: Sequence[Value], description: ModelDescription, policy: Policy
) -> tuple[Graph, ModelDescription]:
    """Some exporters list every weight as an input. As constants, they fold and are packed."""
    defaults = description.defaults
    given = [Value.of(defaults[v.name], name=v.name) if v.name in defaults else v for v in inputs]
    free = tuple(value for value in inputs if value.name not in defaults)
    return replace(simplify(graph, given, policy), inputs=free), replace(
        description,
        inputs=tuple(arg for arg in description.inputs if arg.name not in defaults),
        assumed=tuple(arg for arg in description.inputs if arg.name in defaults),
        defaults={},
    )
