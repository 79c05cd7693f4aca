"""Small trees on many rows: every row meets every test, a vector of rows at a time.

Each feature becomes its rank among the thresholds, which fits a byte or two. A tree's leaves are
numbered from left to right, and each row holds the first leaf that it may still reach. Going
through the tests in preorder, a row that holds a test's first leaf and is above its threshold
moves on to the first leaf on the right.
"""

from __future__ import annotations

from dataclasses import dataclass

from ort_core.provider import DType
from ort_cpu.codegen.function import Function, ceil_div
from ort_cpu.codegen.values import F32, I32, I64, Index, Ptr, Val
from ort_cpu.kernels.base import Access, NativeKernel, Pointer, Size
from ort_cpu.kernels.transposing import RowsToColumns

_VECTORS = 2
_ROWS_TOGETHER = 8


def block_rows(lanes: int, dtype: DType) -> int:
    return _VECTORS * lanes * 4 // dtype.itemsize


@dataclass(frozen=True)
class TreeScan(NativeKernel):
    """An item is a block of rows.

    `ranks` has a feature and a count for each column of ranks, and `thresholds` their values.
    `tests` has, for each tree of a group in turn, a column of ranks, and then the rank, the first
    leaf and the first leaf on the right, each repeated to fill a word. `groups` has the count of
    tests for each group, and the numbers of its trees. Leaf `n` of a tree has the `columns` values
    from `leaves[links[starts[tree] + n]]` on.
    """

    x: Access
    out: Access
    ranks: Pointer
    thresholds: Pointer
    tests: Pointer
    groups: Pointer
    starts: Pointer
    links: Pointer
    leaves: Pointer
    rank_count: int
    tree_count: int
    together: int  # trees in a group
    features: int
    columns: int
    dtype: DType
    rows: Size

    def _places(self, lanes: int) -> tuple[int, int, int]:
        """Where the transposed rows, the ranks and the leaf numbers end in the scratch memory."""
        block = block_rows(lanes, self.dtype)
        transposed = 4 * block * (self.features + lanes)
        ranked = transposed + block * self.dtype.itemsize * self.rank_count
        return transposed, ranked, ranked + block * self.dtype.itemsize * self.tree_count

    def scratch_bytes(self, lanes: int) -> int:
        return self._places(lanes)[-1]

    def emit(self, f: Function, item: Val, scratch: Ptr) -> None:
        block, (transposed, ranked, _) = block_rows(f.lanes, self.dtype), self._places(f.lanes)
        first, addresses = item * block, f.array(block, I64)
        values, ranks, reached = scratch.cast(F32), scratch + transposed, scratch + ranked
        with f.loop(block) as row:
            (addresses + row).store(
                self.x.at([f.min(first + row, self.rows - 1)]).pointer.address()
            )
        with f.loop(0, block, f.lanes) as row:
            f.run(RowsToColumns(block), addresses + row, 0, self.features, values + row)
        self._rank(f, values, ranks.cast(self.dtype), block)
        self._scan(f, ranks.cast(self.dtype), reached.cast(self.dtype), block)
        with f.loop(0, f.min(self.rows - first, block), _ROWS_TOGETHER) as row:
            self._sum(f, reached.cast(self.dtype) + row, first + row, block)

    def _rank(self, f: Function, values: Ptr, ranks: Ptr, block: int) -> None:
        done = f.variable(0)
        with f.loop(self.rank_count) as column:
            feature, count = ((self.ranks + (2 * column + word)).load().to(I64) for word in (0, 1))
            x, rank = (values + feature * block).load(block), f.variable(f.constant(0, I32, block))
            with f.loop(done.get(), done.get() + count) as number:
                rank.set(
                    f.select(x <= (self.thresholds + number).load(), rank.get(), rank.get() + 1)
                )
            done.set(done.get() + count)
            (ranks + column * block).store(rank.get().to(self.dtype))

    def _scan(self, f: Function, ranks: Ptr, reached: Ptr, block: int) -> None:
        done = f.variable(0)
        with f.loop(ceil_div(self.tree_count, self.together)) as group:
            entry = self.groups + group * (1 + self.together)
            held = [f.variable(f.constant(0, self.dtype, block)) for _ in range(self.together)]
            with f.loop(done.get(), end := done.get() + entry.load().to(I64)) as step:
                for tree, leaf in enumerate(held):
                    test = self.tests + (step * self.together + tree) * 4
                    rank, first, right = (
                        (test + word).load().spread(_VECTORS * f.lanes).bits_as(self.dtype)
                        for word in (1, 2, 3)
                    )
                    is_above = (ranks + test.load()).load(block) > rank
                    leaf.set(f.select(is_above & leaf.get().equals(first), right, leaf.get()))
            done.set(end)
            for tree, leaf in enumerate(held):
                (reached + (entry + (1 + tree)).load().to(I64) * block).store(leaf.get())

    def _sum(self, f: Function, reached: Ptr, top: Index, block: int) -> None:
        lanes = min(1 << (self.columns - 1).bit_length(), f.lanes)
        with f.loop(0, self.columns, lanes) as column:
            sums = [f.variable(f.constant(0, F32, lanes)) for _ in range(_ROWS_TOGETHER)]
            with f.loop(self.tree_count) as tree:
                links = self.links + (self.starts + tree).load()
                for row, total in enumerate(sums):
                    leaf = (links + (reached + (tree * block + row)).load()).load()
                    total.set(total.get() + (self.leaves + column + leaf).load(lanes))
            mask = f.first_lanes(self.columns - column, lanes)
            for row, total in enumerate(sums):
                with f.when(top + row < self.rows):
                    (self.out.at([top + row]).pointer + column).store(total.get(), mask)
