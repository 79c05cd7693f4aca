"""How far one session's values lie from another's."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ort_core.graph.nodes import Graph, Node, Value
from ort_core.session.inference_session import InferenceSession
from ort_core.session.options import overrides_of

Loader: TypeAlias = Callable[[Path | bytes], InferenceSession]


@dataclass(frozen=True)
class Difference:
    """`error` is a share of the reference's norm, and `largest` the greatest in one element."""

    value: str
    error: float
    largest: float
    remark: str = ""
    node: str = ""
    op_type: str = ""
    provider: str | None = None


def output_differences(
    session: InferenceSession, reference: InferenceSession, feeds: Mapping[str, Any]
) -> list[Difference]:
    names = [arg.name for arg in session.get_outputs()]
    return list(map(_difference, names, session.run(None, feeds), reference.run(None, feeds)))


def value_differences(
    session: InferenceSession, load: Loader, load_reference: Loader, feeds: Mapping[str, Any]
) -> list[Difference]:
    """One for each value of the main graph, in order, from a copy in which all are outputs."""
    import onnx

    from ort_core.loading.model import load_model

    overrides = overrides_of(session.get_session_options())
    graph = load_model(session.model_files.source(), overrides).graph
    placements = {node.name: node for node in session.explain()}
    writers = {
        value.name: node
        for node in graph.nodes
        for value in node.outputs
        if graph.is_output(value)
        or (placements[node.name].provider and _is_seen(graph, node, value))
    }
    if not writers:
        return []
    packed = session.model_files.packed()
    proto = onnx.ModelProto.FromString(packed.content)
    declared = {info.name: info for info in (*proto.graph.value_info, *proto.graph.output)}
    outputs = [declared.get(name) or onnx.ValueInfoProto(name=name) for name in writers]
    proto.graph.ClearField("output")
    proto.graph.output.extend(outputs)
    source = replace(packed, content=proto.SerializeToString()).unpack(owner=packed)
    opened = load(source)
    providers = {node.name: node.provider for node in opened.explain()}
    differences = output_differences(opened, load_reference(source), feeds)
    return [
        replace(difference, node=node.name, op_type=node.op_type, provider=providers[node.name])
        for difference, node in zip(differences, writers.values(), strict=True)
    ]


def _is_seen(graph: Graph, node: Node, value: Value) -> bool:
    """False inside a quantized unit: making that an output would turn the unit into float ops."""
    readers = graph.consumers(value)
    is_quantized = all(reader.op_type == "QuantizeLinear" for reader in readers)
    return bool(value.name) and node.op_type != "DequantizeLinear" and not is_quantized


def _difference(name: str, got: Any, want: Any) -> Difference:
    def mismatch(remark: str) -> Difference:
        return Difference(name, math.inf, math.inf, remark)

    if isinstance(want, dict) and isinstance(got, dict) and got.keys() == want.keys():
        got, want = np.array([got[key] for key in want]), np.array(list(want.values()))
    if isinstance(want, list) and isinstance(got, list) and len(got) == len(want):
        items = (_difference(name, *pair) for pair in zip(got, want, strict=True))
        return max(items, key=lambda item: item.error, default=Difference(name, 0, 0))
    if not (isinstance(got, np.ndarray) and isinstance(want, np.ndarray)):
        return Difference(name, 0, 0) if got is want else mismatch("another structure")
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return mismatch(f"{got.dtype} {list(got.shape)}, not {want.dtype} {list(want.shape)}")
    if want.dtype == object:
        return Difference(name, 0, 0) if np.array_equal(got, want) else mismatch("other strings")
    got, want = (a.astype(complex if a.dtype.kind == "c" else float).ravel() for a in (got, want))
    finite = np.isfinite(got) & np.isfinite(want)
    if not np.array_equal(got[~finite], want[~finite], equal_nan=True):
        return mismatch("NaN or infinity in other places")
    gap = np.abs(got[finite] - want[finite])
    if not (largest := float(gap.max(initial=0))):
        return Difference(name, 0, 0)
    norm = float(np.linalg.norm(want[finite]))
    return Difference(name, float(np.linalg.norm(gap)) / norm if norm else math.inf, largest)
