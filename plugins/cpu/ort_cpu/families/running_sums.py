"""CumSum and CumProd."""

from __future__ import annotations

from dataclasses import dataclass

from ort_core.provider import Unsupported, Value
from ort_core.provider.loops import LoopOp, Translator
from ort_core.provider.shapes import fixed_integers, normal_axes, product
from ort_cpu.codegen.function import Function, ceil_div, unravel
from ort_cpu.codegen.values import F32, F64, Ptr, Val
from ort_cpu.families.table import translations
from ort_cpu.kernels.base import Access, NativeKernel, RuntimeArg, Size, Work
from ort_cpu.lowering.builder import RegionBuilder, lowering
from ort_cpu.lowering.views import View


@dataclass(frozen=True)
class RunningSumOp(LoopOp):
    """The running sums or products of `x` along `axis`."""

    axis: int
    exclusive: bool
    multiplies: bool


@translations.register("CumSum", "CumProd")
def cumulative(t: Translator, x: Value, axes: Value, *, exclusive: int, reverse: int) -> Value:
    if x.dtype.itemsize < 4:
        raise Unsupported(f"it accumulates {x.dtype}")
    (axis,) = normal_axes(fixed_integers(axes), x.rank)

    def flipped(x: Value) -> Value:
        return t.slice(x, axis, x.shape[axis] - 1, x.shape[axis], -1) if reverse else x

    form = {"exclusive": bool(exclusive), "multiplies": t.source.op_type == "CumProd"}
    return flipped(t.emit(RunningSumOp(axis=axis, **form), [flipped(x)], x.dtype, x.shape))


@lowering(RunningSumOp)
def running_sum(region: RegionBuilder, op: RunningSumOp, x: Value) -> View:
    source = region.view(x)
    out = region.output(source.order)
    *outer, last = [n for n in source.order if n != op.axis and x.shape[n] != 1] or [op.axis]
    is_across = last != op.axis and out.strides[last] == 1
    outer += [last] * (last != op.axis and not is_across)
    columns, lanes = (x.shape[last], region.target.lanes) if is_across else (1, 1)

    def access(view: View) -> Access:
        across = view.strides[last] if is_across else 1
        return view.access([*(RuntimeArg(view.strides[n]) for n in (*outer, op.axis)), across])

    sizes = [x.shape[number] for number in outer]
    kernel = RunningSum(
        access(source),
        access(out),
        outer=tuple(map(RuntimeArg, sizes)),
        length=RuntimeArg(x.shape[op.axis]),
        columns=columns,
        lanes=lanes,
        exclusive=op.exclusive,
        multiplies=op.multiplies,
    )
    items = product(sizes) * ceil_div(columns, lanes)
    region.add(Work(kernel, items, 3 * items * x.shape[op.axis]))
    return out


@dataclass(frozen=True)
class RunningSum(NativeKernel):
    """The accesses have strides for the `outer` axes, the summed axis and the columns.

    An item is `lanes` columns, or one if `lanes` is 1.
    """

    x: Access
    out: Access
    outer: tuple[Size, ...]
    length: Size
    columns: Size
    lanes: int
    exclusive: bool
    multiplies: bool

    def emit(self, f: Function, item: Val, scratch: Ptr) -> None:
        *outer, block = unravel(item, [*self.outer, ceil_div(self.columns, self.lanes)])
        x, out, column = self.x.at(outer), self.out.at(outer), block * self.lanes
        mask = f.first_lanes(self.columns - column, self.lanes) if self.lanes > 1 else None
        dtype = self.out.pointer.dtype
        wide = F64 if dtype == F32 and not self.multiplies else dtype  # or errors would pile up
        total = f.variable(f.constant(self.multiplies, wide, self.lanes))
        with f.loop(self.length) as position:
            before = total.get()
            term = x.at([position]).load(f, column, self.lanes, mask).to(wide)
            total.set(before * term if self.multiplies else before + term)
            result = before if self.exclusive else total.get()
            out.at([position]).store(f, column, result.to(dtype), self.lanes, mask)
