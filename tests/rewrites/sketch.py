"""A random graph under construction. onnxruntime computes each node as it is added."""

import re
from dataclasses import dataclass
from random import Random

import numpy as np
import onnx

from benchmarks.oracle import plain_session
from tests.models import model, node

OPSET = 23
RUNS = 5  # free axes have a usual size, another, 1, 0, and a usual one with operands that broadcast
ONES, EMPTY, BROADCAST = 2, 3, 4


class Abandoned(Exception):
    """The node is not valid for these operands, or its result is too large to compare."""


@dataclass(frozen=True, eq=False)
class Tensor:
    """`arrays` has its value in each valid run. A free dimension has a size for each run."""

    name: str
    arrays: dict
    is_constant: bool = False

    @property
    def example(self):
        return self.arrays[0]

    @property
    def rank(self):
        return self.example.ndim

    @property
    def dims(self):
        shapes = [self.arrays.get(run, self.example).shape for run in range(RUNS)]
        return [sizes if len(set(sizes)) > 1 else sizes[0] for sizes in zip(*shapes, strict=True)]

    def size(self, axis):
        """The size of an axis that must be fixed."""
        if not -self.rank <= axis < self.rank or not isinstance(size := self.dims[axis], int):
            raise Abandoned
        return size


@dataclass(frozen=True)
class Step:
    nodes: list
    inputs: list
    outputs: list

    def alone(self):
        """The step as a model whose inputs have free sizes, so that no rewrite applies."""
        fed = {x.name: (x.example.dtype, [None] * x.rank) for x in self.inputs if not x.is_constant}
        constants = {x.name: x.example for x in self.inputs if x.is_constant}
        return model(self.nodes, fed, self.nodes[-1].output, constants, opset=OPSET)

    def feeds(self, run):
        return {x.name: x.arrays[run] for x in self.inputs if not x.is_constant}


class Sketch:
    def __init__(self, seed):
        self.rng, self.numbers = Random(seed), np.random.default_rng(seed)
        self.is_free = self.chance(0.65)
        self.runs = set(range(RUNS if self.is_free else 1))
        self.inputs, self.steps = [], []
        self.rounded = set()  # 8-bit tensors in which a value next to a tie may go either way
        self._count = 0

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, *choices):
        return self.rng.choice(choices)

    def axis(self, x):
        if not x.rank:
            raise Abandoned
        return self.rng.randrange(-x.rank, x.rank)

    def free_dim(self, *usual):
        first, second, third = (self.pick(*usual) for _ in range(3))
        return (first, second, 1, 0, third) if self.is_free and self.chance(0.8) else first

    def normal(self, shape, scale=1.0):
        return np.float32(self.numbers.standard_normal(shape) * scale)

    def levels(self, shape, dtype, span=128):
        middle = 128 * (dtype == np.uint8)
        return self.numbers.integers(middle - span, middle + span, shape).astype(dtype)

    def input(self, dims, make=None):
        shapes = {run: [d if isinstance(d, int) else d[run] for d in dims] for run in self.runs}
        arrays = {run: np.asarray((make or self.normal)(shape)) for run, shape in shapes.items()}
        self.inputs.append(Tensor(self._name("x"), arrays))
        return self.inputs[-1]

    def constant(self, data, dtype=None):
        array = np.asarray(data, dtype or (np.float32 if isinstance(data, float) else None))
        return Tensor(self._name("c"), dict.fromkeys(range(RUNS), array), is_constant=True)

    def operand(self, like, make=None):
        """An input or a constant that broadcasts to `like`."""
        dims = [1 if self.chance(0.3) else dim for dim in like.dims]
        dims = dims[self.pick(0, 0, self.rng.randint(0, like.rank)) :]
        if self.chance(0.5):
            shape = [dim if isinstance(dim, int) else 1 for dim in dims]
            return self.constant((make or self.normal)(shape))
        if self.chance(0.3):
            dims = [dim if isinstance(dim, int) else (*dim[:BROADCAST], 1) for dim in dims]
        return self.input(dims, make)

    def op(self, op_type, *operands, outputs=1, **attributes):
        """Add a node. A list stands for an int64 constant, and a number or an array for itself."""
        tensors = [self._tensor(operand) for operand in operands]
        names = [self._name("t") for _ in range(outputs)]
        proto = node(op_type, [x.name if x else "" for x in tensors], names, **attributes)
        return self._add([proto], list(filter(None, tensors)))

    def chain(self, x, text):
        """Add nodes in ONNX's text syntax, from x to y. They may use sequences or bodies."""
        prefix = self._name("t")
        text = re.sub(
            r"\b([a-z]|go|on)\b", lambda m: x.name if m[0] == "x" else prefix + m[0], text
        )
        return self._add(list(onnx.parser.parse_graph(f"chain () => () {{{text}}}").node), [x])

    def _add(self, nodes, inputs):
        step = Step(nodes, inputs, [Tensor(name, {}) for name in nodes[-1].output])
        results = _results(step, sorted(self.runs))
        if 0 not in results:
            raise Abandoned
        self.runs &= set(results)
        for run, arrays in results.items():
            for tensor, array in zip(step.outputs, arrays, strict=True):
                tensor.arrays[run] = array
        self.steps.append(step)
        return step.outputs if len(step.outputs) > 1 else step.outputs[0]

    def whole(self, outputs):
        """The model that computes `outputs`, and its inputs."""
        needed, steps = set(outputs), []
        for step in reversed(self.steps):
            if needed.intersection(step.outputs):
                needed.update(step.inputs)
                steps.insert(0, step)
        inputs = [x for x in self.inputs if x in needed]
        declared = {
            x.name: (x.example.dtype, [dim if isinstance(dim, int) else None for dim in x.dims])
            for x in inputs
        }
        constants = {x.name: x.example for step in steps for x in step.inputs if x.is_constant}
        nodes, names = [each for step in steps for each in step.nodes], [y.name for y in outputs]
        return model(nodes, declared, names, constants, opset=OPSET), inputs

    def _tensor(self, operand):
        if operand is None or isinstance(operand, Tensor):
            return operand
        return self.constant(operand, np.int64 if isinstance(operand, list) else None)

    def _name(self, prefix):
        self._count += 1
        return f"{prefix}{self._count}"


# On empty operands onnxruntime leaves results unwritten, or gives them a shape of its own.
_NOT_EMPTY = {
    *("AveragePool", "ConvTranspose", "DynamicQuantizeLinear", "GRU", "GlobalAveragePool", "LSTM"),
    *("GlobalMaxPool", "GroupQueryAttention", "InstanceNormalization", "MaxPool", "ReduceMean"),
}


def _results(step, runs):
    try:
        oracle = plain_session(step.alone())
    except Exception:
        return {}
    results = {}
    for run in runs:
        is_empty = any(not x.arrays[run].size for x in step.inputs if not x.is_constant)
        if is_empty and step.nodes[-1].op_type in _NOT_EMPTY:
            continue
        try:
            arrays = oracle.run(None, step.feeds(run))
        except Exception:
            continue
        if all(y.size < 1 << 20 and not np.isnan(y).any() for y in arrays):
            results[run] = arrays
    return results
