"""A graph as a plain ONNX model, for a vendor's compiler."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path

import onnx
from onnx import helper, numpy_helper

from ort_core.context.graph_writer import GraphWriter
from ort_core.context.opsets import common_opsets
from ort_core.context.weight_block import WeightBlock
from ort_core.errors import Unsupported
from ort_core.graph.dims import Dim
from ort_core.graph.nodes import Graph
from ort_core.graph.types import Array
from ort_core.loading.protos import type_proto

MAX_MESSAGE = (1 << 31) - 1  # bytes, which is protobuf's limit


def to_model(graph: Graph, weights_file: Path | None = None) -> onnx.ModelProto:
    """Its inputs and outputs are the graph's, in order, and its nodes keep their names.

    With `weights_file`, large weights are written there, and the model must be saved beside it.
    Raises `Unsupported` if the graph has no ONNX form.
    """
    inline_bytes = 0

    def inline(array: Array) -> onnx.TensorProto:
        nonlocal inline_bytes
        if (inline_bytes := inline_bytes + array.nbytes) > MAX_MESSAGE:
            raise Unsupported("its weights are over 2 GB, so to_model needs a weights_file")
        return numpy_helper.from_array(array)

    opsets = common_opsets(graph.nodes)
    imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
    model = onnx.ModelProto(
        ir_version=helper.find_min_ir_version_for(imports, ignore_unknown=True),
        opset_import=imports,
        producer_name="ort-core",
        graph=onnx.GraphProto(name="partition"),
    )
    block = WeightBlock(weights_file.name if weights_file else "")
    GraphWriter(model.graph, block.tensor if weights_file else inline, opsets).write(graph)
    # Two free sizes may share a name in the user's model, and still differ.
    names: dict[Dim, str] = defaultdict(lambda: f"size_{len(names)}")
    declared = (*model.graph.input, *model.graph.output)
    for info, value in zip(declared, (*graph.inputs, *graph.outputs), strict=True):
        if value.has_dtype:
            info.type.CopyFrom(type_proto(value.type, names.__getitem__))
    if weights_file:
        with weights_file.open("wb") as file:
            file.writelines(block.chunks)
    return model
