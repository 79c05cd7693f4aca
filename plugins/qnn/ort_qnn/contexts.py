"""Context binaries for model files, in onnxruntime's form."""

from __future__ import annotations

import math
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ort_core.provider import Array, Context, Node, Program, Unsupported, Value
from ort_qnn.binding import abi
from ort_qnn.binding.binaries import BinaryContents, read_contents
from ort_qnn.binding.graphs import Port, QnnContext
from ort_qnn.binding.library import QnnError, sdk_version
from ort_qnn.guards import Guards
from ort_qnn.manifest import MANIFEST, Manifest
from ort_qnn.options import QnnOptions
from ort_qnn.program import Feed, QnnProgram
from ort_qnn.provider import QnnProvider

_shared: weakref.WeakValueDictionary[object, QnnContext] = weakref.WeakValueDictionary()


def save_context(provider: QnnProvider, programs: Mapping[str, Program]) -> Context:
    """For each chip, one binary of all the graphs."""
    fixed = {name: p for name, p in programs.items() if isinstance(p, QnnProgram)}
    if len(fixed) < len(programs):
        raise Unsupported(
            "a QNN context needs fixed shapes: give the free dimensions sizes with "
            "add_free_dimension_override_by_name"
        )
    compiled_for = {(p.provider.backend, p.provider.target) for p in fixed.values()}
    if len(compiled_for) > 1:
        raise Unsupported("sessions that share a context need the same back end and chip")
    binaries = [_binary(provider, chip, fixed) for chip in provider.chips]
    manifest = Manifest.of(provider.chips, binaries, {name: p.guards for name, p in fixed.items()})
    library = provider.backend.library
    attributes: dict[str, int | str] = {"ep_sdk_version": library.build, MANIFEST: manifest.text()}
    if provider.options.enable_htp_spill_fill_buffer:
        contents = (
            read_contents(library.path.parent, np.frombuffer(b, np.uint8)) for b in binaries
        )
        attributes["max_size"] = max(each.spill_fill_size for each in contents)
    return Context(b"".join(binaries), attributes)


def _binary(provider: QnnProvider, chip: QnnOptions, programs: Mapping[str, QnnProgram]) -> bytes:
    contexts = {program.graph.context for program in programs.values()}
    if len(contexts) == 1 and chip is provider.options:
        return contexts.pop().binary()
    share_weights = chip.enable_htp_weight_sharing and len(programs) > 1
    together = QnnContext(provider.backend, chip, share_weights=share_weights)
    for name, program in programs.items():
        if program.graph.network is None:
            raise Unsupported("graphs that were loaded from a context cannot be compiled again")
        together.compile(name, program.graph.network)
    return together.binary()


def load_context(
    provider: QnnProvider, context: Context, nodes: Mapping[str, Node]
) -> dict[str, Program]:
    """Programs for those of `nodes` that the context holds. The core reports a ValueError."""
    if context.attributes.get("is_multi_soc_ep_context"):
        raise ValueError("onnxruntime's contexts for several chips are not read: compile for one")
    data = np.frombuffer(context.data, np.uint8)
    if MANIFEST not in context.attributes:
        return _programs(provider, context, data, nodes, {})
    manifest = Manifest.parse(context.attributes[MANIFEST])
    *first, last = manifest.binaries(data, provider.options)
    for binary in first:
        with suppress(ValueError):  # the device takes only what was compiled for it
            return _programs(provider, context, binary, nodes, manifest.guards)
    return _programs(provider, context, last, nodes, manifest.guards)


