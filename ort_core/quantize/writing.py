"""The quantized graph as an ONNX file with the float model's names and metadata."""

from __future__ import annotations

from pathlib import Path

import onnx
from onnx import helper, numpy_helper

from ort_core import __version__
from ort_core.context.export import MAX_MESSAGE
from ort_core.context.graph_writer import GraphWriter, value_info
from ort_core.context.opsets import common_opsets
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
    opsets, metadata = common_opsets(graph.nodes), description.metadata
    imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
    model = onnx.ModelProto(
        ir_version=helper.find_min_ir_version_for(imports, ignore_unknown=True),
        opset_import=imports,
        producer_name=metadata.producer_name,
        producer_version=f"quantized by ort-core {__version__}",
        domain=metadata.domain,
        doc_string=metadata.description,
        model_version=metadata.version,
        graph=onnx.GraphProto(
            name=metadata.graph_name or "quantized",
            doc_string=metadata.graph_description,
            input=[value_info(arg.name, arg.value_type) for arg in description.inputs],
            output=[value_info(arg.name, arg.value_type) for arg in description.outputs],
        ),
    )
    helper.set_model_props(model, metadata.custom_metadata_map)
    constants = {
        value for node in graph.nodes for value in node.reads if value.constant is not None
    }
    is_large = sum(value.array.nbytes for value in constants) > 0.9 * MAX_MESSAGE
    block = WeightBlock(weights_file(path).name)
    writer = GraphWriter(model.graph, block.tensor if is_large else numpy_helper.from_array, opsets)
    writer.write(graph, [arg.name for arg in description.outputs])
    beside: dict[Path, Chunks] = {weights_file(path): block.chunks} if is_large else {}
    return beside | {path: [model.SerializeToString()]}
