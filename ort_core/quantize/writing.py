"""The quantized graph as an ONNX file with the float model's names and metadata."""

from __future__ import annotations

from pathlib import Path

from onnx import numpy_helper

from ort_core.context.export import MAX_MESSAGE
from ort_core.context.graph_writer import GraphWriter, empty_model
from ort_core.context.opsets import common_opsets, nested
from ort_core.context.publishing import Chunks
from ort_core.context.weight_block import WeightBlock
from ort_core.graph.description import ModelDescription
from ort_core.graph.nodes import Graph
from ort_core.session.output_types import with_inferred_outputs


def weights_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.data")


def model_files(graph: Graph, description: ModelDescription, path: Path) -> dict[Path, Chunks]:
    """The weights get a file of their own only if they do not fit in the model's."""
    description = with_inferred_outputs(description, graph)
    opsets = common_opsets(graph.nodes)
    model = empty_model(description, opsets, "quantized")
    model.graph.name = model.graph.name or "quantized"
    constants = {
        value for node in nested(graph.nodes) for value in node.reads if value.constant is not None
    }
    is_large = sum(value.array.nbytes for value in constants) > 0.9 * MAX_MESSAGE
    block = WeightBlock(weights_file(path).name)
    writer = GraphWriter(model.graph, block.tensor if is_large else numpy_helper.from_array, opsets)
    writer.write(graph, [arg.name for arg in description.outputs])
    beside: dict[Path, Chunks] = {weights_file(path): block.chunks} if is_large else {}
    return beside | {path: [model.SerializeToString()]}
