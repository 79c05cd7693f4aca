"""Valid data that speed tricks get wrong. Axis 0 has the rows or filters, and 1 the channels."""

import numpy as np

INPUTS, WEIGHTS = [], []


def either(kinds):
    def register(function):
        kinds.append(function)
        return function

    return register


def by_place(r, x):
    """Uniform numbers that are the same in all channels."""
    return r.random((len(x), 1, *x.shape[2:]))


def by_channel(r, x):
    return r.random((1, x.shape[1], *[1] * (x.ndim - 2)))


def anywhere(r, x):
    return r.random(x.shape)


def some(r, x):
    return r.choice([by_place, by_channel, anywhere])(r, x) < r.choice([0.01, 0.04, 0.2])


def large(r):
    """Mostly of the sizes at which a guard must decide."""
    return 10 ** r.uniform(0.5, r.choice([3, 5, 12]))


@either(INPUTS)
@either(WEIGHTS)
def normal(r, x):
    return x


@either(INPUTS)
@either(WEIGHTS)
def non_negative(r, x):
    return np.abs(x)


@either(INPUTS)
@either(WEIGHTS)
def constant(r, x):
    return np.full_like(x, r.uniform(0.1, 2))


@either(INPUTS)
@either(WEIGHTS)
def alike_in_all_channels(r, x):
    return np.broadcast_to(x[:, :1], x.shape)


@either(INPUTS)
@either(WEIGHTS)
def opposite_halves(r, x):
    signs = np.sign(np.arange(x.shape[1]) - x.shape[1] / 2 + 0.5)
    return np.abs(x) * signs.reshape(-1, *[1] * (x.ndim - 2))


@either(INPUTS)
@either(WEIGHTS)
def heavy_tailed(r, x):
    return x * np.exp(r.choice([1, 3]) * r.standard_normal(x.shape))


@either(INPUTS)
@either(WEIGHTS)
def uneven(r, x):
    return x * large(r) ** -r.choice([by_place, by_channel])(r, x)


@either(INPUTS)
def rectified(r, x):
    return np.maximum(x - r.uniform(0, 2.5) * x.std(), 0)


@either(INPUTS)
def masked(r, x):
    return x * (by_place(r, x) < r.choice([0.05, 0.3, 0.8]))


@either(INPUTS)
def filled(r, x):
    return np.where(some(r, x), large(r), x)


@either(INPUTS)
def outliers(r, x):
    return np.where(some(r, x), x * large(r), x)


@either(INPUTS)
def offset(r, x):
    return x + large(r)


@either(INPUTS)
def periodic(r, x):
    """What the paired kernel's own terms pile up on, and then run down again."""
    steps = np.arange(x.shape[1]).reshape(-1, *[1] * (x.ndim - 2))
    phases = np.where(steps < x.shape[1] * r.choice([0.5, 1]), steps, steps + 3) % 6
    return np.where(phases < 2, large(r), x)


@either(INPUTS)
def extreme(r, x):
    return x / (np.abs(x).max() or 1) * 10.0 ** r.choice([-28, -22, -19, -10, 11, 19, 22, 31])


@either(WEIGHTS)
def pruned(r, w):
    return w * ~some(r, w)


@either(WEIGHTS)
def sparse(r, w):
    return w * (anywhere(r, w) < r.choice([0.02, 0.5]))


@either(WEIGHTS)
def a_few_that_select(r, w):
    is_sparse = r.random((len(w), *[1] * (w.ndim - 1))) < 0.03
    return w * (~is_sparse | (anywhere(r, w) < r.choice([0, 2 / w[0].size, 0.2])))


@either(WEIGHTS)
def uneven_filters(r, w):
    return w * large(r) ** -r.random((len(w), *[1] * (w.ndim - 1)))


@either(WEIGHTS)
def zero_sum(r, w):
    return w - w.mean(r.choice([1, -1]), keepdims=True)


@either(WEIGHTS)
def signs(r, w):
    return np.sign(w) * 0.3


def drawn(r, kinds, shape, first=None):
    """Normal values, changed by one or two of the kinds."""
    values = r.standard_normal(shape)
    for kind in [first or r.choice(kinds), *r.choice(kinds, r.integers(2))]:
        values = kind(r, values)
    return np.clip(values, -1e31, 1e31).astype(np.float32)
