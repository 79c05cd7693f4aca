"""LayerNormalization and RMSNormalization: `x`, less its mean or not, over a root mean square."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ort_core.graph.nodes import Graph, Node, Value
from ort_core.passes.idioms.mean_squares import SquareChain, longest_chain
from ort_core.passes.idioms.means import Mean, averages, is_reshape, mean_behind
from ort_core.passes.idioms.polynomials import Monomial, Polynomial, made_by, monomial, results
from ort_core.passes.idioms.units import can_replace, unit_of
from ort_core.plugins.records import Unit


def normalization_units(graph: Graph, square: Node) -> Iterator[Unit]:
    """A unit for each place where it can end: before the scale, after it, and after the bias."""
    chain = longest_chain(graph, square)
    if chain is None or not _is_deviation(chain):
        return
    for x, mean, before in _operands(graph, chain):
        variables = [x, chain.output, *filter(None, [mean])]
        for y in results(graph, chain.output):
            after = Polynomial.of(graph, y, variables)
            if weights := _weights(after, chain, x, mean):
                unit = unit_of(
                    (*before, *chain.nodes, *after.nodes),
                    "LayerNormalization" if mean else "RMSNormalization",
                    x,
                    *weights,
                    axis=x.rank - len(chain.form.axes or ()),
                    epsilon=float(chain.form.offset),
                    stash_type=11 if x.dtype == np.float64 else 1,
                )
                if can_replace(graph, unit):
                    yield unit


def _is_deviation(chain: SquareChain) -> bool:
    """Whether it is `sqrt(mean(x ** 2) + epsilon)` over the last axes, or the inverse of that."""
    form, x = chain.form, chain.sources[0]
    axes = sorted(form.axes or ())
    if not axes or axes != list(range(axes[0], x.rank)) or form.floor or form.power == 1:
        return False
    return averages(x, axes, form.is_sum, form.factor) and _keeps_axes(chain.output, x, axes)


def _keeps_axes(reduced: Value, x: Value, axes: Sequence[int]) -> bool:
    return reduced.shape == tuple(1 if axis in axes else n for axis, n in enumerate(x.shape))


def _operands(
    graph: Graph, chain: SquareChain
) -> Iterator[tuple[Value, Value | None, tuple[Node, ...]]]:
    """Each way to read what is squared as `x` or as `x - mean`, and the nodes that make it."""
    squared, axes = chain.sources[0], chain.form.axes or ()
    if not chain.form.is_centred:
        yield from ((x, None, casts) for x, casts in _with_narrower(graph, squared))
    for mean in _means(graph, chain):
        if mean.axes != axes or not _keeps_axes(mean.output, squared, axes):
            continue
        for x, casts in _with_narrower(graph, mean.x):
            found = Polynomial.of(graph, squared, [x, mean.output])
            differences = [{monomial(x): s, monomial(mean.output): -s} for s in (1.0, -1.0)]
            if x.shape == squared.shape and (chain.form.is_centred or found.terms in differences):
                yield x, mean.output, (*casts, *mean.nodes, *found.nodes)


def _means(graph: Graph, chain: SquareChain) -> list[Mean]:
    """Those that may be subtracted from `x`."""
    if chain.mean:
        reshapes = filter(is_reshape, graph.consumers(chain.mean.output))
        values = [chain.mean.output, *(node.output for node in reshapes)]
    else:
        difference = made_by(graph, _with_narrower(graph, chain.sources[0])[-1][0], "Sub")
        values = [_with_narrower(graph, v)[-1][0] for v in (difference.reads if difference else ())]
    return [mean for value in values if (mean := mean_behind(graph, value))]


def _with_narrower(graph: Graph, value: Value) -> list[tuple[Value, tuple[Node, ...]]]:
    """`value`, and the floats that it is cast from, with that Cast."""
    cast = made_by(graph, value, "Cast")
    if cast is None or cast.input(0).dtype.kind != "f":
        return [(value, ())]
    return [(value, ()), (cast.input(0), (cast,))]


def _weights(y: Polynomial, chain: SquareChain, x: Value, mean: Value | None) -> list[Value] | None:
    """The scale and any bias, if `y` is `(x - mean) / deviation * scale + bias`."""
    factors = [{value for value, _ in key} for key in y.terms]
    own = {x, mean, chain.output}
    scales = list({v for each in factors if chain.output in each for v in each - own})
    biases = [v for each in factors if mean and chain.output not in each for v in each - own]
    if len(scales) > 1 or len(biases) > 1:
        return None

    def term(value: Value) -> Monomial:
        return monomial(value, *scales) | {(chain.output, 1 if chain.form.power < 0 else -1)}

    wanted = {term(x): 1} | ({term(mean): -1} if mean else {}) | {monomial(b): 1 for b in biases}
    if y.terms != wanted:
        return None
    shape = x.shape[x.rank - len(chain.form.axes or ()) :]
    sizes = tuple(size for size in shape if isinstance(size, int))
    if not scales and sizes == shape:
        scales = [Value.of(np.broadcast_to(np.ones((), x.dtype), sizes))]
    weights = [_without_leading_ones(value, len(shape)) for value in (*scales, *biases)]
    fit = all((weight.dtype, weight.shape) == (x.dtype, shape) for weight in weights)
    return weights if scales and fit else None


def _without_leading_ones(weight: Value, rank: int) -> Value:
    data = weight.constant
    if data is None or data.ndim <= rank or math.prod(data.shape[:-rank]) != 1:
        return weight
    return Value.of(data.reshape(data.shape[-rank:]), name=weight.name)