def _programs(
    provider: QnnProvider,
    context: Context,
    binary: Array,
    nodes: Mapping[str, Node],
    guards: Mapping[str, Guards],
) -> dict[str, Program]:
    contents = _checked_contents(provider, binary)
    names = {name: name for name in nodes if name in contents.graphs}
    if len(nodes) == len(contents.graphs) == 1:  # tools that wrap a binary name the node freely
        names = dict(zip(nodes, contents.graphs, strict=True))
    key = None
    if context.path and provider.is_on("ep.share_ep_contexts"):
        key = provider.backend, provider.target, context.path.resolve(), *contents.graphs
    spilled = max((node.attributes.get("max_size", 0) for node in nodes.values()), default=0)
    loaded = _shared.get(key) or _loaded(provider, binary, contents, spilled)
    if key:
        _shared[key] = loaded
    programs: dict[str, Program] = {}
    for name, graph_name in names.items():
        node, ports = nodes[name], contents.graphs[graph_name]
        positions = _positions(ports.inputs, node.reads)
        inputs = [_port_for(node.reads[at], ports.inputs[key]) for key, at in positions.items()]
        checks, results = guards.get(graph_name, Guards()), dict(ports.outputs)
        last = max(results, key=lambda key: results[key].descriptor.id)
        peaks = [results.pop(last)] if checks.has_peaks else []
        made = {at: key for key, at in _positions(results, node.outputs).items()}
        if len(made) != len(node.outputs):
            raise ValueError(f"{node} has more outputs than its QNN graph, {list(ports.outputs)}")
        outputs = [_port_for(v, ports.outputs[made[at]]) for at, v in enumerate(node.outputs)]
        graph = loaded.retrieve(graph_name, inputs, outputs + peaks)
        programs[name] = QnnProgram(provider, graph, checks, [*map(Feed, positions.values())])
    return programs


def _checked_contents(provider: QnnProvider, binary: Array) -> BinaryContents:
    library = provider.backend.library
    try:
        contents = read_contents(library.path.parent, binary)
    except QnnError as error:
        raise ValueError(f"it is damaged, or is not a QNN binary: {error}") from None
    if contents.backend_kind != library.kind:
        raise ValueError(
            f"it is for QNN's {contents.backend_kind} back end, and not for {library.kind}"
        )
    return contents


def _loaded(
    provider: QnnProvider, binary: Array, contents: BinaryContents, spilled: int
) -> QnnContext:
    if spilled > 0:
        with suppress(QnnError):  # the emulator has no shared buffers
            shared = provider.spill_fill(spilled)
            return QnnContext(provider.backend, provider.options, binary, spill_fill=shared)
    try:
        return QnnContext(provider.backend, provider.options, binary)
    except QnnError as error:
        ours = provider.backend.library.build
        cause = "is damaged, or was made for another chip"
        if error.code == abi.NOT_SUPPORTED:
            cause = "needs a feature that the library lacks on this machine"
        if sdk_version(contents.build) > sdk_version(ours):
            cause = f"was made by SDK {contents.build}, which is newer than this one, {ours}"
        raise ValueError(f"it {cause}: {error}") from None


def _positions(ports: Mapping[str, Port], values: Sequence[Value]) -> dict[str, int]:
    """Where each port's value stands: by name, or else by the order in which ports were made."""
    by_name = {value.name: index for index, value in enumerate(values)}
    if all(name in by_name for name in ports):
        return {name: by_name[name] for name in ports}
    strangers = sorted(set(ports) - set(by_name), key=lambda name: ports[name].descriptor.id)
    spare = [index for name, index in by_name.items() if name not in ports]
    if len(strangers) != len(spare):
        raise ValueError(f"the QNN graph has {list(ports)}, and its node has {list(by_name)}")
    return {n: by_name[n] for n in ports if n in by_name} | dict(zip(strangers, spare, strict=True))


def _port_for(value: Value, port: Port) -> Port:
    """The port with the model's shape: a scalar, for one, has the shape [1] in the binary."""
    is_fixed = value.has_shape and all(isinstance(size, int) for size in value.shape)
    shape = value.fixed_shape if is_fixed else port.shape
    if math.prod(shape) != math.prod(port.shape) or (value.has_dtype and value.dtype != port.dtype):
        raise ValueError(
            f"{value.name!r} is {port.dtype} {list(port.shape)} in the context, and the model "
            f"declares {value.dtype} {list(shape)}"
        )
    return replace(port, shape=shape)
