"""Planning tree ensembles."""

from __future__ import annotations

from ort_core.provider import Array, Value
from ort_core.provider.shapes import ceil_div, max_dim, min_dim
from ort_cpu.kernels.base import Work
from ort_cpu.kernels.trees import ROW_BLOCK, TreeWalk
from ort_cpu.lowering.builder import RegionBuilder, lowerings
from ort_cpu.lowering.loops import dense_along
from ort_cpu.lowering.views import View
from ort_cpu.translation.translator import NATIVE

_FEW_ROWS = 12


@lowerings.register("Trees", domain=NATIVE)
def trees_(region: RegionBuilder, x: Value, *, nodes: Array, leaves: Array, trees: Array) -> View:
    features, output = dense_along(region, region.view(x), 1), region.node.output
    out, (rows, columns) = region.temporary(output.dtype, output.shape), output.shape
    assert isinstance(columns, int)
    tables = [region.constant(table).access(()).pointer for table in (nodes, leaves, trees)]
    is_few = min_dim(_FEW_ROWS // max_dim(rows, 1), 1)
    for by_row, items in ((True, is_few * rows), (False, (1 - is_few) * ceil_div(rows, ROW_BLOCK))):
        kernel = TreeWalk(
            features.access(features.strides),
            out.access(out.strides),
            nodes=tables[0],
            leaves=tables[1],
            trees=tables[2],
            tree_count=len(trees),
            rows=rows,
            columns=columns,
            width=leaves.shape[1] - 1,
            by_row=by_row,
        )
        steps = int(trees[:, 1].sum()) + 4 * len(trees)
        region.add(Work(kernel, items, 2 * steps * items * (1 if by_row else ROW_BLOCK)))
    return out
