"""How a case of the op sweep is written. Its name starts with its op type.

com.microsoft shares some op types with ONNX, so its cases have the domain in front.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx
from onnx import TensorProto, helper

from tests.models import model, node, random

CASES = {}
ML, MICROSOFT = "ai.onnx.ml", "com.microsoft"
RANDOM = ("Random", "Multinomial")  # their outputs cannot be compared


@dataclass(frozen=True)
class Size:
    """Matrices are `n` by `n`. Images have `channels` planes of `side` by `side`."""

    n: int
    channels: int
    side: int

    def matrix(self, dtype="f4", seed=0):
        return values(self.n, self.n, dtype=dtype, seed=seed)

    def share(self, dtype="f4", seed=0):
        """Values between 0.05 and 0.95."""
        return (0.5 + 0.45 * np.tanh(self.matrix(seed=seed))).astype(dtype)

    def image(self, dtype="f4"):
        return values(1, self.channels, self.side, self.side, dtype=dtype)

    def narrow(self, columns=4, seed=0):
        return values(self.n**2 // 4, columns, seed=seed)

    def per_channel(self, count):
        return [Weight(abs(values(self.channels, seed=seed))) for seed in range(count)]

    def filters(self, side=3, dtype="f4"):
        return values(self.channels, self.channels, side, side, dtype=dtype)

    def indices(self, *shape):
        return random(*shape, dtype="u2").astype("i8") % self.n

    def tokens(self, seed=0):
        """Batch, heads, tokens and head size."""
        return values(1, self.channels // 4, self.n // 4, 64, seed=seed)

    def states(self, seed=0, dtype="f4"):
        """Batch, tokens and width, as between a transformer's layers."""
        return values(4, self.n // 4, self.n, dtype=dtype, seed=seed)

    def row(self, seed=0):
        return Weight(values(self.n, seed=seed))

    def words(self):
        return np.char.add("Word ", self.indices(self.n * self.side // 4).astype(str)).astype("O")

    def vocabulary(self):
        return [f"Word {number}" for number in range(self.n)]

    def table(self):
        """Rows of 32 features."""
        return values(self.n**2 // 128, 32)


SMALL, LARGE = Size(32, 4, 16), Size(1024, 64, 128)


@dataclass(frozen=True)
class Weight:
    data: np.ndarray


class Op:
    """Arrays and dicts are inputs. Weights, and Python's numbers and lists, are constants.

    The first input passes through the op `before`, if there is one. `captured` has the
    inputs that only its bodies read. `outputs` is a count, or names with "" for a gap.
    `attributes` is for those whose names are taken. With `layers`, the op follows itself.
    """

    def __init__(
        self,
        *operands,
        outputs=1,
        opset=21,
        ml_opset=3,
        before=None,
        captured=(),
        layers=1,
        **attributes,
    ):
        self.layers = layers
        attributes |= attributes.pop("attributes", {})
        self.operands, self.outputs, self.opset, self.ml_opset = operands, outputs, opset, ml_opset
        self.before, self.captured, self.attributes, self.op_type = before, captured, attributes, ""

    def model(self, free):
        names = ["" if x is None else f"x{index}" for index, x in enumerate(self.operands)]
        given = {name: x for name, x in zip(names, self.operands, strict=True) if name}
        given.update(self.captured)
        feeds = {name: x for name, x in given.items() if isinstance(x, np.ndarray | dict)}
        constants = {name: _constant(x) for name, x in given.items() if name not in feeds}
        inputs = {name: _input_type(x, free) for name, x in feeds.items()}
        nodes = [node(self.before, names[0], "wrapped")] if self.before else []
        names[: len(nodes)] = ["wrapped"] * len(nodes)
        for layer in range(1, self.layers):
            nodes.append(node(self.op_type, names, f"layer{layer}", **self.attributes))
            names = [f"layer{layer}", *names[1:]]
        results = self.outputs
        results = [f"y{n}" for n in range(results)] if isinstance(results, int) else results
        nodes.append(node(self.op_type, names, results, **self.attributes))
        outputs = [name for name in results if name]
        proto = onnx.load_from_string(model(nodes, inputs, outputs, constants, opset=self.opset))
        next(o for o in proto.opset_import if o.domain == ML).version = self.ml_opset
        return proto.SerializeToString(), feeds


Inner = partial(Op, layers=3)
"""A convolution or a pool as a network has it. Alone, it would keep ONNX's layout."""


def _input_type(x, free):
    if isinstance(x, dict):
        key = TensorProto.STRING if isinstance(next(iter(x)), str) else TensorProto.INT64
        return helper.make_map_type_proto(key, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    return (x.dtype, ["n", *x.shape[1:]]) if free and x.ndim > 1 else x


def _constant(x):
    data = x.data if isinstance(x, Weight) else np.asarray(x)
    return data.astype("f4") if isinstance(x, float | list) and data.dtype == "f8" else data


def values(*shape, dtype="f4", seed=0):
    """Wide integers stay small, so that their sums and products mean something."""
    data = random(*shape, dtype=dtype, seed=seed)
    return data % 1000 + 1 if data.dtype.kind in "iu" and data.itemsize > 1 else data


def case(op_types, build, label="", types="", domain=""):
    """`build` takes a Size and, if there are `types`, a dtype."""
    for op_type in op_types.split():
        for dtype in types.split() or [None]:

            def named(size, op_type=op_type, dtype=dtype):
                op = build(size, dtype) if dtype else build(size)
                op.op_type = op_type
                op.attributes.setdefault("domain", domain)
                return op

            name = " ".join(filter(None, [op_type, label, dtype and np.dtype(dtype).name]))
            CASES[f"{domain}.{name}" if domain else name] = named


contrib = partial(case, domain=MICROSOFT)
