"""Tree ensembles. Many walks advance in turn, with no branch, so that their loads overlap."""

from __future__ import annotations

from dataclasses import dataclass

from ort_cpu.codegen.function import Function, Variable
from ort_cpu.codegen.values import F32, I32, U8, U32, Index, Ptr, Val
from ort_cpu.kernels.base import Access, NativeKernel, Pointer, Size

NODE_BYTES = 16
ROW_BLOCK = 32
_TOGETHER = 8


@dataclass(frozen=True)
class TreeWalk(NativeKernel):
    """A node is a threshold, a feature, and the byte offsets of the nodes to go to if the feature
    is above the threshold (or NaN) and if not. A leaf leads to itself, and in the threshold's place
    has the position in `leaves` of its first column and its `width` values.

    The leaves lie from the offset `first_leaf` on. An item is a block of rows that walk one tree
    together or, if `by_row`, one row that walks a group of trees at a time.
    """

    x: Access
    out: Access
    nodes: Pointer
    leaves: Pointer
    roots: Pointer
    first_leaf: int
    tree_count: int
    rows: Size
    columns: int
    width: int
    by_row: bool

    def emit(self, f: Function, item: Val, scratch: Ptr) -> None:
        walks = f.array(ROW_BLOCK, U32)
        first = item if self.by_row else item * ROW_BLOCK
        rows = 1 if self.by_row else f.min(self.rows - first, ROW_BLOCK)
        x, out = self.x.at([first]).pointer, self.out.at([first]).pointer
        for column, mask in f.vectors(0, rows * self.columns, f.lanes):
            (out + column).store(f.constant(0, F32, f.lanes), mask)
        with f.loop(0, self.tree_count, ROW_BLOCK if self.by_row else 1) as tree:
            count = f.min(self.tree_count - tree, ROW_BLOCK) if self.by_row else rows
            with f.loop(count) as walk:
                root = self.roots + (tree + walk if self.by_row else tree)
                (walks + walk).store(root.load())
            stride = 0 if self.by_row else self.x.strides[0]
            with f.repeat() as again_if:
                whole, least = count - count % _TOGETHER, f.variable(f.constant(2**32 - 1, U32))
                with f.loop(0, whole, _TOGETHER) as start:
                    for walk in range(_TOGETHER):
                        row = x + start * stride + walk * stride
                        self._advance(walks + (start + walk), row, least)
                with f.loop(whole, count) as walk:
                    self._advance(walks + walk, x + walk * stride, least)
                again_if(least.get() < self.first_leaf)
            with f.loop(count) as walk:
                self._add_leaf(
                    f, (walks + walk).load(), out + (0 if self.by_row else walk * self.columns)
                )

    def _node(self, offset: Index) -> Ptr:
        node: Ptr = self.nodes.cast(U8) + offset
        return node.cast(U32)

    def _advance(self, walk: Ptr, row: Ptr, least: Variable) -> None:
        node = self._node(walk.load())
        is_within = (row + (node + 1).load()).load() <= node.cast(F32).load()
        walk.store(following := (node + 2 + is_within).load())
        least.set(walk.f.min(least.get(), following))

    def _add_leaf(self, f: Function, offset: Val, sums: Ptr) -> None:
        leaf = self.leaves + self._node(offset).load()
        if self.width < self.columns:
            sums = sums + leaf.cast(I32).load()
        # Unmasked pieces, since a masked store cannot be forwarded to the next tree's load.
        column = self.width - self.width % f.lanes
        with f.loop(0, column, f.lanes) as start:
            (sums + start).store((sums + start).load(f.lanes) + (leaf + 1 + start).load(f.lanes))
        for lanes in (8, 4, 2, 1):
            if column + lanes <= self.width:
                (sums + column).store((sums + column).load(lanes) + (leaf + 1 + column).load(lanes))
                column += lanes
