"""What the operators that work along axes compute. `f` has the struct's fields."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

from plugins.dml.tests.stand_in.elementwise import centred, quantized
from plugins.dml.tests.stand_in.published import DTYPES

FUNCTIONS = {}


def computes(function):
    FUNCTIONS[function.__name__.upper()] = function
    return function


@computes
def gemm(f, a, b, c):
    a, b = a.mT if f.TransA else a, b.mT if f.TransB else b
    assert a.shape[:-2] == b.shape[:-2] and (c is None or c.shape == f.shape)
    return f.Alpha * (a @ b) + (0 if c is None else f.Beta * c)


@computes
def matrix_multiply_integer(f, a, a_zero, b, b_zero):
    return (centred(a, a_zero) @ centred(b, b_zero)).astype(np.int64)


@computes
def quantized_linear_matrix_multiply(f, a, a_scale, a_zero, b, b_scale, b_zero, scale, zero):
    sums = matrix_multiply_integer(f, a, a_zero, b, b_zero)
    return quantized(sums * a_scale * b_scale, scale, zero, f.dtype)


@computes
def dequantize(f, x, scale, zero):
    """The docs are blank here. This is how onnxruntime's provider uses it."""
    assert f.QuantizationType == 2 and zero.dtype == x.dtype and zero.shape == scale.shape
    assert x.shape[:-1] == scale.shape[:-1]
    blocks = x.reshape(*scale.shape, -1)
    return (centred(blocks, zero[..., None].astype(int)) * scale[..., None]).reshape(x.shape)


def _windows(f, x, kernel, fill=0):
    """[batch, channel, *output, tap]."""
    padding = [(0, 0), (0, 0), *zip(f.StartPadding, f.EndPadding, strict=True)]
    spans = [(size - 1) * step + 1 for size, step in zip(kernel, f.Dilations, strict=True)]
    view = sliding_window_view(np.pad(x, padding, constant_values=fill), spans, range(2, x.ndim))
    view = view[..., *(slice(None, None, step) for step in (*f.Strides, *f.Dilations))]
    return view.reshape(*view.shape[: x.ndim], -1)


def _correlated(f, x, w):
    taps, groups = _windows(f, x, w.shape[2:]), f.GroupCount
    assert x.shape[1] == groups * w.shape[1]
    columns = np.moveaxis(taps, -1, 2).reshape(len(x), groups, w[0].size, -1)
    sums = w.reshape(groups, -1, w[0].size) @ columns
    return sums.reshape(len(x), len(w), *taps.shape[2:-1])


def _scattered(f, x, w):
    """The backward direction: each input adds its filter to the output."""
    sizes, groups = np.array(x.shape[2:]), f.GroupCount
    reach = (sizes - 1) * f.Strides + 1
    full = reach + (np.array(w.shape[2:]) - 1) * f.Dilations + f.OutputPadding
    y = np.zeros((len(x), groups * w.shape[1], *full))
    for tap in np.ndindex(w.shape[2:]):
        weights = w[:, :, *tap].reshape(groups, -1, w.shape[1]).mT
        terms = weights @ x.reshape(len(x), groups, -1, sizes.prod())
        start = np.multiply(tap, f.Dilations)
        y[..., *map(slice, start, start + reach, f.Strides)] += terms.reshape(len(x), -1, *sizes)
    return y[..., *map(slice, f.StartPadding, full - f.EndPadding)]


def _per_filter(parameter):
    """It has the filters along axis 1, and a filter tensor has them along axis 0."""
    return None if parameter is None else parameter.swapaxes(0, 1)


@computes
def convolution(f, x, w, bias):
    assert f.Mode == 1 and (f.Direction or not any(f.OutputPadding))
    return (_scattered if f.Direction else _correlated)(f, x, w) + (0 if bias is None else bias)


@computes
def convolution_integer(f, x, x_zero, w, w_zero):
    return _correlated(f, centred(x, x_zero), centred(w, _per_filter(w_zero))).astype(np.int64)


