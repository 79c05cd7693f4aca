"""The ops that translation makes. Each docstring starts with the op's inputs."""

from __future__ import annotations

from dataclasses import dataclass

from ort_core.expressions.expr import Expr
from ort_core.graph.dims import Dim, Shape
from ort_core.graph.types import Array
from ort_core.graph.windows import Window
from ort_core.loop_ir.instructions import FusibleOp, LoopOp
from ort_core.shapes.blocks import BlockWeights

ABSENT_TAP = -0.0
"""Marks the places of a filter that lie outside its window."""

MOST_ADDITIONS = 1600
"""To one float32. However they round, the error is below 1e-4 of the terms."""

RULED_OUT = -1e30
"""A key with such a bias weighs exactly 0 beside any ordinary score."""


@dataclass(frozen=True)
class ViewOp(LoopOp):
    """It computes nothing: its output is other strides over the memory of its input."""

    merges_if_equal = True


@dataclass(frozen=True)
class ReshapeView(ViewOp):
    """`x`, in row-major order, in the output's shape. It is copied if no strides can say that."""


@dataclass(frozen=True)
class PermuteView(ViewOp):
    """`x`, whose axis `perm[i]` is the output's axis `i`."""

    perm: tuple[int, ...]


@dataclass(frozen=True)
class SliceView(ViewOp):
    """`x` at `start + i * step` along `axis`. The step may be 0 or negative."""

    axis: int
    start: Dim
    step: int = 1


@dataclass(frozen=True)
class BroadcastView(ViewOp):
    """`x`, broadcast to the output's shape."""

    merges_if_equal = False


@dataclass(frozen=True)
class TableView(ViewOp):
    """`x` as the table of a `lookup` along `axis`. The output has ones in that axis's place."""

    axis: int


@dataclass(frozen=True)
class Iota(ViewOp):
    """No input. An element is the int64 `origin` plus its coordinates times `strides`."""

    origin: Dim
    strides: Shape


@dataclass(frozen=True)
class SplitElements(LoopOp):
    """`x`, whose bytes in row-major order are read as a narrower type, lowest first."""


@dataclass(frozen=True)
class DenseAlong(LoopOp):
    """`x` itself, with the hint that its readers run fastest if `axis` has the stride 1."""

    axis: int


@dataclass(frozen=True)
class Concatenate(LoopOp):
    """Parts, which begin at `starts` along `axis`."""

    axis: int
    starts: Shape


@dataclass(frozen=True)
class PadConstant(LoopOp):
    """`x` and a scalar, of which each axis gets `amounts` before and after.

    `order` is a hint: the output's axes as they should lie in memory, the outermost first.
    """

    amounts: tuple[tuple[Dim, Dim], ...]
    order: tuple[int, ...] | None = None
    merges_if_equal = True


@dataclass(frozen=True)
class LoopNest(LoopOp):
    """The inputs of `expr`, which broadcast to `shape`. Its reductions run over `axes`.

    The output has that shape, or `reduced_shape` if only reductions vary along the axes.
    """

    expr: Expr
    shape: Shape
    axes: tuple[int, ...] = ()
    merges_if_equal = True

    @property
    def reduced_shape(self) -> Shape:
        return tuple(1 if axis in self.axes else dim for axis, dim in enumerate(self.shape))


@dataclass(frozen=True)
class Dense(FusibleOp):
    """`a` of [..., depth], times constant `weights` of [depth, columns]."""

    weights: Array


@dataclass(frozen=True)
class IntegerDense(FusibleOp):
    """An 8-bit `a` and its scalar zero point. Gives the int32 product of `a` and the int8
    `weights`, each less its zero points. Those of the weights are int32, one or one a column.
    """

    weights: Array
    zero_points: Array


@dataclass(frozen=True)
class BlockDense(FusibleOp):
    """`a`, times block-quantized `weights`. If it `may_quantize`, `a` may be rounded to int8."""

    weights: BlockWeights
    may_quantize: bool = False


@dataclass(frozen=True)
class BatchMatMul(FusibleOp):
    """`a` of [..., rows, depth] and `b` of [..., depth, columns], whose batch axes broadcast."""


@dataclass(frozen=True)
class Convolution(FusibleOp):
    """`x` of [batch, channels, ...], which is 0 in the padding of `axes`.

    `weights` are [filters, channels / group, ...]. Without them, a second input has
    [group, taps and channels, filters / group]. If they `are_padded`, an `ABSENT_TAP` adds no term,
    not even for a NaN. `biases` are not added: they only tell what a later loop will add.
    """

    weights: Array | None
    axes: tuple[Window[Dim], ...]
    group: int
    are_padded: bool = False
    biases: Array | None = None


@dataclass(frozen=True)
class IntegerConvolution(FusibleOp):
    """An 8-bit `x` and its scalar zero point. Gives the int32 convolution of their difference
    with int8 `weights`.
    """

    weights: Array
    axes: tuple[Window[Dim], ...]
    group: int


@dataclass(frozen=True)
class Stencil(FusibleOp):
    """`x`, and optionally the scalar in its padding, which is otherwise the reduction's identity.

    It gives the `reduction` of each channel's windows, times `weights` of [channels, 1, ...].
    """

    reduction: Expr
    axes: tuple[Window[Dim], ...]
    weights: Array | None = None


@dataclass(frozen=True)
class AttentionForm:
    """Unless `cap` is 0, scores become cap * tanh(score) before the mask. If the mask `replaces`,
    what it rules out takes the score's place. A key that is out of a query's range has a bias of
    at most `hidden` or, without that, the score -inf. With `zero_for_nan`, NaN weights are 0.
    """

    scale: float
    cap: float = 0
    replaces: bool = False
    hidden: float | None = None
    zero_for_nan: bool = False


@dataclass(frozen=True)
class FusedAttention(LoopOp):
    """`q`, `k` and `v` of [..., tokens, depth], and an input for each of `roles`, which broadcasts
    to [..., queries, 1]. The `mask` alone has an element for each key.

    `first` and `last` are the range of keys that a query sees, and `keys` how many a batch row
    holds. `sink` is the score of one more key, whose value is 0. Where `blind`, all weights are 0.
    """

    form: AttentionForm
    roles: tuple[str, ...]


@dataclass(frozen=True)
class CacheUpdate(LoopOp):
    """`new` of [batch, heads, tokens, depth], the `ends` of [batch, 1], and optionally `past`.

    A batch row gets its past tokens, then the new ones up to its end, then zeros.
    """
