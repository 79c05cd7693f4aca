"""Sorting the routers' choices by expert, so that each expert multiplies adjacent rows."""

from __future__ import annotations

from dataclasses import dataclass

from ort_core.provider import Value
from ort_core.provider.loops import LoopOp, Translator
from ort_core.provider.shapes import Dim, min_dim, product
from ort_cpu.codegen.function import Function
from ort_cpu.codegen.values import I64, Ptr, Val
from ort_cpu.kernels.base import NativeKernel, Pointer, RuntimeArg, Size, Work
from ort_cpu.lowering.builder import RegionBuilder, lowering
from ort_cpu.lowering.loops import contiguous
from ort_cpu.lowering.views import View

GROUP_ROWS = 96  # at most, so that they stay in the cache while the panels pass
GROUP_FIELDS = 3


@dataclass(frozen=True)
class GroupByExpertOp(LoopOp):
    """The table of a `Grouping`, for the `chosen` experts."""

    experts: int


@dataclass(frozen=True)
class Grouping:
    """`order` has the choice for each sorted row, and `places` the row for each choice.

    A group is an expert, its first row and its number of rows. Spare groups have no rows.
    """

    order: Value
    places: Value
    groups: Value


def grouped(t: Translator, chosen: Value, experts: int) -> Grouping:
    count = product(chosen.shape)
    most = _most_groups(count, experts)
    size = 2 * count + GROUP_FIELDS * most
    table = t.emit(GroupByExpertOp(experts), [chosen], I64, (size,))
    return Grouping(
        t.slice(table, 0, 0, count),
        t.reshape(t.slice(table, 0, count, count), chosen.shape),
        t.reshape(t.slice(table, 0, 2 * count, GROUP_FIELDS * most), (most, GROUP_FIELDS)),
    )


def _most_groups(count: Dim, experts: int) -> Dim:
    return min_dim(count, experts + count // GROUP_ROWS)


@lowering(GroupByExpertOp)
def group_by_expert(region: RegionBuilder, op: GroupByExpertOp, chosen: Value) -> View:
    choices, out = contiguous(region, region.view(chosen)), region.output()
    count = product(chosen.shape)
    sizes = RuntimeArg(count), RuntimeArg(op.experts), RuntimeArg(_most_groups(count, op.experts))
    kernel = GroupByExpert(choices.address, out.address, *sizes)
    region.add(Work(kernel, min_dim(count, 1), 10 * (count + op.experts), 8 * op.experts))
    return out


@dataclass(frozen=True)
class GroupByExpert(NativeKernel):
    """A counting sort, as one item. `out` gets the parts of a `Grouping`, one after another."""

    chosen: Pointer
    out: Pointer
    count: Size
    experts: Size
    groups: Size

    def emit(self, f: Function, item: Val, scratch: Ptr) -> None:
        tallies = scratch.cast(I64)
        places = self.out + self.count
        groups = self.out + 2 * self.count
        with f.loop(self.experts) as expert:
            (tallies + expert).store(0)
        with f.loop(self.count) as choice:
            tally = tallies + (self.chosen + choice).load()
            (places + choice).store(earlier := tally.load())
            tally.store(earlier + 1)
        start, written = f.variable(0), f.variable(0)
        with f.loop(self.experts) as expert:
            first = start.get()
            start.set(first + (tallies + expert).load())
            (tallies + expert).store(first)
            with f.loop(first, start.get(), GROUP_ROWS) as row:
                for field in (expert, row, f.min(start.get() - row, GROUP_ROWS)):
                    (groups + written.get()).store(field)
                    written.set(written.get() + 1)
        with f.loop(written.get(), GROUP_FIELDS * self.groups) as spare:
            (groups + spare).store(0)
        with f.loop(self.count) as choice:
            row = (places + choice).load() + (tallies + (self.chosen + choice).load()).load()
            (places + choice).store(row)
            (self.out + row).store(choice)
