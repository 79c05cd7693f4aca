"""Seeded one-node models, over each op's attributes, the range of its inputs and all encodings."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import compose

from ort_core import errors
from ort_core.provider.qdq import Quantization
from ort_qnn.guards import OutOfRange
from plugins.qnn.tests.sessions import qnn_session
from tests.models import model, node, session

LARGEST = 65504
# The integers, and whether zero lies in their middle.
ENCODINGS = [(t, middle) for t in (np.uint8, np.int8, np.uint16, np.int16) for middle in (0, 1)]


def on_cpu(source, feeds):
    return session(source, [("CPUExecutionProvider", {"codegen": "0"})]).run(None, feeds)


@dataclass(frozen=True)
class Operand:
    """`role` is "data", "weights", "bias", or "plain" for what is never quantized."""

    array: np.ndarray
    is_constant: bool = False
    role: str = "data"
    channel_axis: int | None = None


class Draw:
    """Random choices for one model. Its floats are exact in 16 bits."""

    def __init__(self, seed, is_large=False):
        self.random, self.is_large = np.random.default_rng(seed), is_large
        self.encoding = self.pick(*ENCODINGS) if self.chance(0.55) else None
        self.dtype = np.float16 if not self.encoding and self.chance(0.15) else np.float32

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def picks(self, choices, count):
        return [self.pick(*choices) for _ in range(count)]

    def chance(self, share=0.5):
        return bool(self.random.random() < share)

    def between(self, low, high):
        return int(self.random.integers(low, high + 1))

    def shape(self, *ranks):
        shape = [self.pick(1, 1, 2, 3, 4, 5, 8) for _ in range(self.pick(*ranks or range(1, 6)))]
        if np.prod(shape) < 200 and self.chance():
            shape[self.between(-len(shape), -1)] = self.pick(16, 31, 32, 33, 64, 65, 130, 300)
        while self.is_large and np.prod(shape) < 1000:
            shape[self.between(0, len(shape) - 1)] *= self.pick(2, 3, 4, 8)
        return shape

    def shape_or_long_rows(self):
        is_long = self.chance(0.2)
        return (
            self.random.permutation([self.pick(1, 3), 5000]).tolist() if is_long else self.shape()
        )

    def axis(self, x):
        return self.between(-x.array.ndim, x.array.ndim - 1)

    def floats(self, values):
        return np.asarray(np.clip(values, -LARGEST, LARGEST), np.float16).astype(self.dtype)

    def values(self, shape, largest=4.5):
        """Of sizes up to `10 ** largest`: plain, offset, of one sign, sparse or with outliers."""
        x = self.random.standard_normal(shape)
        match self.between(0, 7):
            case 0:
                x = x / 8 + self.pick(-1, 1)
            case 1:
                x = abs(x) * self.pick(-1, 1)
            case 2:
                x = np.maximum(x, 0)
            case 3:
                x = np.where(self.random.random(shape) < 0.05, x, x / 300)
        size = self.pick(0, self.random.uniform(-2, largest), self.random.uniform(-2, largest))
        return self.floats(x * 10**size)

    def data(self, shape, largest=4.5, constant=False):
        return Operand(self.values(shape, largest), constant)

    def numbers(self, shape, constant=False):
        """Floats, or at times integers of any size."""
        if self.encoding or self.chance(0.7):
            return self.data(shape, constant=constant)
        limit, dtype = 2 ** self.pick(3, 10, 14, 20, 30), self.pick(np.int32, np.int64)
        return Operand(self.random.integers(-limit, limit, shape, dtype), constant, "plain")

    def like(self, x, shape, constant=False):
        if x.role == "data":
            return self.data(shape, constant=constant)
        limit = 2 ** self.pick(2, 10, 14, 20)
        values = self.random.integers(1, limit, shape) * self.random.choice([-1, 1], shape)
        return Operand(np.asarray(values, x.array.dtype), constant, "plain")

    def weights(self, shape, channel_axis=None, role="weights"):
        values = self.random.standard_normal(shape) * self.pick(0.02, 0.3, 1, 4)
        return Operand(self.floats(values), self.chance(0.9), role, channel_axis)

    def plain(self, values, dtype=np.int64, constant=True):
        return Operand(np.asarray(values, dtype), constant, "plain")

    def indices(self, size, shape):
        values = self.random.integers(-size, size, shape)
        return self.plain(values, self.pick(np.int32, np.int64), self.chance())

    def quantization(self, array, encoding, axis=None, reach=1.0):
        (dtype, middle), limits = encoding, np.iinfo(encoding[0])
        others = None if axis is None else tuple(a for a in range(array.ndim) if a != axis)
        low, high = np.minimum(array.min(others), 0), np.maximum(array.max(others), 1e-3)
        if middle:
            scale = np.maximum(-low, high) / (2 ** (limits.bits - 1) - 1)
            zero = np.full(scale.shape, (limits.min + limits.max + 1) // 2)
        else:
            scale = (high - low) / (limits.max - limits.min)
            zero = np.rint(limits.min - low / scale)
        return Quantization(np.asarray(scale * reach, np.float32), np.asarray(zero, dtype), axis)


class Sample:
    """One op, in float or between quantizers, and what the cpu provider makes of it."""

    def __init__(self, draw, op_type, operands, attributes):
        self.draw, self.op_type, self.attributes = draw, op_type, dict(attributes)
        self.outputs = [f"y{index}" for index in range(self.attributes.pop("outputs", 1))]
        self.opset = self.attributes.pop("opset", 22)
        self.names = [f"x{index}" if x else "" for index, x in enumerate(operands)]
        self.operands = {n: x for n, x in zip(self.names, operands, strict=True) if x}
        self.quantizations = self._input_quantizations() if draw.encoding else {}
        self.arrays = {name: self._on_grid(name, x.array) for name, x in self.operands.items()}
        self.feeds = {n: self.arrays[n] for n, x in self.operands.items() if not x.is_constant}
        self.unrounded = on_cpu(self._float_source(self.arrays), {})
        self.fits = op_type == "IsInf" or _fit([*self.arrays.values(), *self.unrounded])
        if draw.encoding and self.fits:
            reach = draw.pick(1, 1, 1, 0.5, 2)
            for name, y in zip(self.outputs, self.unrounded, strict=True):
                if y.dtype.kind == "f" and y.size:
                    self.quantizations[name] = draw.quantization(y, draw.encoding, reach=reach)
        self.source = self._source()

    def __str__(self):
        operands = [
            f"{'const ' * x.is_constant}{x.array.dtype}{list(x.array.shape)} "
            + (
                f"{x.array.min():.4g}..{x.array.max():.4g}"
                if x.array.size > 8
                else f"{x.array.ravel()}"
            )
            for x in self.operands.values()
        ]
        encodings = [
            f"{name} {q.dtype}({q.scale.max():.3g}, {q.zero_point.max()}, axis {q.axis})"
            for name, q in self.quantizations.items()
        ]
        return " ".join(f"{self.op_type} {self.attributes} {operands} {encodings}".split())

    def faults(self, has_fallback):
        """How QNN's results differ from the cpu provider's by more than 16 bits explain."""
        if has_fallback or (not self.fits and self._fits_once_rounded()):
            results = qnn_session(self.source, {}).run(None, self.feeds)
        elif (results := self._on_qnn_alone()) is None:
            return []
        return self.faults_of(results)

    def faults_of(self, results):
        expected = on_cpu(self.source, self.feeds)
        return self._differences(results, expected, 0) and self._differences(results, expected, 12)

    def _fits_once_rounded(self):
        """As where an input of Asin is just above 1."""
        return _fit(on_cpu(self._float_source(self._rounded()), {}))

    def _rounded(self):
        plain = {n: x for n, x in self.arrays.items() if self.operands[n].role == "plain"}
        return {n: self.draw.floats(x) for n, x in self.arrays.items()} | plain

    def _on_qnn_alone(self):
        """None if the model or its values are refused."""
        try:
            ours = qnn_session(self.source)
        except errors.Fail:
            return None
        with suppress(OutOfRange):
            return ours.run(None, self.feeds)

    def _differences(self, results, expected, shakes):
        found, allowances = [], self._allowances(shakes)
        for name, got, want, allowed in zip(
            self.outputs, results, expected, allowances, strict=True
        ):
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            with np.errstate(invalid="ignore"):
                error = abs(got.astype(float) - want)
            wrong = ~((error <= allowed) | (got == want) | (np.isnan(got) & np.isnan(want)))
            if wrong.any():
                at = np.argmax(np.where(wrong, np.nan_to_num(error, nan=np.inf), -1))
                found.append(f"{name}: {wrong.mean():.0%}, {got.flat[at]} for {want.flat[at]}")
        return found

    def _allowances(self, shakes):
        """1% of the largest output, and 2 steps of a quantized one. What an error in the last of
        an input's 16 bits would change is allowed too.
        """
        is_whole = not self.draw.encoding and self.op_type in _DISCRETE
        uniform = self.draw.random.uniform
        shaken = [
            {
                name: (x * (1 + uniform(-1, 1, x.shape) / 1024))
                .clip(-LARGEST, LARGEST)
                .astype(x.dtype)
                if self.operands[name].role != "plain" and not is_whole
                else x
                for name, x in self.arrays.items()
            }
            for _ in range(shakes)
        ]
        if shakes:
            shaken.append(self._rounded())
        others = [on_cpu(self._float_source(arrays), {}) for arrays in shaken]
        for name, y, *moved in zip(self.outputs, self.unrounded, *others, strict=True):
            with np.errstate(invalid="ignore"):
                change = abs(np.float64([y, *moved]) - y)
            if self.op_type.startswith("QLinear"):
                yield 2
                continue
            if y.dtype.kind != "f":
                yield np.where(change.any(0), np.inf, 0)
                continue
            largest = abs(y[np.isfinite(y)]).max(initial=0)
            step = self.quantizations[name].scale if name in self.quantizations else 0
            change = change[np.isfinite(change)].max(initial=0)
            yield allowance(self.op_type, self.attributes, largest, step) + 2 * change

    def _input_quantizations(self):
        draw, found = self.draw, {}
        for name, x in self.operands.items():
            if x.role == "data" or (x.role != "plain" and not x.is_constant):
                found[name] = draw.quantization(x.array, draw.encoding)
            elif x.role == "weights":
                axis = x.channel_axis if draw.chance() else None
                encoding = (np.int8, 1) if axis is not None else draw.pick(*ENCODINGS[:4])
                found[name] = draw.quantization(x.array, encoding, axis)
            elif x.role == "bias":
                scale = np.asarray(found["x0"].scale * found["x1"].scale)
                axis = 0 if scale.ndim else None
                found[name] = Quantization(scale, np.zeros(scale.shape, np.int32), axis)
        return found

    def _on_grid(self, name, array):
        q = self.quantizations.get(name)
        return np.asarray(q.dequantize(q.quantize(array))).reshape(array.shape) if q else array

    def _float_source(self, arrays):
        target = node(self.op_type, self.names, self.outputs, **self.attributes)
        return model([target], {}, self.outputs, arrays, opset=self.opset)

    def _source(self):
        constants = {n: array for n, array in self.arrays.items() if n not in self.feeds}
        before, after = [], []
        for name, q in self.quantizations.items():
            constants |= {f"{name}s": q.scale, f"{name}z": q.zero_point}
            parameters, is_output = f"{name}s {name}z", name in self.outputs
            source, result = (f"{name}f", name) if is_output else (name, f"{name}f")
            nodes = after if is_output else before
            if name in constants:
                constants[f"{name}q"] = q.quantize(constants.pop(name))
            else:
                nodes.append(node("QuantizeLinear", f"{source} {parameters}", f"{name}q"))
            nodes.append(
                node("DequantizeLinear", f"{name}q {parameters}", result, axis=q.axis or 0)
            )
        inputs, outputs = (
            [name + "f" * (name in self.quantizations) for name in names]
            for names in (self.names, self.outputs)
        )
        target = node(self.op_type, inputs, outputs, name="target", **self.attributes)
        return model(
            [*before, target, *after], self.feeds, self.outputs, constants, opset=self.opset
        )


def faults_together(samples):
    """As the branches of one model, which reuse memory. So stale data in it is not zeros."""
    samples = {f"m{index}/": x for index, x in enumerate(samples) if x.fits}
    if not samples:
        return {}
    whole, *others = (
        compose.add_prefix(onnx.load_from_string(x.source), key) for key, x in samples.items()
    )
    for other in others:
        whole.graph.MergeFrom(other.graph)
    feeds = {key + name: array for key, x in samples.items() for name, array in x.feeds.items()}
    results = iter(qnn_session(whole.SerializeToString(), {}).run(None, feeds))
    found = {str(x): x.faults_of([next(results) for _ in x.outputs]) for x in samples.values()}
    return {name: faults for name, faults in found.items() if faults}


def _fit(arrays):
    return all(abs(x).max(initial=0) < LARGEST - 64 for x in arrays if x.dtype.kind == "f")


def allowance(op_type, attributes, largest, step):
    floor = _FLOORS.get(op_type, 1e-4)
    floor /= abs(attributes["alpha"]) if op_type == "QuickGelu" else 1
    return 0.01 * max(largest, floor) + 2.01 * step


_DISCRETE = {"ArgMax", "ArgMin", "Cast", "Ceil", "Floor", "Round", "Sign", "TopK", "Equal", "Less"}
_DISCRETE |= {"Greater", "GreaterOrEqual", "LessOrEqual", "ThresholdedRelu", "QuantizeLinear"}
# These are tables or sums of terms near 1, so their error does not shrink with their result.
_FLOORS = dict.fromkeys(["Celu", "Elu", "Gelu", "Mish", "Selu", "Sigmoid"], 0.2)
_FLOORS["QuickGelu"] = 0.5  # over alpha: Sigmoid is off by 0.0005 until `alpha * x` is -10
_FLOORS |= dict.fromkeys(["HardSigmoid", "HardSwish", "Log", "LogSoftmax", "Softplus"], 0.2)
_FLOORS |= dict.fromkeys(
    ["Asin", "Atan", "Cos", "Sin", "Tan", "ReduceLogSum", "ReduceLogSumExp", "GRU", "LSTM"], 0.2
)
