"""Kernels that work along rows: reductions, softmax, normalisation and scans."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from ort_dml import operators as dml
from ort_dml.tensors import INT64, Tensor
from ort_dml.webgpu.kernels.formulas import activated
from ort_dml.webgpu.kernels.sums import BLOCK, Sum
from ort_dml.webgpu.kernels.table import dispatches, simplified
from ort_dml.webgpu.shader import Dispatch, Shader
from ort_dml.webgpu.storage import wgsl_type
from ort_dml.webgpu.tuning import Tuning

_TEAM, _LARGE_TEAM, _LONG_ROW = 64, 256, 4096


class Rows:
    """A shader that makes passes over rows. A row is all of `axes` at one place on the others.

    `tensors` broadcast to the first. A short row has one invocation, and a long one a workgroup.
    Unless `merged`, the coordinates in `outer` are those of the tensors' own axes.
    """

    def __init__(
        self, tuning: Tuning, tensors: list[Tensor], axes: Iterable[int], merged: bool = True
    ) -> None:
        x, axes = tensors[0], set(axes)
        spread = [tensor.broadcast(x.sizes) for tensor in tensors]
        inner = simplified(spread, (axis for axis in x.order if axis in axes))
        if merged:
            outer = simplified(spread, (axis for axis in x.order if axis not in axes))
        else:
            outer = [t.permuted(a for a in range(x.rank) if a not in axes) for t in spread]
        self._views = {
            tensor: Tensor(tensor.buffer, o.sizes + i.sizes, o.strides + i.strides)
            for tensor, o, i in zip(tensors, outer, inner, strict=True)
        }
        self._count, self._length = outer[0].count, inner[0].count
        self._team = _TEAM if self._length < _LONG_ROW else _LARGE_TEAM
        self._team = 1 if self._length <= tuning.serial_row else self._team
        self.shader = Shader(tuning)
        self.length = self.shader.uint(self._length)
        row = "index" if self._team == 1 else "group"
        start, self.outer = self.shader.unravel(row, outer[0].sizes, "r")
        self._locate, self._inner = self.shader.unravel("j", inner[0].sizes, "e")
        self._lines, self._passes = [start], 0

    def element(self, tensor: Tensor) -> str:
        """Its element `j` of the row, within a pass."""
        return self.shader.load(self._views[tensor], [*self.outer, *self._inner])

    def store(self, tensor: Tensor, value: str, reduced: bool = False) -> str:
        inner = [None] * len(self._inner) if reduced else self._inner
        return self.shader.store(self._views[tensor], [*self.outer, *inner], value)

    def let(self, statement: str) -> None:
        self._lines.append(statement)

    def once(self, statement: str) -> None:
        self.let(statement if self._team == 1 else f"if (lane == 0u) {{ {statement} }}")

    def each(self, statement: str) -> None:
        first = "0u" if self._team == 1 else "lane"
        loop = f"for (var j = {first}; j < {self.length}; j += {self._team}u)"
        self.let(f"{loop} {{ {self._locate}\n{statement} }}")
        self._passes += 1

    def fold(self, name: str, kind: str, initial: str, term: str, combine: str) -> None:
        """Set the variable `name` to all the row's terms, combined in pairs `a` and `b`."""
        join = self._joiner(kind, combine)
        self.let(f"var {name} = {kind}({initial});")
        self.each(f"{name} = {join}({name}, {term});")
        self._join_team(name, kind, join)

    def fold_sum(self, name: str, kind: str, term: str) -> None:
        total = Sum(name, kind, self._length > BLOCK * self._team)
        self.let(total.start)
        self.each(total.add(term))
        self.let(total.end)
        self._join_team(name, kind, self._joiner(kind, "a + b"))

    def fold_mean(self, name: str, element: str) -> None:
        """That of a constant row is exact, so that the row normalises to zero."""
        first = self._first(name, "f32", element)
        body = "return vec2f(v, f32(v != first || is_nan(v)));"
        term = self.shader.function("term", "(v: f32, first: f32) -> vec2f", body)
        self.fold_sum("sums", "vec2f", f"{term}({element}, {first})")
        self.let(
            f"let {name} = select(quotient(sums.x, f32({self.length})), {first}, sums.y == 0.0);"
        )

    def _joiner(self, kind: str, combine: str) -> str:
        return self.shader.function(
            "join", f"(a: {kind}, b: {kind}) -> {kind}", f"return {combine};"
        )

    def _join_team(self, name: str, kind: str, join: str) -> None:
        if self._team > 1:
            parts = f"{name}_parts"
            self.shader.declare(f"var<workgroup> {parts}: array<{kind}, {self._team}>;")
            self.let(f"""{parts}[lane] = {name};
workgroupBarrier();
for (var half = {self._team // 2}u; half > 0u; half >>= 1u) {{
  if (lane < half) {{ {parts}[lane] = {join}({parts}[lane], {parts}[lane + half]); }}
  workgroupBarrier();
}}
{name} = {parts}[0];""")

    def fold_extreme(self, name: str, x: Tensor, term: str, largest: bool = True) -> None:
        """It starts from the first term, since a compiler may assume that nothing is infinite."""
        picks = ("smaller", "larger") if x.dtype.kind == "f" else ("min", "max")
        kind = wgsl_type(x.dtype)
        self.fold(name, kind, self._first(name, kind, term), term, f"{picks[largest]}(a, b)")

    def _first(self, stem: str, kind: str, term: str) -> str:
        """The name of a variable with the row's first term."""
        self.let(f"var {stem}_first: {kind};")
        self.let(f"{{ let j = 0u; {self._locate} {stem}_first = {term}; }}")
        return f"{stem}_first"

    def dispatch(self) -> Dispatch:
        body = "\n".join(self._lines)
        iterations = self._passes * (math.ceil(self._length / self._team) + 10)
        if self._team == 1:
            return self.shader.each(self._count, body, iterations)
        return self.shader.each_group(self._count, self._team, body, iterations)


