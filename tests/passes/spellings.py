"""Random spellings of the idioms, as exporters write them, each with an optional flaw."""

import math
from random import Random

import numpy as np
from onnx import helper

from tests.models import model, node, random


class Speller:
    """`flaw` names the one thing that is to be wrong."""

    def __init__(self, seed, flaw=None):
        self.rng, self.seed, self.flaw = Random(seed), seed, flaw
        self.nodes, self.constants, self.feeds, self.declared, self.seen = [], {}, {}, {}, []
        self.dtype = np.dtype(np.float32)

    def pick(self, *choices):
        return self.rng.choice(choices)

    def unless(self, flaw, right, *wrong):
        return self.pick(*wrong) if flaw == self.flaw else right

    def input(self, *shape, dtype=None, free=()):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = x = random(*shape, dtype=dtype or self.dtype, seed=len(self.feeds))
        self.declared[name] = x.dtype, [None if a in free else n for a, n in enumerate(shape)]
        return name

    def op(self, op_type, *operands, **attributes):
        names = list(map(self._named, operands))
        if op_type in ("Add", "Mul"):
            self.rng.shuffle(names)
        self.nodes.append(node(op_type, names, [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].name

    def cast(self, x, dtype):
        self.dtype = np.dtype(dtype)
        return self.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(self.dtype))

    def times(self, x, factor):
        return self.op("Mul", x, factor) if self.pick(0, 1) else self.op("Div", x, 1 / factor)

    def product(self, *factors):
        """In any order and grouping. A float is a factor too."""
        factors = list(factors)
        while len(factors) > 1:
            self.rng.shuffle(factors)
            a, b = sorted(factors[:2], key=lambda factor: not isinstance(factor, str))
            if isinstance(a, str):
                factors[:2] = [self.times(a, b) if isinstance(b, float) else self.op("Mul", a, b)]
        return factors[0]

    def square(self, x):
        return self.op("Pow", x, 2.0) if self.pick(0, 1) else self.op("Mul", x, x)

    def inner(self, value):
        """A value that nothing else may see."""
        self.seen += [value] * (self.flaw == "seen")
        return value

    def model(self, y):
        return model(self.nodes, self.declared, [y, *self.seen], self.constants), self.feeds

    def _named(self, operand):
        if isinstance(operand, str):
            return operand
        dtype = np.int64 if isinstance(operand, list) else self.dtype
        self.constants[name := f"c{len(self.constants)}"] = np.asarray(operand).astype(dtype)
        return name


def gelu(s):
    s.dtype = np.dtype(s.pick(np.float32, np.float32, np.float16))
    x, narrow = s.input(3, 8, free=s.pick((), (0,))), s.dtype
    other = s.input(3, 8) if s.flaw == "operand" else x
    x = s.op("Add", x, random(8)) if s.pick(0, 1) else x
    is_wide = s.flaw == "rounded" or (narrow == np.float16 and s.pick(0, 1))
    if s.flaw == "rounded" and narrow == np.float16:
        x, narrow = s.cast(x, np.float32), np.dtype(np.float32)
    sign, off = s.pick(1.0, 1.0, -1.0), s.unless("slope", 1, 1.01, 0.99)
    if is_erf := s.pick(0, 1):
        inner = s.times(x, sign * off * math.sqrt(0.5))
    else:
        slope, third = sign * math.sqrt(2 / math.pi), 0.044715 * off
        cube = lambda: s.op("Pow", x, 3.0) if s.pick(0, 1) else s.op("Mul", s.square(x), x)  # noqa: E731
        inner = s.pick(
            lambda: s.times(s.op("Add", x, s.times(cube(), third)), slope),
            lambda: s.product(x, slope, s.op("Add", s.product(x, x, third), 1.0)),
            lambda: s.op("Add", s.times(x, slope), s.times(cube(), slope * third)),
        )()
    inner = s.cast(inner, np.float16 if s.flaw == "rounded" else np.float32) if is_wide else inner
    gates = ("Erf", "Tanh") if is_erf else ("Tanh", "Erf")
    gate = s.inner(s.op(s.unless("gate", *gates), inner))
    gate = s.cast(gate, narrow) if is_wide else gate
    one = s.unless("shape", s.unless("one", 1.0, 1.01, 0.0), np.ones((1, 1, 1)))
    gate = s.op("Add" if (sign > 0) == s.unless("sign", True, False) else "Sub", one, gate)
    return s.product(other if s.flaw == "operand" else x, gate, s.unless("half", 0.5, 0.51, 1.0))


def _mean(s, x, axes):
    if axes == [2] and s.pick(0, 0, 1):
        return s.op("GlobalAveragePool", x)
    if s.pick(0, 0, 1) and 0 not in axes:  # JAX's
        mean = s.times(s.op("ReduceSum", x, axes, keepdims=0), 4.0 ** -len(axes))
        return s.op("Unsqueeze", mean, axes)
    return s.op("ReduceMean", x, s.pick(axes, [axis - 3 for axis in axes]))


def _normalization(s, is_centred):
    s.dtype = narrow = np.dtype(s.pick(np.float32, np.float32, np.float16))
    x = s.input(4, 4, 4, free=s.pick((), (0,)))
    other = s.input(4, 4, 4) if s.flaw == "operand" else None
    axes = s.unless("axes", s.pick([2], [2], [1, 2]), [1], [0, 2])
    shape = (4,) * len(axes)
    count, is_wide = math.prod(shape), narrow == np.float16 and s.pick(0, 1, 1)
    x = s.cast(x, np.float32) if is_wide else x
    mean = _mean(s, x, s.unless("mean", axes, [0], [0, 1, 2])) if is_centred else None
    mean = s.times(mean, 1.1) if s.flaw == "share" else mean
    centred = s.op("Sub", x, mean) if mean else x
    by_moments = mean and s.pick(0, 0, 1) and not s.flaw
    squares = s.square(x if by_moments else centred)
    squares = s.op("Pow", centred, 4.0) if s.flaw == "power" else squares
    if s.flaw == "count" or (not by_moments and s.pick(0, 0, 1)):
        variance = s.times(
            s.op("ReduceSum", squares, axes), 1 / s.unless("count", count, count - 1)
        )
    else:
        variance = _mean(s, squares, axes)
    if s.flaw == "keepdims":
        variance = s.op("ReduceMean", s.square(centred), axes, keepdims=0)
    variance = s.op("Sub", variance, s.square(mean)) if by_moments else variance
    padded = s.inner(s.op(s.unless("floor", "Add", "Max"), variance, s.pick(1e-3, 0.1)))
    root = s.op("Sqrt", padded)
    root = s.op("Add", root, 0.1) if s.flaw == "outside" else root
    inverse = s.pick(
        lambda: s.op("Reciprocal", root),
        lambda: s.op("Div", 1.0, root),
        lambda: s.op("Reciprocal", root) if s.flaw == "outside" else s.op("Pow", padded, -0.5),
    )()
    scale, bias = (random(*s.pick(shape, (1, *shape)), seed=seed) for seed in (1, 2))
    if mean and not (is_wide or s.flaw) and s.pick(0, 0, 1):  # TensorFlow's
        factor = s.op("Mul", inverse, scale)
        return s.op("Add", s.op("Mul", x, factor), s.op("Sub", bias, s.op("Mul", mean, factor)))
    top = s.cast(other, s.dtype) if other else centred
    y = s.op("Mul", top, inverse) if s.pick(0, 1) else s.op("Div", top, root)
    y = s.cast(y, narrow) if is_wide else y
    if s.pick(0, 1, 1):
        y = s.op("Mul", y, scale)
        y = s.op("Add", y, bias) if mean and s.pick(0, 1) else y
    return y


def layer_normalization(s):
    return _normalization(s, is_centred=True)


def rms_normalization(s):
    return _normalization(s, is_centred=False)


def attention(s):
    s.dtype = narrow = np.dtype(s.pick(np.float32, np.float32, np.float16))
    repeats, is_transposed = s.pick(1, 1, 2), s.pick(0, 0, 1)

    def repeated(x):
        if repeats == 1:
            return x
        x = s.op("Expand", s.op("Unsqueeze", x, [2]), [2, 4 // repeats, repeats, 5, 5])
        return s.op("Reshape", x, [2, 4, 5, 5])

    q, k, v = s.input(2, 4, 5, 5), *(repeated(s.input(2, 4 // repeats, 5, 5)) for _ in range(2))
    if not is_transposed and s.pick(0, 1):
        flat = s.op("Transpose", s.op("Reshape", k, [8, 5, 5]), perm=[0, 2, 1])
        k = s.op("Reshape", flat, [2, 4, 5, 5])
    elif not is_transposed:
        k = s.op("Transpose", k, perm=s.pick([0, 1, 3, 2], [0, 1, 3, 2], [0, 1, 2, 3]))
    q, k = (s.times(x, 0.7) if s.pick(0, 1) else x for x in (q, k))
    scores = s.inner(s.op(s.unless("product", "MatMul", "Mul"), q, k))
    scores = s.times(scores, 0.3) if s.pick(0, 1) else scores
    scores = s.op("Mul", scores, random(5)) if s.flaw == "scales" else scores
    if (masking := s.pick(None, "Add", "Where")) == "Add":
        scores = s.op("Add", scores, s.input(2, 1, 5, 5))
    elif masking:
        choices = s.pick([scores, -1e4], [-2.0, scores])
        scores = s.op("Where", s.input(5, 5, dtype=bool), *choices)
    is_cast = s.flaw == "rounded" or (narrow == np.float16 and s.pick(0, 1))
    if is_cast:
        wide = s.unless("rounded", np.float32, np.float64 if narrow == np.float16 else np.float16)
        scores = s.cast(scores, wide)
    softmax = s.unless(
        "softmax", "Softmax", "LogSoftmax", "Hardmax" if not is_cast else "LogSoftmax"
    )
    weights = s.op(softmax, scores, axis=s.unless("axis", s.pick(-1, 3), 2, 1))
    if is_cast:
        weights = s.cast(weights, narrow)
    elif s.flaw == "filled" or s.pick(0, 0, 1):
        is_blind = s.op("IsNaN", weights) if s.pick(0, 1) else s.input(5, 1, dtype=bool)
        weights = s.op("Where", is_blind, s.unless("filled", 0.0, 0.5), weights)
    if s.flaw == "filled" and is_cast:
        weights = s.op("Add", weights, 0.5)
    return s.op("MatMul", *s.unless("order", (weights, v), (v, weights)))


_NORMS = "axes count floor keepdims operand outside power seen"
SPELLINGS = {
    "Gelu": (gelu, "gate half one operand rounded seen shape sign slope"),
    "LayerNormalization": (layer_normalization, f"{_NORMS} mean share"),
    "RMSNormalization": (rms_normalization, _NORMS),
    "FusedAttention": (attention, "axis filled order product rounded scales seen softmax"),
}
