"""Putting kernels in order, and joining those that are small and independent into one dispatch."""

from __future__ import annotations

import re
import sys
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate

from ort_core.provider import Unsupported
from ort_core.provider.shapes import Dim, max_dim
from ort_dml.webgpu.plan import GRID_WIDTH
from ort_dml.webgpu.shader import STATUS, Binding, Kernel
from ort_dml.webgpu.storage import Buffer

_MOST_JOINED = 6
_SUBGROUP_ARGUMENTS = (
    ", @builtin(subgroup_invocation_id) x: u32, @builtin(subgroup_id) y: u32,"
    " @builtin(num_subgroups) z: u32"
)


@dataclass(frozen=True)
class Dispatch:
    """The uniforms have binding 0, and start with the first and the end of the workgroups."""

    code: str
    uniforms: tuple[Dim, ...]
    bindings: tuple[Binding, ...]
    size: int
    groups: Dim
    iterations: Dim
    nodes: tuple[int, ...]


def dispatches_of(kernels: Sequence[Kernel], binding_count: int) -> list[Dispatch]:
    """Each kernel runs as early as it can, unless it needs nothing that another has computed."""
    levels: dict[int, list[list[Kernel]]] = defaultdict(list)
    written: dict[Buffer, int] = {}
    level = 0
    for kernel in kernels:
        if len(kernel.bindings) > binding_count:
            count = len(kernel.bindings)
            raise Unsupported(
                f"a kernel needs {count} buffers, and the adapter binds {binding_count}"
            )
        reads = [b.buffer for b in kernel.bindings if not b.is_written] + [*kernel.follows]
        level = max((written[b] + 1 for b in reads if b in written), default=level)
        for binding in kernel.bindings:
            if binding.is_written and binding.buffer is not STATUS:
                written[binding.buffer] = max(level, written.get(binding.buffer, 0))
        latest = levels[level][-_MOST_JOINED:]
        if group := next((g for g in latest if _can_join(g, kernel, binding_count)), None):
            group.append(kernel)
        else:
            levels[level].append([kernel])
    return [_joined(group) for level in sorted(levels) for group in levels[level]]


def _can_join(group: Sequence[Kernel], kernel: Kernel, binding_count: int) -> bool:
    bindings = {binding for member in (*group, kernel) for binding in member.bindings}
    written = [binding.buffer for binding in bindings if binding.is_written]
    return (
        len(group) < _MOST_JOINED
        and kernel.is_light
        and group[0].is_light
        and (kernel.size, kernel.condition) == (group[0].size, group[0].condition)
        and len(bindings) <= binding_count
        and len(written) == len(set(written))
    )


def _joined(kernels: Sequence[Kernel]) -> Dispatch:
    bindings = list(dict.fromkeys(binding for kernel in kernels for binding in kernel.bindings))
    starts = list(accumulate((kernel.groups for kernel in kernels), initial=0))
    groups = starts[-1] * kernels[0].condition
    uniforms, parts, calls = [0, groups, *starts[1:-1]], [], []
    for number, kernel in enumerate(kernels):
        parts.append(_renamed(kernel, f"k{number}_", len(uniforms), bindings))
        uniforms += kernel.uniforms
        call = f"k{number}_main(group{f' - p.v{number + 1}' if number else ''}, lane);"
        calls.append(
            f"if (group < p.v{number + 2 if number + 1 < len(kernels) else 1}) {{ {call} }}"
        )
    has_subgroups = any("subgroup" in part for part in parts)
    lines = [
        f"struct Uniforms {{ {', '.join(f'v{n}: u32' for n in range(len(uniforms)))} }}",
        "@group(0) @binding(0) var<uniform> p: Uniforms;",
        *(
            f"@group(0) @binding({n}) var<storage, read{'_write' * b.is_written}> b{n}: "
            f"array<{b.element}>;"
            for n, b in enumerate(bindings, 1)
        ),
        "var<private> subgroup: vec3u;" * has_subgroups,
        *dict.fromkeys(array for kernel in kernels for array in kernel.scratch),
        *parts,
        f"@compute @workgroup_size({kernels[0].size})",
        "fn main(@builtin(workgroup_id) id: vec3u, @builtin(local_invocation_index) lane: u32"
        f"{_SUBGROUP_ARGUMENTS * has_subgroups}) {{",
        "subgroup = vec3u(x, y, z);" * has_subgroups,
        f"let group = p.v0 + id.y * {GRID_WIDTH}u + id.x;",
        "if (group >= p.v1) { return; }",
        " else ".join(calls),
        "}",
    ]
    return Dispatch(
        sys.intern("\n".join(filter(None, lines))),  # held and stored once
        tuple(uniforms),
        tuple(bindings),
        kernels[0].size,
        groups,
        reduce(max_dim, dict.fromkeys(kernel.iterations for kernel in kernels)),
        tuple(kernel.node for kernel in kernels),
    )


def _renamed(kernel: Kernel, prefix: str, first_uniform: int, bindings: list[Binding]) -> str:
    numbers = [bindings.index(binding) + 1 for binding in kernel.bindings]
    code = re.sub(r"\$u(\d+)", lambda found: f"p.v{first_uniform + int(found[1])}", kernel.code)
    return re.sub(r"\$b(\d+)", lambda found: f"b{numbers[int(found[1])]}", code).replace(
        "$", prefix
    )