# The term for an element `v`, and the result for the terms' `total`.
_SUMS = {
    dml.ReduceFunction.SUM: ("v", "total"),
    dml.ReduceFunction.L1: ("abs(v)", "total"),
    dml.ReduceFunction.L2: ("v * v", "square_root(total)"),
    dml.ReduceFunction.SUM_SQUARE: ("v * v", "total"),
    dml.ReduceFunction.LOG_SUM: ("v", "logarithm(total)"),
}


@dispatches.register
def reduce_(operator: dml.Reduce, tuning: Tuning) -> Iterator[Dispatch]:
    x, output, function = operator.input_tensor, operator.output_tensor, operator.function
    rows, kind, result = Rows(tuning, [x, output], operator.axes), wgsl_type(x.dtype), "total"
    element = rows.element(x)
    if function in _SUMS:
        term, result = _SUMS[function]
        term_of = rows.shader.function("term", f"(v: {kind}) -> {kind}", f"return {term};")
        rows.fold_sum("total", kind, f"{term_of}({element})")
    elif function == dml.ReduceFunction.AVERAGE:
        rows.fold_mean("total", element)
    elif function == dml.ReduceFunction.MULTIPLY:
        rows.fold("total", kind, "1", element, "a * b")
    elif function == dml.ReduceFunction.LOG_SUM_EXP:
        rows.fold_extreme("peak", x, element)
        rows.let("peak = select(peak, 0.0, is_infinite(peak));")
        rows.fold_sum("total", kind, f"exp({element} - peak)")
        result = "logarithm(total) + peak"
    else:
        rows.fold_extreme("total", x, element, largest=function == dml.ReduceFunction.MAX)
    rows.once(rows.store(output, result, reduced=True))
    yield rows.dispatch()


