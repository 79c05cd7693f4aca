"""LinearAttention. The columns of a head's state do not meet, so each strip of them is an item."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from ort_core.provider import Unsupported, Value
from ort_core.provider import expr as e
from ort_core.provider.loops import LoopOp, Translator, is_a
from ort_cpu.array.linear_attention import LinearAttention
from ort_cpu.codegen.function import Function, ceil_div, unravel
from ort_cpu.codegen.values import F32, Index, Ptr, Val
from ort_cpu.families.table import translations
from ort_cpu.kernels.base import Access, NativeKernel, RuntimeArg, Size, Work
from ort_cpu.lowering.builder import RegionBuilder, lowering
from ort_cpu.lowering.loops import dense_along
from ort_cpu.lowering.views import View

_STRIP_VECTORS = 4  # so that a sum down the strip has as many chains as an addition has cycles


@dataclass(frozen=True)
class LinearAttentionOp(LoopOp):
    """The state after the last token."""

    scale: float


@dataclass(frozen=True)
class ReadoutsOp(LoopOp):
    """The other result of the step that made `state`, which has written it already."""


@translations.register("LinearAttention")
def linear_attention(
    t: Translator,
    query: Value,
    key: Value,
    value: Value,
    past: Value | None = None,
    decay: Value | None = None,
    beta: Value | None = None,
) -> list[Value]:
    form, (batch, length, _) = LinearAttention.of(t.source), t.shape
    heads = form.state_heads
    depth = key.shape[2] // form.key_heads
    width = value.shape[2] // form.state_heads
    operands = [x for x in (query, key, value, past, decay, beta) if x]
    is_fixed = all(isinstance(x.shape[-1], int) for x in operands)
    if not (is_fixed and isinstance(depth, int)) or any(x.dtype != F32 for x in operands):
        raise Unsupported("it does not take float32 heads of a fixed size")

    def split(x: Value, *sizes: Size) -> Value:
        return t.reshape(t.fitted(x, (batch, length, x.shape[2])), (batch, length, *sizes))

    shape, group = (batch, heads, depth, width), form.query_heads // form.key_heads
    kept = t.loop(e.exp, split(decay, heads, decay.shape[2] // heads)) if decay else None
    inputs = [
        split(query, form.key_heads, group, depth),
        split(key, form.key_heads, depth),
        split(value, heads, width),
        t.fitted(past, shape) if past else t.constant(0, F32),
        kept or t.constant(1, F32),
        *([split(beta, beta.shape[2])] if beta else []),
    ]
    state = t.emit(LinearAttentionOp(scale=form.scale or depth ** (-0.5)), inputs, F32, shape)
    y = t.emit(ReadoutsOp(), [state], F32, (batch, length, heads, group, width))
    return [t.reshape(y, t.shape), state]


@lowering(ReadoutsOp)
def readouts(region: RegionBuilder, op: ReadoutsOp, state: Value) -> View:
    return region.output()


@lowering(LinearAttentionOp)
def recurrence(
    region: RegionBuilder,
    op: LinearAttentionOp,
    q: Value,
    k: Value,
    v: Value,
    past: Value,
    kept: Value,
    rates: Value | None = None,
) -> View:
    present, (_, length, key_heads, group, _) = region.output(), q.shape
    batch, heads, depth, width = present.shape
    assert isinstance(width, int)
    readers = [
        user for user in region.graph.consumers(region.node.output) if is_a(user, ReadoutsOp)
    ]
    shape = (batch, length, heads, group, width)
    out = region.output(value=readers[0].output) if readers else region.temporary(F32, shape)
    lanes = min(_STRIP_VECTORS * region.target.lanes, 1 << (width - 1).bit_length())
    before = region.view(past)
    kernel = Recurrence(
        region.view(q).access(),
        region.view(k).access(),
        dense_along(region, region.view(v), -1).access(),
        region.view(kept).broadcast((batch, length, heads, depth)).access(),
        region.view(rates).broadcast(shape[:3]).access() if rates else None,
        (dense_along(region, before, -1) if past.rank else before)
        .broadcast(present.shape)
        .access(),
        present.access([*present.strides[:3], 1]),
        out.access([*out.strides[:4], 1]),
        heads,
        heads // key_heads,
        group,
        RuntimeArg(length),
        depth,
        width,
        lanes,
        op.scale,
    )
    items = batch * heads * ceil_div(width, lanes)
    region.add(
        Work(kernel, items, items * depth * (length + 1) * (6 + 4 * group), 4 * depth * lanes)
    )
    return present


@dataclass(frozen=True)
class Recurrence(NativeKernel):
    """An item keeps `lanes` columns of one head's state in its scratch memory, for all tokens.

    The operands of tokens have strides for the batch, the time and the heads, and then their own.
    `kept` is the share of each row that outlasts a step, and `rates` selects the delta rule.
    """

    q: Access
    k: Access
    v: Access
    kept: Access
    rates: Access | None
    past: Access
    present: Access
    out: Access
    heads: Size
    heads_per_key: Size
    queries_per_head: Size
    length: Size
    depth: Size
    width: int
    lanes: int
    scale: float

    def emit(self, f: Function, item: Val, scratch: Ptr) -> None:
        lanes, state = self.lanes, scratch.cast(F32)
        entry, head, strip = unravel(item, [0, self.heads, ceil_div(self.width, lanes)])
        column = strip * lanes
        mask = f.first_lanes(self.width - column, lanes) if self.width % lanes else None
        with f.loop(self.depth) as row:
            before = self.past.at([entry, head, row]).load(f, column, lanes, mask)
            (state + row * lanes).store(before.spread(lanes))
        with f.loop(self.length) as time:
            place, key_place = [entry, time, head], [entry, time, head // self.heads_per_key]
            q, k, kept = self.q.at(key_place), self.k.at(key_place), self.kept.at(place)
            update = self.v.at(place).load(f, column, lanes, mask)
            if self.rates:
                recalled = self._sum(f, state, lambda row: _at(k, row) * _at(kept, row))
                update = _at(self.rates, *place) * (update - recalled)

            def rewritten(row: Index, old: Val) -> Val:
                (state + row * lanes).store(new := f.fma(_at(k, row), update, old * _at(kept, row)))
                return new

            first = self._sum(f, state, lambda row: _at(q, 0, row), rewritten)
            self.out.at([*place, 0]).store(f, column, first * self.scale, lanes, mask)
            with f.loop(1, self.queries_per_head) as query:
                y = self._sum(f, state, lambda row: _at(q, query, row))
                self.out.at([*place, query]).store(f, column, y * self.scale, lanes, mask)
        with f.loop(self.depth) as row:
            after = (state + row * lanes).load(lanes)
            self.present.at([entry, head, row]).store(f, column, after, lanes, mask)

    def _sum(
        self,
        f: Function,
        state: Ptr,
        weight: Callable[[Index], Val],
        change: Callable[[Index, Val], Val] = lambda _, values: values,
    ) -> Val:
        """The weighted sum of the state's rows, each after its change."""
        total = f.variable(f.constant(0, F32, self.lanes))
        with f.loop(self.depth) as row:
            values = change(row, (state + row * self.lanes).load(self.lanes))
            total.set(f.fma(weight(row), values, total.get()))
        return total.get()


def _at(operand: Access, *place: Index) -> Val:
    pointer: Ptr = operand.at(place).pointer
    return pointer.load()
