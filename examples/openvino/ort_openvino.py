"""A provider on OpenVINO, whose compiler reads ONNX. It needs no op builder.

pip install --no-deps openvino  # its dependencies would add telemetry
pip install ./examples/openvino
ort explain model.onnx --provider openvino
"""

from io import BytesIO

import openvino as ov
from openvino.frontend import FrontEndManager, InputModel

from ort_core.provider import Device, Graph, Node, Partition, Program, Unit, Unsupported, hookimpl
from ort_core.provider.export import to_model

core, reader = ov.Core(), FrontEndManager().load_by_framework("onnx")


def read(graph: Graph) -> InputModel:
    return reader.load(BytesIO(to_model(graph).SerializeToString()))


@hookimpl
def ort_devices() -> list[Device]:
    return [Device(core.get_property("CPU", "FULL_DEVICE_NAME"), vendor="Intel")]


@hookimpl
def ort_query_support(graph: Graph) -> dict[Node, str]:
    model = reader.convert_partially(read(graph))
    unknown = (op for op in model.get_ops() if op.get_type_name().endswith("FrameworkNode"))
    names = {name for op in unknown for output in op.outputs() for name in output.names}
    refused = (node for node in graph.nodes if any(v.name in names for v in node.outputs))
    return dict.fromkeys(refused, "OpenVINO cannot convert it")


@hookimpl
def ort_check_unit(unit: Unit) -> str | None:
    values = (value for value in (*unit.node.reads, *unit.node.outputs) if value.has_dtype)
    return "OpenVINO would round float64" if any(v.dtype == "float64" for v in values) else None


@hookimpl
def ort_compile(partition: Partition) -> Program:
    threads = partition.context.settings.threads
    config = {"INFERENCE_NUM_THREADS": threads, "EXECUTION_MODE_HINT": "ACCURACY"}
    try:
        compiled = core.compile_model(reader.convert(read(partition.graph)), "CPU", config)
    except Exception as error:
        raise Unsupported(f"OpenVINO cannot compile it: {error}") from None
    return lambda *inputs: compiled.create_infer_request().infer(inputs).to_tuple()