@dispatches.register
def arg_extreme(operator: dml.Argmax | dml.Argmin, tuning: Tuning) -> Iterator[Dispatch]:
    x, output = operator.input_tensor, operator.output_tensor
    rows = Rows(tuning, [x, output], operator.axes)
    element = rows.element(x)
    rows.fold_extreme("peak", x, element, largest=isinstance(operator, dml.Argmax))
    none, pick = ("0u", "max") if operator.axis_direction else (rows.length, "min")
    is_peak = f"{element} == peak" + (f" || is_nan({element})" if x.dtype.kind == "f" else "")
    rows.fold("found", "u32", none, f"select({none}, j, {is_peak})", f"{pick}(a, b)")
    result = "vec2u(found, 0u)" if output.dtype == INT64 else "i32(found)"
    rows.once(rows.store(output, result, reduced=True))
    yield rows.dispatch()


@dispatches.register
def softmax(
    operator: dml.ActivationSoftmax1 | dml.ActivationLogSoftmax1, tuning: Tuning
) -> Iterator[Dispatch]:
    x, output = operator.input_tensor, operator.output_tensor
    rows = Rows(tuning, [x, output], operator.axes)
    element = rows.element(x)
    rows.fold_extreme("peak", x, element)
    if isinstance(operator, dml.ActivationSoftmax1):
        rows.fold_sum("total", "f32", f"exp({element} - peak)")
        rows.each(rows.store(output, f"exp({element} - peak) / total"))
    else:
        # The peaks are counted apart, so that the 1 of a peak does not swallow small terms.
        body = "return select(vec2f(exp(v), 0.0), vec2f(0.0, 1.0), v == 0.0);"
        term = rows.shader.function("term", "(v: f32) -> vec2f", body)
        rows.fold_sum("sums", "vec2f", f"{term}({element} - peak)")
        rows.let("let total = log_one_plus(sums.x + max(sums.y - 1.0, 0.0));")
        rows.each(rows.store(output, f"{element} - peak - total"))
    yield rows.dispatch()


@dispatches.register
def normalization(operator: dml.MeanVarianceNormalization1, tuning: Tuning) -> Iterator[Dispatch]:
    x, scale, bias = operator.reads
    rows = Rows(tuning, [x, scale, bias, operator.output_tensor], operator.axes)
    element = rows.element(x)
    powers = rows.shader.function("powers", "(v: f32) -> vec2f", "return vec2f(v, v * v);")
    rows.fold_mean("mean", element)
    # The first of the moments is what rounding took from the mean.
    rows.fold_sum("moments", "vec2f", f"{powers}({element} - mean)")
    rows.let(f"moments /= f32({rows.length});")
    variance = "larger(moments.y - moments.x * moments.x, 0.0)"
    rows.let(f"let spread = inverseSqrt({variance} + {rows.shader.real(operator.epsilon)});")
    value = (
        f"({element} - mean - moments.x) * spread * {rows.element(scale)} + {rows.element(bias)}"
    )
    rows.each(
        rows.store(
            operator.output_tensor, activated(rows.shader, operator.fused_activation, value, 1)
        )
    )
    yield rows.dispatch()


@dispatches.register
def scan(
    operator: dml.CumulativeSummation | dml.CumulativeProduct, tuning: Tuning
) -> Iterator[Dispatch]:
    x = operator.input_tensor
    output = operator.output_tensor
    axis = operator.axis
    shader = Shader(tuning)
    length = x.sizes[axis]
    if operator.axis_direction == dml.AxisDirection.DECREASING:
        x, output = (tensor.sliced(axis, length - 1, length, -1) for tensor in (x, output))
    grid = shader.grid([1 if index == axis else size for index, size in enumerate(x.sizes)])
    at = [*grid.at[:axis], "j", *grid.at[axis + 1 :]]
    kind, element = wgsl_type(x.dtype), shader.load(x, at)
    if isinstance(operator, dml.CumulativeSummation):
        total, is_exclusive = Sum("total", kind, length > BLOCK), operator.has_exclusive_sum
        start, steps = total.start, [total.add(element), shader.store(output, at, total.value)]
    else:
        start, is_exclusive = f"var total = {kind}(1);", operator.has_exclusive_product
        steps = [f"total *= {element};", shader.store(output, at, "total")]
    body = f"""{grid.code}
{start}
for (var j = 0u; j < {shader.uint(length)}; j++) {{
  {" ".join(steps[:: -1 if is_exclusive else 1])}
}}"""
    yield shader.each(grid.count, body, length)
