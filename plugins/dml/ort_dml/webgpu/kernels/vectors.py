"""Element-wise work on four neighbours at once, which are read and written as one vector."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ort_core.provider import Expr
from ort_core.provider.expr import INPUT, walk
from ort_dml.webgpu.shader import Shader
from ort_dml.webgpu.storage import View, wgsl_type


def store_four(
    s: Shader,
    expr: Expr,
    views: Sequence[View],
    out: View,
    at: Sequence[str],
    axis: int,
    given: Mapping[Expr, str],
) -> str:
    """Statements that store `expr` of `views`, from `at` on along `axis`, where it `has_vectors`.

    `given` has the parts that are vectors already.
    """
    assert out.buffer is not None
    vectors = dict(given)
    for part in walk([expr], given):
        if part.primitive == INPUT and _is_read_whole(view := views[part.payload], axis):
            vectors[part] = s.read_four(view, s.offset(view, at))
    known = {part: f"v{n}" for n, part in enumerate(vectors)}
    places = [f"c{n}" for n in range(len(at))]
    parameters = [f"{c}: u32" for c in places]
    parameters += (f"{name}: {wgsl_type(part.dtype)}" for part, name in known.items())
    code, element = s.evaluate(expr, known, views, places), wgsl_type(out.buffer.dtype)
    one = s.function(
        f"({', '.join(parameters)}) -> {element}", f"{code}\nreturn {element}({known[expr]});"
    )

    def call(lane: int) -> str:
        place = (f"{c} + {lane}u" if n == axis else c for n, c in enumerate(at))
        return f"{one}({', '.join([*place, *(f'four{n}[{lane}]' for n in range(len(vectors)))])})"

    loads = (f"let four{n} = {text};" for n, text in enumerate(vectors.values()))
    return "\n".join([*loads, s.store_four(out, at, f"vec4({', '.join(map(call, range(4)))})")])


def _is_read_whole(view: View, axis: int) -> bool:
    return view.has_vectors(axis) and view.dtype.kind != "b"