@computes
def quantized_linear_convolution(f, x, x_scale, x_zero, w, w_scale, w_zero, bias, scale, zero):
    sums = convolution_integer(f, x, x_zero, w, w_zero) + (0 if bias is None else bias)
    return quantized(sums * x_scale * w_scale, scale, zero, f.dtype)


@computes
def max_pooling2(f, x):
    """Indices count through the whole input, as if it were flat."""
    taps = _windows(f, x.astype(np.float64), f.WindowSize, -np.inf)
    places = _windows(f, np.arange(x.size).reshape(x.shape), f.WindowSize, -1)
    assert (places >= 0).any(-1).all(), "the docs do not say what an empty window gives"
    largest = taps.max(-1, keepdims=True)
    is_chosen = ((taps == largest) | np.isnan(taps)) & (places >= 0)
    return largest[..., 0], np.where(is_chosen, places, x.size).min(-1)


@computes
def lp_pooling1(f, x):
    return (abs(_windows(f, x, f.WindowSize)) ** f.P).sum(-1) ** (1 / f.P)


@computes
def average_pooling1(f, x):
    counts = _windows(f, np.ones_like(x[:1, :1]), f.WindowSize, f.IncludePadding).sum(-1)
    return _windows(f, x, f.WindowSize).sum(-1) / counts


@computes
def average_pooling(f, x):
    f.Dilations = [1] * f.DimensionCount
    return average_pooling1(f, x)


@computes
def quantized_linear_average_pooling(f, x, x_scale, x_zero, scale, zero):
    return quantized(average_pooling1(f, centred(x, x_zero)) * x_scale, scale, zero, f.dtype)


@computes
def max_unpooling(f, x, indices):
    y, is_inside = np.zeros(f.shape, x.dtype), indices < np.prod(f.shape)
    y.put(indices[is_inside], x[is_inside])
    return y


_REDUCTIONS = {
    2: np.mean,
    3: lambda x, **axes: abs(x).sum(**axes),
    4: lambda x, **axes: np.sqrt((x * x).sum(**axes)),
    5: lambda x, **axes: np.log(x.sum(**axes)),
    6: special.logsumexp,
    7: np.max,
    8: np.min,
    9: np.prod,
    10: np.sum,
    11: lambda x, **axes: (x * x).sum(**axes),
}


@computes
def reduce(f, x):
    return _REDUCTIONS[f.Function](x, axis=f.Axes, keepdims=True)


def _position(find, f, x):
    (axis,) = f.Axes
    if not f.AxisDirection:
        return find(x, axis, keepdims=True)
    return x.shape[axis] - 1 - find(np.flip(x, axis), axis, keepdims=True)


@computes
def argmax(f, x):
    return _position(np.argmax, f, x)


@computes
def argmin(f, x):
    return _position(np.argmin, f, x)


@computes
def top_k1(f, x):
    """Equal elements come in the order of their indices."""
    key = x if not f.AxisDirection else -x if x.dtype.kind == "f" else ~x
    indices = np.argsort(key, f.Axis, kind="stable").take(range(f.K), f.Axis)
    return np.take_along_axis(x, indices, f.Axis), indices


@computes
def activation_log_softmax1(f, x):
    shifted = x - x.max(f.Axes, keepdims=True)
    return shifted - np.logaddexp.reduce(shifted, f.Axes, keepdims=True)


@computes
def activation_softmax1(f, x):
    return np.exp(activation_log_softmax1(f, x))


def _scan(function, f, x, is_exclusive):
    step = -1 if f.AxisDirection else 1
    y = function.accumulate(np.moveaxis(x, f.Axis, 0)[::step])
    if is_exclusive:
        y = np.concatenate([np.full_like(y[:1], function.identity), y[:-1]])
    return np.moveaxis(y[::step], 0, f.Axis)


@computes
def cumulative_summation(f, x):
    return _scan(np.add, f, x, f.HasExclusiveSum)


@computes
def cumulative_product(f, x):
    return _scan(np.multiply, f, x, f.HasExclusiveProduct)


@computes
def batch_normalization(f, x, mean, variance, scale, bias):
    return scale * (x - mean) / np.sqrt(variance + f.Epsilon) + bias


