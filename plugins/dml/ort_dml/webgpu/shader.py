"""Writing one compute shader.

Its text depends only on an operator's structure. Sizes, strides and attributes are uniforms, so
that another shape runs the same pipeline. Offsets are u32, and wrap around for negative steps.
"""

from __future__ import annotations

import math
import struct
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ort_core.provider import DType, Unsupported
from ort_dml.tensors import FLOAT16, INT8, INT64, UINT8, Buffer, Tensor
from ort_dml.webgpu.storage import stored_dtype, wgsl_type
from ort_dml.webgpu.tuning import Tuning

WORKGROUP_SIZE = 64
_MAX_WORKGROUPS = 65535  # along one dimension


@dataclass(frozen=True)
class Dispatch:
    """`block` has binding 0, and `buffers` those after it. Each of `groups` takes `steps`."""

    code: str
    uniforms: bytes
    buffers: tuple[Buffer, ...]
    written: tuple[bool, ...]
    groups: range
    steps: int

    @property
    def workgroups(self) -> tuple[int, int]:
        rows = -(-len(self.groups) // _MAX_WORKGROUPS)
        return -(-len(self.groups) // rows), rows

    @property
    def block(self) -> bytes:
        first, end = self.groups.start, self.groups.stop
        return struct.pack("<3I", first, end, self.workgroups[0]) + self.uniforms

    def split(self, steps: int) -> Iterator[Dispatch]:
        """Parts that take at most `steps`, or else have one workgroup."""
        size = max(steps // self.steps, 1)
        for start in range(0, len(self.groups), size):
            yield replace(self, groups=self.groups[start : start + size])


@dataclass(frozen=True)
class Lanes:
    """An invocation handles four neighbours along `axis`, or one element if that is None."""

    axis: int | None = None

    @staticmethod
    def of(output: Tensor, allowed: Sequence[int], *others: Tensor) -> Lanes:
        """Along the output's innermost axis, if that is among those `allowed`."""
        if any(tensor.dtype == INT64 for tensor in (output, *others)):
            return Lanes()
        return Lanes(next((axis for axis in allowed if output.strides[axis] == 1), None))

    @property
    def width(self) -> int:
        return 1 if self.axis is None else 4


ONE_LANE = Lanes()


class Shader:
    def __init__(self, tuning: Tuning) -> None:
        self.tuning = tuning
        self._uniforms: list[int] = []
        self._bindings: list[tuple[Buffer, bool]] = []
        self._declarations: list[str] = []

    def uint(self, value: int) -> str:
        self._uniforms.append(value & 0xFFFFFFFF)
        return f"p.v{len(self._uniforms) - 1}"

    def real(self, value: float) -> str:
        return f"bitcast<f32>({self.uint(int.from_bytes(struct.pack('<f', value), 'little'))})"

    def declare(self, text: str) -> None:
        self._declarations.append(text)

    def function(self, stem: str, signature: str, body: str) -> str:
        """Declare a function, and return its name."""
        name = f"{stem}{len(self._declarations)}"
        self.declare(f"fn {name}{signature} {{ {body} }}")
        return name

    def bind(self, buffer: Buffer, element: str, written: bool = False) -> str:
        self._bindings.append((buffer, written))
        number, access = len(self._bindings), "read_write" if written else "read"
        self.declare(
            f"@group(0) @binding({number}) var<storage, {access}> b{number}: array<{element}>;"
        )
        return f"b{number}"

    def offset(self, tensor: Tensor, coordinates: Sequence[str | None]) -> str:
        """A coordinate of None is 0."""
        terms = (
            f"{c} * {self.uint(stride)}"
            for c, stride in zip(coordinates, tensor.strides, strict=True)
            if c is not None
        )
        return f"({' + '.join([self.uint(tensor.offset), *terms])})"

    def reader(self, tensor: Tensor, lanes: Lanes = ONE_LANE) -> str:
        """A function from an offset to the lanes there. Those past the axis's end are garbage.

        Any offset will do. It is clamped, since a read out of bounds may end the invocation.
        """
        clamp = f"let i = min(offset, {self.uint(tensor.buffer.count - 1)});"
        dtype, result = stored_dtype(tensor.buffer), wgsl_type(tensor.dtype, lanes.width)
        if lanes.axis is not None and _is_aligned(tensor, lanes.axis):
            element, unpack = _VECTORS.get(dtype, (result, ""))
            body = f"{clamp} return {unpack}({self.bind(tensor.buffer, element)}[i >> 2u]);"
            return self.function("read", f"(offset: u32) -> {result}", body)
        scalar = wgsl_type(tensor.dtype)
        name = self.bind(tensor.buffer, "u32" if dtype in _SCALARS else scalar)
        body = f"{clamp} return {_SCALARS.get(dtype, '{0}[i]').format(name)};"
        read = self.function("read", f"(offset: u32) -> {scalar}", body)
        if lanes.axis is None:
            return read
        if step := tensor.strides[lanes.axis]:
            parts = f"{read}(i), {read}(i + s), {read}(i + 2u * s), {read}(i + 3u * s)"
            body = f"let s = {self.uint(step)}; return {result}({parts});"
        else:
            body = f"return {result}({read}(i));"
        return self.function("read", f"(i: u32) -> {result}", body)

    def load(self, tensor: Tensor, at: Sequence[str | None], lanes: Lanes = ONE_LANE) -> str:
        """The expression for the lanes at the given coordinates."""
        if tensor.buffer.count == 1 and tensor.buffer.content and tensor.dtype != INT64:
            value = tensor.buffer.content.load().item()
            scalar = (
                self.real(value) if tensor.dtype.kind == "f" else f"i32({self.uint(int(value))})"
            )
            return f"{wgsl_type(tensor.dtype, lanes.width)}({scalar})"
        return f"{self.reader(tensor, lanes)}({self.offset(tensor, at)})"

    def store(
        self, tensor: Tensor, at: Sequence[str | None], value: str, lanes: Lanes = ONE_LANE
    ) -> str:
        """The statement that writes `value`, without the lanes past the axis's end."""
        kind, offset = wgsl_type(tensor.dtype, lanes.width), self.offset(tensor, at)
        if lanes.axis is None:
            return f"{self.bind(tensor.buffer, kind, True)}[{offset}] = {value};"
        size = tensor.sizes[lanes.axis]
        if _is_aligned(tensor, lanes.axis) and (size % 4 == 0 or size == tensor.buffer.count):
            return f"{self.bind(tensor.buffer, kind, True)}[{offset} >> 2u] = {value};"
        name = self.bind(tensor.buffer, wgsl_type(tensor.dtype), True)
        step = self.uint(tensor.strides[lanes.axis])
        body = "".join(
            f"if (count > {n}u) {{ {name}[i + {n}u * {step}] = v[{n}]; }} " for n in range(4)
        )
        write = self.function("write", f"(i: u32, v: {kind}, count: u32)", body)
        return f"{write}({offset}, {value}, {self.uint(size)} - {at[lanes.axis]});"

    def unravel(self, index: str, sizes: Sequence[int], stem: str) -> tuple[str, list[str]]:
        """Statements that turn a row-major index into coordinates, and the coordinates' names."""
        names = [f"{stem}{axis}" for axis in range(len(sizes))]
        lines = []
        for name, size in zip(names[:0:-1], map(self.uint, sizes[:0:-1]), strict=True):
            lines.append(
                f"let {name}_up = {index} / {size}; let {name} = {index} - {name}_up * {size};"
            )
            index = f"{name}_up"
        return "\n".join([*lines, *(f"let {name} = {index};" for name in names[:1])]), names

    def grid(self, sizes: Sequence[int], lanes: Lanes = ONE_LANE) -> Grid:
        """One invocation for each element, or group of lanes, of a tensor of `sizes`."""
        order = sorted(range(len(sizes)), key=lambda axis: axis == lanes.axis)
        counts = [-(-sizes[a] // 4) if a == lanes.axis else sizes[a] for a in order]
        code, names = self.unravel("index", counts, "c")
        at = [names[order.index(axis)] for axis in range(len(sizes))]
        if lanes.axis is not None:
            at[lanes.axis] = f"({at[lanes.axis]} * 4u)"
        return Grid(code, at, math.prod(counts))

    def each(self, count: int, body: str, iterations: int = 0) -> Dispatch:
        """Run `body` for each `index` below `count`. Its loops run `iterations` times in all."""
        start = f"let index = group * {WORKGROUP_SIZE}u + lane;"
        body = f"{start} if (index >= {self.uint(count)}) {{ return; }}\n{body}"
        return self.each_group(-(-count // WORKGROUP_SIZE), WORKGROUP_SIZE, body, iterations)

    def each_group(self, count: int, size: int, body: str, iterations: int = 0) -> Dispatch:
        """Run `body` for each `group` below `count`, and each `lane` below `size`."""
        if (limit := self.tuning.loop_limit) and iterations > limit:
            raise Unsupported(f"it loops {iterations} times, and this adapter stops at {limit}")
        main = f"""@compute @workgroup_size({size})
fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32) {{
let group = p.first + id.y * p.columns + id.x;
if (group >= p.end) {{ return; }}
{body}
}}"""
        names = "first", "end", "columns", *(f"v{index}" for index in range(len(self._uniforms)))
        members = ", ".join(f"{name}: u32" for name in names)
        header = f"struct Uniforms {{ {members} }}\n@group(0) @binding(0) var<uniform> p: Uniforms;"
        return Dispatch(
            sys.intern("\n".join([header, *self._declarations, main])),  # held and stored once
            struct.pack(f"<{len(self._uniforms)}I", *self._uniforms),
            tuple(buffer for buffer, _ in self._bindings),
            tuple(written for _, written in self._bindings),
            range(count),
            size * (iterations + 1),
        )


@dataclass(frozen=True)
class Grid:
    """`code` sets the coordinates `at` from an `index` below `count`."""

    code: str
    at: list[str]
    count: int


_VECTORS: dict[DType, tuple[str, str]] = {
    FLOAT16: ("vec2u", "halves"),
    INT8: ("u32", "bytes_signed"),
    UINT8: ("u32", "bytes_unsigned"),
}
_SCALARS: dict[DType, str] = {
    FLOAT16: "unpack2x16float({0}[i >> 1u] >> ((i & 1u) * 16u)).x",
    INT8: "i32({0}[i >> 2u] << (24u - (i & 3u) * 8u)) >> 24u",
    UINT8: "i32(({0}[i >> 2u] >> ((i & 3u) * 8u)) & 255u)",
}


def _is_aligned(tensor: Tensor, axis: int) -> bool:
    others = (stride for index, stride in enumerate(tensor.strides) if index != axis)
    return tensor.strides[axis] == 1 and math.gcd(4, tensor.offset, *others) == 4
