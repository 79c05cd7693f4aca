"""The directml back end against the published field tables and a stand-in for Windows."""

import ctypes
import dataclasses
import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ort_core import errors
from ort_dml import operators as dml
from ort_dml.directml import com, discovery
from ort_dml.directml.marshal import operator_desc
from ort_dml.tensors import FLOAT16, Buffer, Tensor
from plugins.dml.tests.cases import NO_FALLBACK, POOLS, quantized_pool
from plugins.dml.tests.stand_in import d3d12, published
from plugins.dml.tests.stand_in.directml import Compiled
from plugins.dml.tests.stand_in.windows import directml
from tests.models import assert_same, check, model, node, one_op, oracle, random, session

DML = "DmlExecutionProvider"
KINDS = [k for k in vars(dml).values() if isinstance(k, type) and getattr(k, "code", 0)]
LAYERS = model(
    [
        node("MatMul", "x w", "a"),
        node("Add", "a bias", "b"),
        node("Relu", "b", "c"),
        node("Mul", "c x", "d"),
        node("Transpose", "d", "y"),
    ],
    {"x": (np.float32, ["rows", 6])},
    "y c",
    {"w": random(6, 6), "bias": random(6)},
)


def sample(field, number):
    """A value for the field, and the members that it should become."""
    kind = field.type.removesuffix(" | None")
    tensor = Tensor.dense(Buffer(FLOAT16, 3 * number), (3, number), order=(1, 0))
    desc = published.TensorDesc(FLOAT16, (3, number), (1, 3), (6 * number + 3) // 4 * 4)
    fields = {"InputTensor": None, "OutputTensor": None, "Alpha": 0.25}
    fused = published.OperatorDesc(35, "ACTIVATION_ELU", fields, [None], [None])
    integers, floats = (number, 7), (number / 2, -1.5)
    return {
        "Tensor": (tensor, [desc]),
        "CountedTensors": ((tensor, tensor), [2, [desc, desc]]),
        "Unary": (dml.ActivationElu(tensor, tensor, 0.25), [fused]),
        "CountedActivations": ((dml.ActivationElu(tensor, tensor, 0.25),) * 2, [2, [fused] * 2]),
        "ScaleBias": (None, [0]),
        "TypedScalar": (np.int8(-2), [8, 0xFE]),
        "float": (number / 4, [number / 4]),
        "UInts": (integers, [integers]),
        "Ints": ((-number, 7), [(-number, 7)]),
        "Floats": (floats, [floats]),
        "CountedUInts": (integers, [2, integers]),
        "CountedFloats": (floats, [2, floats]),
    }.get(kind, (number, [number]))


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_struct_layout(kind):
    fields = dataclasses.fields(kind)
    samples = [sample(field, number) for number, field in enumerate(fields, 2)]
    operator = kind(**{f.name: value for f, (value, _) in zip(fields, samples, strict=True)})
    struct = operator_desc(operator)
    gc.collect()
    found = published.OperatorDesc.at(ctypes.addressof(struct))
    assert found.name.replace("_", "") == kind.__name__.upper()
    assert list(found.fields.values()) == [member for _, members in samples for member in members]
    values = iter(found.fields)
    names = [[next(values) for _ in members][-1].lower() for _, members in samples]
    assert names == [field.name.replace("_", "") for field in fields]
    assert (len(found.inputs), len(found.outputs)) == (len(operator.inputs), len(operator.outputs))


def test_a_model_runs_through_the_com_tables(windows):
    ours = session(LAYERS, directml(), NO_FALLBACK)
    feeds = [{"x": random(rows, 6)} for rows in (3, 40, 1)] * 4
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda feed: ours.run(None, feed), feeds))
    assert_same(results, [oracle(LAYERS, feed) for feed in feeds])
    assert windows.operators[0].fields["FusedActivation"].name == "ACTIVATION_RELU"
    assert windows.loaded == ["dxcore.dll", "d3d12.dll", "DirectML.dll"]


def test_a_warm_run_replays_one_command_list(windows):
    feeds = {"x": random(3, 6)}
    ours = check(LAYERS, feeds, directml())
    windows.calls.clear()
    ours.run(None, feeds)
    waiting = ["ExecuteCommandLists", "Signal", "SetEventOnCompletion", "GetDeviceRemovedReason"]
    assert [call for call in windows.calls if call not in ("Map", "Unmap")] == waiting


