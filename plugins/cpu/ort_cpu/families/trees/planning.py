"""Planning tree ensembles."""

from __future__ import annotations

from dataclasses import replace

from ort_core.provider import Array, Value
from ort_core.provider.shapes import ceil_div
from ort_cpu.families.trees.scan import TreeScan, block_rows
from ort_cpu.families.trees.tables import ScanTables, WalkTables
from ort_cpu.families.trees.translation import TreesOp
from ort_cpu.families.trees.walk import NODE_BYTES, ROW_BLOCK, TreeWalk
from ort_cpu.kernels.base import Pointer, Work
from ort_cpu.lowering.builder import RegionBuilder, at_most, lowering
from ort_cpu.lowering.loops import dense_along
from ort_cpu.lowering.views import View

_FEW_ROWS = 12


@lowering(TreesOp)
def trees_(region: RegionBuilder, op: TreesOp, x: Value) -> View:
    features = dense_along(region, region.view(x), 1)
    output = region.node.output
    lanes = region.target.lanes
    out, (rows, columns) = region.temporary(output.dtype, output.shape), output.shape
    assert isinstance(columns, int)

    def stored(table: Array) -> Pointer:
        return region.constant(table).address

    walk = WalkTables.of(op.trees)
    steps = int(walk.depths.sum()) + 2 * len(op.trees.roots)
    by_row = TreeWalk(
        features.access(),
        out.access(),
        stored(walk.nodes),
        stored(walk.leaves),
        stored(walk.roots),
        NODE_BYTES * len(op.trees.features),
        len(op.trees.roots),
        rows,
        columns,
        op.trees.leaf_values.shape[1],
        by_row=True,
    )
    with region.only_if(is_few := at_most(rows, _FEW_ROWS)):
        region.add(Work(by_row, rows, 2 * steps * rows))
    # Each test of a tree waits for the last, so several trees take turns.
    together = min(region.target.registers // 4, len(op.trees.roots))
    with region.only_if(1 - is_few):
        if (
            is_few == 1
            or (scan := ScanTables.of(op.trees, columns, lanes, together, steps)) is None
        ):
            region.add(
                Work(replace(by_row, by_row=False), ceil_div(rows, ROW_BLOCK), 2 * steps * rows)
            )
            return out
        kernel = TreeScan(
            by_row.x,
            by_row.out,
            stored(scan.ranks),
            stored(scan.thresholds),
            stored(scan.tests),
            stored(scan.groups),
            stored(scan.starts),
            stored(scan.links),
            stored(scan.leaves),
            len(scan.ranks),
            len(op.trees.roots),
            together,
            int(op.trees.features.max()) + 1,
            columns,
            scan.dtype,
            rows,
        )
        items = ceil_div(rows, block_rows(lanes, scan.dtype))
        region.add(Work(kernel, items, items * scan.tests.size, kernel.scratch_bytes(lanes)))
    return out
