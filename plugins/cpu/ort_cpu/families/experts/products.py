"""Each group of rows times its own expert's matrix."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ort_core.provider import Unsupported, Value
from ort_core.provider.expr import variable
from ort_core.provider.loops import LoopOp, Translator
from ort_core.provider.qdq import BlockWeights
from ort_cpu.arithmetic.choice import choose_arithmetic
from ort_cpu.array.contrib.experts import FloatLayer, Layer
from ort_cpu.codegen.function import Function, unravel
from ort_cpu.codegen.values import F32, U8, Ptr, Val
from ort_cpu.families.experts.grouping import GROUP_ROWS
from ort_cpu.kernels.arithmetic import Arithmetic, Operands
from ort_cpu.kernels.base import Access, Epilogue, NativeKernel, RuntimeArg, Size, Work
from ort_cpu.kernels.plain_sums import PlainSums
from ort_cpu.kernels.product import Product, column_unit
from ort_cpu.kernels.tile import Tile
from ort_cpu.lowering.builder import RegionBuilder, lowering
from ort_cpu.lowering.loops import dense_along
from ort_cpu.lowering.products import packed
from ort_cpu.lowering.views import View


@dataclass(frozen=True)
class ExpertDenseOp(LoopOp):
    """Each of the `rows` times the matrix of its expert, by their `groups`."""

    layer: Layer


def expert_product(t: Translator, rows: Value, groups: Value, layer: Layer, experts: int) -> Value:
    count, depth = rows.shape
    stored = layer.weights if isinstance(layer, FloatLayer) else layer.packed
    if not isinstance(depth, int) or stored.ndim != 3 or len(stored) != experts:
        raise Unsupported("its depth is not fixed, or it does not have a matrix for each expert")
    if isinstance(layer, FloatLayer):
        columns = layer.matrix(0, depth).shape[1]
    else:
        first, columns = layer.blocks(0), stored.shape[1]
        if first.depth != depth or first.zeros.dtype != U8 or _block_size(first) % 8:
            raise Unsupported("its weights do not have whole blocks and integer zero points")
        if any(len(part) != experts for part in (layer.scales, layer.zeros) if part is not None):
            raise Unsupported("it does not have scales and zero points for each expert")
    return t.emit(ExpertDenseOp(layer), [rows, groups], F32, (count, columns))


def _block_size(weights: BlockWeights) -> int:
    return int(weights.packed.shape[2] * 8 // weights.bits)


@lowering(ExpertDenseOp)
def expert_dense(region: RegionBuilder, op: ExpertDenseOp, rows: Value, groups: Value) -> View:
    a, out = dense_along(region, region.view(rows), -1), region.output()
    (count, depth), columns = rows.shape, out.shape[1]
    assert isinstance(depth, int) and isinstance(columns, int)
    if isinstance(op.layer, FloatLayer):
        weights = op.layer.weights.astype(F32, copy=False).reshape(-1, columns, depth)
        operands = Operands.of(region.target, weights)
    else:
        blocks = [op.layer.blocks(expert) for expert in range(len(op.layer.packed))]
        operands = Operands(region.target, columns, blocks=blocks)
    arithmetic = choose_arithmetic(operands)
    panels = packed(region, arithmetic, operands)

    def product(arithmetic: Arithmetic) -> Product:
        return Product(
            arithmetic,
            PlainSums(Tile.of(arithmetic), depth // arithmetic.step_depth),
            a.access(),
            panels.access([RuntimeArg(stride) for stride in panels.strides[:2]]),
            Epilogue(variable(0, F32), (), out.access([out.strides[0], 1])),
            batch=(),
            rows=(),
            columns=columns,
            row_block=GROUP_ROWS,
            panel_block=1,
            unit=column_unit(arithmetic, columns),
        )

    many, few, panel_count = product(arithmetic), arithmetic.for_few_rows, panels.shape[1]
    kernel = ExpertProduct(
        many, product(few) if few else None, region.view(groups).access(), panel_count
    )
    cycles = (count + 2 * groups.shape[0]) * (panel_count * arithmetic.vectors * depth // 2 + 1)
    region.add(Work(kernel, groups.shape[0] * panel_count, cycles, many.scratch_bytes(GROUP_ROWS)))
    return out


@dataclass(frozen=True)
class ExpertProduct(NativeKernel):
    """An item is one panel for one group. The products lack their rows, and `b` has a stride
    for the experts. `few` serves the groups that fit its tile.
    """

    many: Product
    few: Product | None
    groups: Access
    panels: Size

    def emit(self, f: Function, item: Val, scratch: Ptr) -> None:
        group, panel = unravel(item, [0, self.panels])
        expert, first, count = (self.groups.at([group, field]).pointer.load() for field in range(3))

        def from_first(rows: Access) -> Access:
            return replace(rows, pointer=rows.at([first]).pointer)

        def multiply(product: Product) -> None:
            epilogue = replace(product.epilogue, out=from_first(product.epilogue.out))
            a, b = from_first(product.a), product.b.at([expert])
            own = replace(product, a=a, b=b, epilogue=epilogue, rows=(count,))
            own.emit(f, f.index(panel), scratch)

        most = self.few.arithmetic.rows if self.few else 0
        with f.when(count > most):
            multiply(self.many)
        if self.few:
            with f.when((count > 0) & (count <= most)):
                multiply(self.few)
