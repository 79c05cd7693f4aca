"""Checking all that shape inference says of a model against what its kernels return."""

from dataclasses import replace

from ort_core.graph.dim_function import evaluate_dims
from ort_core.graph.dims import is_symbol, symbol
from ort_core.graph.nodes import Value
from ort_core.graph.types import OptionalType, SequenceType, TensorType
from ort_core.loading.model import load_model
from ort_core.partitioning.planner import Planner
from ort_core.passes.builder import Policy
from ort_core.passes.simplify import simplify, speculate
from ort_core.plugins.records import Settings
from ort_core.plugins.started import StartedProvider
from ort_core.shapes.merging import map_dims

CPU, OPTIONS = "CPUExecutionProvider", {"codegen": "0"}
ARRAY_TIER = [(CPU, OPTIONS)]


def simplified(source, free=True):
    """The model's graph with its types, and a planner. With `free`, no input size is known."""
    settings, graph = Settings(), load_model(source).graph
    planner = Planner([StartedProvider(CPU, OPTIONS, settings)], settings)
    inputs = [
        Value(value.name, map_dims(value.type, lambda dim: symbol("n") if free else dim))
        for value in graph.inputs
    ]
    return simplify(graph, inputs, Policy(planner.host.fold)), planner


def check_types(source, feeds):
    """For the declared sizes, for unknown ones, and for those that speculation assumes."""
    for free in (False, True):
        graph, planner = simplified(source, free)
        sizes = _check_graph(graph, planner, feeds)
    guessed = speculate(graph, graph.inputs, planner.host.fold)
    slacks = evaluate_dims([guard.slack for guard in guessed.guards], sizes)
    if all(guard.holds(slack) for guard, slack in zip(guessed.guards, slacks, strict=True)):
        _check_graph(guessed.graph, planner, feeds, sizes)


def _check_graph(graph, planner, feeds, known=()):
    made = tuple(value for node in graph.nodes for value in node.outputs if value.name)
    arrays = [feeds[value.name] for value in graph.inputs]
    results = dict(
        zip(made, planner.plan(replace(graph, outputs=made)).program()(*arrays), strict=True)
    )
    sizes = dict(known)
    for value, array in zip(graph.inputs, arrays, strict=True):
        _check_type(value.type, array, sizes, value.name)
    for node in graph.nodes:
        slacks = evaluate_dims([check.slack for check in node.checks], sizes)
        for check, slack in zip(node.checks, slacks, strict=True):
            assert check.holds(slack), f"{node} ran, although: {check.message}"
        for value in filter(results.__contains__, node.outputs):
            _check_type(value.type, results[value], sizes, node)
            if value.content is not None:
                assert evaluate_dims(value.integers, sizes) == tuple(results[value].flat), node
    return sizes


def _check_type(kind, actual, sizes, where):
    """A symbol takes its size from the first axis that it stands for."""
    match kind:
        case OptionalType(element) if actual is not None:
            _check_type(element, actual, sizes, where)
        case SequenceType(element):
            assert isinstance(actual, list), where
            for item in actual:
                _check_type(element, item, sizes, where)
        case TensorType(dtype, shape):
            assert dtype is None or dtype == actual.dtype, f"{where}: {dtype}, {actual.dtype}"
            if shape is not None:
                for dim, size in zip(shape, actual.shape, strict=True):
                    if is_symbol(dim):
                        sizes.setdefault(dim, size)
                assert evaluate_dims(shape, sizes) == actual.shape, f"{where}: {shape}"