def test_channels_last_pooling_is_described_by_strides(windows):
    session(quantized_pool(*POOLS["2d-counted"], 1, np.int8)[0], directml(), NO_FALLBACK)
    (fields,) = (operator.fields for operator in windows.operators)
    assert fields["InputTensor"] == published.TensorDesc(
        np.int8, (2, 8, 9, 11), (792, 1, 88, 8), 1584
    )
    assert fields["InputScaleTensor"].sizes == (1, 1, 1, 1)
    names = "DimensionCount Strides WindowSize StartPadding EndPadding Dilations IncludePadding"
    assert [fields[name] for name in names.split()] == [
        2,
        (2, 1),
        (3, 4),
        (1, 2),
        (2, 1),
        (1, 1),
        1,
    ]


def test_what_directml_refuses_runs_on_the_cpu_or_unfused(windows):
    windows.refused = ("ELEMENT_WISE_SIN", "ELEMENT_WISE_ADD1")
    nodes = [node("Sin", "x", "s"), node("Add", "s x", "a"), node("Relu", "a", "y")]
    feeds = {"x": random(5)}
    reason = check(model(nodes, feeds, "y"), feeds, directml()).explain()["s"].refusals[DML]
    assert "refuses ElementWiseSin(float32[5])" in reason and "0x80070057" in reason
    assert [op.name for op in windows.operators] == ["ELEMENT_WISE_ADD", "ACTIVATION_RELU"]


def test_options_reach_the_libraries(windows):
    windows.adapters = [("Basic Render", "software"), ("GPU", "integrated"), ("NPU", "npu")]
    options = directml(
        device_filter="npu", disable_metacommands="1", library_path="C:/a/DirectML.dll"
    )
    ours = check(*one_op("Relu", random(3)), options)
    live = {type(item): item for item in windows.live.values()}
    assert (live[d3d12.Device].adapter.name, live[d3d12.Device].level) == ("NPU", 0x1000)
    assert (live[d3d12.Queue].kind, live[Compiled].graph.flags) == (2, 2)
    assert windows.loaded[-1] == "C:/a/DirectML.dll"
    del ours


def test_long_work_does_not_trip_the_watchdog(windows):
    ours = session(LAYERS, directml())
    assert [queue.flags for queue in windows.alive(d3d12.Queue)] == [1]
    del ours


@pytest.mark.parametrize("knows_generic_ml", [True, False])
def test_every_usable_adapter_is_listed_once(windows, knows_generic_ml):
    kinds = "generic-npu", "broken", "terse", "integrated", "npu"
    windows.adapters, windows.knows_generic_ml = [(k, k) for k in kinds], knows_generic_ml
    assert [(a.name, a.kind, a.driver) for a in discovery.adapters()] == [
        ("terse", "discrete", ""),
        ("integrated", "integrated", "1.2.3.4"),
        ("npu", "npu", "1.2.3.4"),
        *[("generic-npu", "npu", "1.2.3.4")] * knows_generic_ml,
    ]


def test_an_npu_without_shaders_gets_the_generic_level(windows):
    windows.adapters = [("GPU", "discrete"), ("NPU", "generic-npu")]
    ours = check(LAYERS, {"x": random(3, 6)}, directml(device_filter="npu"), NO_FALLBACK)
    assert [device.level for device in windows.alive(d3d12.Device)] == [0x100]
    del ours


@pytest.mark.parametrize("method", ["Signal", "SetEventOnCompletion"])
def test_an_interrupted_run_leaves_nothing_in_flight(windows, monkeypatch, method):
    feeds = {"x": random(3, 6)}
    ours, checked = check(LAYERS, feeds, directml()), com.ComObject.checked

    def interrupted(self, called, *arguments):
        if called.name == method:
            monkeypatch.setattr(com.ComObject, "checked", checked)
            raise KeyboardInterrupt
        checked(self, called, *arguments)

    monkeypatch.setattr(com.ComObject, "checked", interrupted)
    with pytest.raises(KeyboardInterrupt):
        ours.run(None, feeds)
    assert not windows.is_busy
    assert_same(ours.run(None, feeds), oracle(LAYERS, feeds))


@pytest.mark.parametrize("method", ["CreateOperator", "CompileGraph"])
def test_a_device_removed_while_compiling_is_no_refusal(windows, method):
    windows.removed_by = method
    with pytest.raises(errors.EPFail, match="the device was removed"):
        session(one_op("Relu", random(3))[0], directml())


def test_a_removed_device_is_an_error(windows):
    source, feeds = one_op("Relu", random(3))
    ours = session(source, directml())
    windows.is_removed = True
    with pytest.raises(errors.EPFail, match="the device was removed"):
        ours.run(None, feeds)


@pytest.mark.skipif(sys.platform == "win32", reason="this machine runs Windows")
def test_directml_is_never_loaded_off_windows():
    with pytest.raises(errors.EPFail, match="only be run on Windows"):
        com.load_library("DirectML.dll")
