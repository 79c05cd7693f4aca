"""Quantized ops over the whole range of their inputs, for encodings of any size and proportion.

Many units share a model, so this draws far more encodings in a second than test_sweep.py does.
"""

import zlib

import numpy as np
import pytest

from ort_core.provider.qdq import Quantization
from plugins.qnn.tests.sessions import QNN, qnn_session
from plugins.qnn.tests.sweep import ENCODINGS, LARGEST, Draw, allowance, on_cpu
from plugins.qnn.tests.test_sweep import ROUNDS, SEED
from tests.models import model, node

UNITS, SHAPE = 24, (16, 32)
UNARY = "Abs Asin Atan Ceil Cos Elu Exp Floor Gelu HardSigmoid HardSwish Identity LeakyRelu Log"
UNARY += " LogSoftmax LpNormalization Neg Reciprocal Relu Round Sigmoid Sign Sin Softmax Sqrt Tanh"
UNARY += " Clip ReduceMax ReduceMean ReduceMin ReduceSum"
BINARY = "Add Div Max Min Mul PRelu Sub Sum Where"
OPS = dict.fromkeys(UNARY.split(), 1) | dict.fromkeys(BINARY.split(), 2)
PLAIN = {"low": np.float32(-1), "high": np.float32(6), "last": np.int64([-1])}
PLAIN["flags"] = np.arange(32) % 3 == 0


def operand(d, op_type, encoding, shape):
    """An encoding, and steps from all of it or a part, with those near 0 and where ops bend."""
    small, size = 10 ** d.random.uniform(-4, 0), 10 ** d.random.uniform(-3, d.pick(2, 4.5))
    ends = np.array(d.pick((-1, 1), (-1, small), (-small, 1), (0, 1), (-1, 0))) * size
    if op_type in ("Log", "Sqrt"):
        ends = abs(ends)
    ends = ends.clip(-1, 1) * 0.99 if op_type == "Asin" else ends
    q = d.quantization(ends, encoding)
    if d.chance(0.25):
        ends = d.pick(*ends) * np.array([d.random.random(), 1])
    near = np.r_[np.linspace(-8, 8, 96), np.arange(-16, 16) * q.scale].clip(*sorted(ends))
    reals = d.random.permutation(np.r_[np.linspace(*ends, 384), near])[: np.prod(shape)]
    reals = np.full(shape, d.pick(0, 1)) if d.chance(0.05) else reals.reshape(shape)
    return q, q.quantize(np.float32(reals))


class Unit:
    def __init__(self, d, op_type, name):
        self.op_type, self.name, self.encoding = op_type, name, d.pick(*ENCODINGS)
        shapes = SHAPE, d.pick((1,), SHAPE[1:], SHAPE[op_type == "PRelu" :])
        self.operands = {
            f"{name}x{index}": operand(d, op_type, (self.encoding[0], d.chance(0.3)), shape)
            for index, shape in enumerate(shapes[: OPS[op_type]])
        }
        self.constants = list(self.operands)[1 : 1 + (op_type == "PRelu" or d.chance())]
        inputs = list(self.operands)[:: 1 if op_type == "PRelu" else d.pick(1, -1)]
        inputs += ["low", "high"] * (op_type == "Clip") + ["last"] * op_type.startswith("Reduce")
        self.node = node(op_type, ["flags"] * (op_type == "Where") + inputs, name, name=name)

    def __str__(self):
        return ", ".join(f"{told(q)} {x.shape}" for q, x in self.operands.values())


def told(q):
    return f"{q.dtype}({q.scale:.3g}, {q.zero_point})"


def in_float(units, shakes):
    """The exact results, and those for inputs that are off in the last of their 16 bits."""
    reals = {n: q.dequantize(x) for unit in units for n, (q, x) in unit.operands.items()}
    source = model([u.node for u in units], reals, [u.name for u in units], PLAIN, opset=22)
    runs = [reals, *({n: np.float32(shake(x)) for n, x in reals.items()} for shake in shakes)]
    return zip(*(on_cpu(source, feeds) for feeds in runs), strict=True)


def quantized(units, results):
    nodes, feeds, constants = [], {}, dict(PLAIN)
    for unit, result in zip(units, results, strict=True):
        for name, (q, x) in unit.operands.items():
            (constants if name in unit.constants else feeds)[f"{name}q"] = x
            constants |= {f"{name}s": q.scale, f"{name}z": q.zero_point}
            nodes.append(node("DequantizeLinear", f"{name}q {name}s {name}z", name))
        name = unit.name
        constants |= {f"{name}s": result.scale, f"{name}z": result.zero_point}
        nodes += [unit.node, node("QuantizeLinear", f"{name} {name}s {name}z", f"{name}q")]
    return model(nodes, feeds, [f"{u.name}q" for u in units], constants, opset=22), feeds


def faults(op_type, seed):
    d = Draw([seed, zlib.crc32(op_type.encode())])
    units = [Unit(d, op_type, f"u{index}") for index in range(UNITS)]
    errors = [*[None] * 4, 1, -1]
    shakes = [
        lambda x, e=e: x * (1 + (e or d.random.uniform(-1, 1, x.shape)) / 1024) for e in errors
    ]
    shakes.append(np.float16)
    floats = dict(zip(units, map(np.float64, in_float(units, shakes)), strict=True))
    floats = {unit: ys for unit, ys in floats.items() if (abs(ys[0]) < LARGEST).any()}
    results = []
    for unit, (y, *_) in floats.items():
        dtype = d.pick(np.uint8, np.uint16) if d.chance(0.1) else unit.encoding[0]
        q = d.quantization(y[abs(y) < LARGEST], (dtype, unit.encoding[1]))
        reach = d.pick(1, 1, 0.5, 2, 2 ** d.random.uniform(-12, 6))
        results.append(Quantization(np.asarray(q.scale * reach, np.float32), q.zero_point))
    source, feeds = quantized(list(floats), results)
    session = qnn_session(source, {})
    assert QNN in session.explain().counts()
    for unit, q, steps in zip(floats, results, session.run(None, feeds), strict=True):
        y, fits = floats[unit][0], abs(floats[unit][0]) < LARGEST
        with np.errstate(invalid="ignore"):
            change = abs(floats[unit] - y)[:, fits]
        allowed = allowance(op_type, {}, abs(y[fits]).max(), q.scale)
        allowed += 2 * change[np.isfinite(change)].max()
        got, want = q.dequantize(steps)[fits], q.dequantize(q.quantize(np.float32(y[fits])))
        if (error := abs(got - want)).max() > allowed:
            at, note = error.argmax(), session.explain()[unit.name].note
            yield f"{seed}: {unit} to {told(q)}: {got[at]} for {want[at]}, {note}"


@pytest.mark.parametrize("op_type", OPS)
def test_unit_is_right_for_any_encodings(op_type):
    assert not [fault for seed in range(SEED, SEED + ROUNDS) for fault in faults(op_type, seed)]


@pytest.mark.parametrize(
    ("op_type", "seed"),
    [("Log", 1406942332), ("Mul", 504411607), ("Sub", 3730462999), ("Sub", 3730463000)],
)
def test_encodings_that_the_library_gets_wrong(op_type, seed):
    assert not list(faults(op_type, seed))