@computes
def mean_variance_normalization1(f, x, scale, bias):
    f.UseMean, f.UseVariance = True, f.NormalizeVariance
    return mean_variance_normalization2(f, x, scale, bias)


@computes
def mean_variance_normalization2(f, x, scale, bias):
    y = x - x.mean(f.Axes, keepdims=True) if f.UseMean else x
    if f.UseVariance:
        y = y / np.sqrt((y * y).mean(f.Axes, keepdims=True) + f.Epsilon)
    return y * (1 if scale is None else scale) + (0 if bias is None else bias)


@computes
def join(f, *parts):
    return np.concatenate(parts, f.Axis)


@computes
def slice1(f, x):
    ends = np.add(f.InputWindowOffsets, f.InputWindowSizes)
    assert (ends <= x.shape).all()
    window = x[*map(slice, f.InputWindowOffsets, ends)]
    return window[*(slice(None, None, step) for step in f.InputWindowStrides)]


@computes
def padding1(f, x):
    amounts = list(zip(f.StartPadding, f.EndPadding, strict=True))
    if f.PaddingMode:
        return np.pad(x, amounts, {1: "edge", 2: "reflect"}[f.PaddingMode])
    assert DTYPES[f.PaddingValueDataType] == f.dtype
    fill = np.array([f.PaddingValue], "u8").view(f.dtype)[0]
    return np.pad(x, amounts, constant_values=fill)


def _clamped(indices, size):
    return np.clip(np.where(indices < 0, indices + size, indices), 0, np.subtract(size, 1))


def _last_axes(x, count):
    """The others must have size 1."""
    return x.reshape(x.shape[x.ndim - count :])


def _with_rank(x, rank):
    return _last_axes(x, rank) if x.ndim > rank else x[(None,) * (rank - x.ndim)]


@computes
def gather(f, x, indices):
    indices = _clamped(_last_axes(indices, f.IndexDimensions), x.shape[f.Axis])
    return _with_rank(x.take(indices, f.Axis), x.ndim)


@computes
def gather_elements(f, x, indices):
    assert np.array_equal(np.delete(x.shape, f.Axis), np.delete(indices.shape, f.Axis))
    return np.take_along_axis(x, _clamped(indices, x.shape[f.Axis]), f.Axis)


@computes
def gather_nd1(f, x, indices):
    rank, batch = x.ndim, f.BatchDimensionCount
    x, indices = _last_axes(x, f.InputDimensionCount), _last_axes(indices, f.IndicesDimensionCount)
    indices = _clamped(indices, x.shape[batch:][: indices.shape[-1]])
    leading = np.indices(indices.shape[:-1], sparse=True)[:batch]
    return _with_rank(x[*leading, *np.moveaxis(indices, -1, 0)], rank)


@computes
def scatter(f, x, indices, updates):
    assert gather_elements(f, x, indices).shape == updates.shape
    y = x.copy()
    np.put_along_axis(y, _clamped(indices, x.shape[f.Axis]), updates, f.Axis)
    return y


@computes
def scatter_nd(f, x, indices, updates):
    y = _last_axes(x, f.InputDimensionCount).copy()
    indices = _last_axes(indices, f.IndicesDimensionCount)
    where = tuple(np.moveaxis(_clamped(indices, y.shape[: indices.shape[-1]]), -1, 0))
    assert _with_rank(y[where], x.ndim).shape == updates.shape
    y[where] = updates.reshape(y[where].shape)
    return y.reshape(x.shape)


@computes
def resample2(f, x):
    assert f.InterpolationMode == 1
    for axis, size in enumerate(f.shape):
        at = (np.arange(size) - f.OutputPixelOffsets[axis]) / f.Scales[axis]
        at = np.clip(at - f.InputPixelOffsets[axis], 0, x.shape[axis] - 1)
        low, high = (x.take(side(at).astype(int), axis) for side in (np.floor, np.ceil))
        weight = (at % 1).reshape(-1, *[1] * (x.ndim - 1 - axis))
        x = np.where(weight, low * (1 - weight) + high * weight, low)
    return x
