"""The values inside a model, as a provider computes them."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx

from ort_core.errors import Unsupported
from ort_core.graph.nodes import Graph, Node, Value
from ort_core.graph.types import TensorType, is_float
from ort_core.loading.model import load_model
from ort_core.passes.builder import Policy
from ort_core.passes.qdq import Quantization, is_dequantize, is_quantize
from ort_core.passes.simplify import simplify
from ort_core.quantize.differences import are_alike
from ort_core.quantize.interpreter import Interpreter
from ort_core.quantize.masks import HUGE, masked_values
from ort_core.session.inference_session import InferenceSession
from ort_core.session.options import overrides_of

Loader: TypeAlias = Callable[[Path | bytes], InferenceSession]
Values: TypeAlias = dict[str, Any]
_LARGEST_HALF = 65504.0


@dataclass(frozen=True)
class Trace:
    """The values of one run, and the provider of each node in it. Both are by name."""

    values: Values
    providers: Mapping[str, str | None]


def fitted(feeds: Mapping[str, Any], session: InferenceSession) -> Values:
    """`feeds`, with floats in the widths that this model takes."""
    given = dict(feeds)
    for arg in session.get_inputs():
        kind, array = arg.value_type, given.get(arg.name)
        dtype = kind.dtype if isinstance(kind, TensorType) else None
        if dtype and isinstance(array, np.ndarray) and is_float(dtype) and is_float(array.dtype):
            given[arg.name] = array.astype(dtype, copy=False)
    return given


def outputs_of(session: InferenceSession, feeds: Mapping[str, Any]) -> Values:
    names = [arg.name for arg in session.get_outputs()]
    return dict(zip(names, session.run(None, fitted(feeds, session)), strict=True))


class Probe:
    """A session's model as a typed graph, whose `points` can be made outputs.

    A point is a value of the main graph that lies outside every quantized unit.
    """

    def __init__(self, session: InferenceSession, feeds: Mapping[str, Any], policy: Policy) -> None:
        self._session, self.feeds = session, fitted(feeds, session)
        overrides = overrides_of(session.get_session_options())
        model = load_model(session.model_files.source(), overrides)
        defaults = model.description.defaults
        inputs = [self._input(value, defaults.get(value.name)) for value in model.graph.inputs]
        graph = simplify(model.graph, inputs, policy)
        self.graph = replace(graph, inputs=tuple(v for v in inputs if v.constant is None))
        self.output_names = [value.name for value in model.graph.outputs]
        self._writers = {v.name: node for node in model.graph.nodes for v in node.outputs if v.name}
        self.points = {
            value.name: value
            for node in graph.nodes
            for value in node.outputs
            if value.name in self._writers and (graph.is_output(value) or _is_seen(graph, value))
        }

    def _input(self, value: Value, default: Any) -> Value:
        given = self.feeds.get(value.name)
        if given is None and default is not None:
            return Value.of(default, name=value.name)
        if isinstance(given, np.ndarray) and not value.has_shape:
            return Value(value.name, TensorType(given.dtype, given.shape))
        return value

    @cached_property
    def is_equalized(self) -> bool:
        """Whether `ort quantize` wrote it, which gives the channels of some values a factor."""
        source = self._session.model_files.source()
        proto = onnx.ModelProto.FromString(
            source if isinstance(source, bytes) else source.read_bytes()
        )
        return bool(proto.producer_version.startswith("quantized by ort-core"))

    def trace(self, load: Loader) -> Trace:
        """Run a copy of the model in which each point is an output."""
        packed = self._session.model_files.packed()
        proto = onnx.ModelProto.FromString(packed.content)
        declared = {info.name: info for info in proto.graph.value_info}
        proto.graph.output.extend(
            declared.get(name) or onnx.ValueInfoProto(name=name)
            for name in self.points
            if name not in self.output_names
        )
        session = load(replace(packed, content=proto.SerializeToString()).unpack(owner=packed))
        providers = {node.name: node.provider for node in session.explain()}
        return Trace(outputs_of(session, self.feeds), providers)

    def drop_huge_points(self, interpreter: Interpreter) -> bool:
        """Leave out those that are beyond 16-bit floats in this run, and their own terms.

        Returns whether there were any.
        """
        graph, dropped = self.graph, set[Value]()
        inputs = {value: self.feeds.get(value.name) for value in graph.inputs}
        for value, array in interpreter.trace(graph.nodes, inputs):
            is_inner = value.has_dtype and is_float(value.dtype) and not graph.is_output(value)
            if (
                is_inner
                and array.max(initial=0) > _LARGEST_HALF
                and (node := graph.producer(value))
            ):
                dropped.update([value], filter(graph.only_consumer, node.reads))
        self.points = {name: value for name, value in self.points.items() if value not in dropped}
        return bool(dropped)

    def behind(self, name: str, ends: Container[str]) -> list[Node]:
        """The nodes between a point and the `ends` before it. Its writer is first."""
        nodes = [node for node in [self.graph.producer(self.points.get(name))] if node]
        seen = set(nodes)
        for node in nodes:
            for source in (self.graph.producer(v) for v in node.reads if v.name not in ends):
                if source and source not in seen:
                    seen.add(source)
                    nodes.append(source)
        return nodes

    def in_file(self, node: Node) -> Node:
        """The model's own node, where simplifying has put another in its place."""
        return self._writers.get(node.output.name, node)

    def encoding(self, name: str) -> Quantization | None:
        """How the point's integers stand for real numbers, if they do."""
        if (value := self.points.get(name)) is None:
            return None
        writer = self.graph.producer(value)
        readers = [n for n in self.graph.consumers(value) if n.inputs[0] is value]
        with suppress(Unsupported):
            if writer and is_quantize(writer):
                return Quantization.of(writer)
            for reader in readers:
                if is_dequantize(reader) or reader.op_type.startswith(("QLinear", "QGemm")):
                    return Quantization.of(replace(reader, inputs=reader.inputs[:3]))
        return None

    def real(self, name: str, array: Any) -> Any:
        """A point's value in real units."""
        encoding = self.encoding(name)
        is_coded = encoding and isinstance(array, np.ndarray) and array.dtype == encoding.dtype
        return np.asarray(encoding.dequantize(array)) if encoding and is_coded else array

    def as_type_of(self, value: Value, name: str, array: Any) -> Any:
        """A point's value in real units, unless it is to stand for `value` and that is integers."""
        return self.real(name, array) if value.has_dtype and is_float(value.dtype) else array


def mask_names(graph: Graph) -> set[str]:
    """The values that may hold an attention mask."""
    return {value.name for value in masked_values(graph, dict.fromkeys(graph.inputs, HUGE))}


def unmasked(got: Any, want: Any) -> tuple[Any, Any]:
    """Both with zeros where `want` masks, since any very low number masks as well as another."""
    if not are_alike(got, want):
        return got, want
    masks = (want <= -HUGE) & ~np.isnan(got)
    return np.where(masks, 0, got), np.where(masks, 0, want)


def _is_seen(graph: Graph, value: Value) -> bool:
    """False inside a quantized unit: making that an output would turn the unit into float ops."""

    def is_quantized(value: Value) -> bool:
        return not graph.is_output(value) and all(
            is_quantize(reader) or (reader.is_op("Relu", "Clip") and is_quantized(reader.output))
            for reader in graph.consumers(value)
        )

    writer = graph.producer(value)
    return not (writer and is_dequantize(writer)) and not is_quantized(value)
