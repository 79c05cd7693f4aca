"""Small float models. Each function gives the model, and what makes its feed for a seed."""

import numpy as np
from onnx import helper

from tests.models import model, node, random

LOWEST = np.finfo(np.float32).min


def perceptron(spread=1, dtype=np.float32, batch=32):
    """With a `spread`, the hidden channels differ that much in size, and matter alike."""
    sizes = np.geomspace(1, spread, 48)
    weights = {
        "w1": random(16, 48) / 4 * sizes,
        "b1": random(48) * sizes,
        "w2": random(48, 8) / 7 / sizes[:, None],
    }
    nodes = [
        node("MatMul", "x w1", "product"),
        node("Add", "b1 product", "sum"),
        node("Relu", "sum", "hidden"),
        node("MatMul", "hidden w2", "y"),
    ]
    weights = {name: array.astype(dtype) for name, array in weights.items()}
    source = model(nodes, {"x": (dtype, [batch, 16])}, {"y": (dtype, [batch, 8])}, weights)
    return source, lambda seed: {"x": random(32, 16, dtype=dtype, seed=seed)}


def convolutional(batch=1):
    nodes = [
        node("Conv", "x w1", "c1", pads=[1, 1, 1, 1], strides=[2, 2]),
        node("BatchNormalization", "c1 gain b1 b1 gain", "n1"),
        node("Relu", "n1", "r1"),
        node("Conv", "r1 w2 b1", "c2", group=8, auto_pad="SAME_UPPER"),
        node("Clip", "c2 zero six", "r2"),
        node("Conv", "r2 w3", "c3", group=2),
        node("Add", "c3 r1", "residual"),
        node("GlobalAveragePool", "residual", "mean"),
        node("Conv", "mean w4", "excited"),
        node("Sigmoid", "excited", "gate"),
        node("Mul", "residual gate", "gated"),
        node("MaxPool", "gated", "pooled", kernel_shape=[2, 2], strides=[2, 2]),
        node("ConvTranspose", "pooled w5", "up", strides=[2, 2]),
        node("Concat", "up r1", "joined", axis=1),
        node("Conv", "joined w6", "y"),
    ]
    weights = {
        "w1": random(8, 3, 3, 3) / 5,
        "gain": 0.5 + abs(random(8, seed=1)),
        "b1": random(8) / 2,
        "w2": random(8, 1, 3, 3) / 3,
        "w3": random(8, 4, 1, 1) / 2,
        "w4": random(8, 8, 1, 1) / 3,
        "w5": random(8, 4, 2, 2) / 3,
        "w6": random(5, 12, 1, 1) / 3,
        "zero": np.float32(0),
        "six": np.float32(6),
    }
    source = model(nodes, {"x": (np.float32, [batch, 3, 16, 16])}, "y", weights)
    return source, lambda seed: {"x": random(1, 3, 16, 16, seed=seed)}


MASKINGS = {
    "added": [
        node("Cast", "mask", "kept", to=1),
        node("Sub", "one kept", "dropped"),
        node("Mul", "dropped lowest", "bias"),
        node("Add", "scaled bias", "masked"),
    ],
    "selected": [node("Cast", "mask", "kept", to=9), node("Where", "kept scaled never", "masked")],
    "scaled after": [
        node("Cast", "mask", "kept", to=9),
        node("Where", "kept zero never", "bias"),
        node("Add", "scores bias", "sum"),
        node("Div", "sum four", "masked"),
    ],
}


def transformer(masking="added"):
    """A feed's tokens from `length` on are masked."""
    nodes = [
        node("Gather", "table ids", "embedded"),
        node("LayerNormalization", "embedded gain shift", "x"),
        *(node("MatMul", f"x w{name}", name) for name in "qkv"),
        node("Transpose", "k", "kt", perm=[0, 2, 1]),
        node("MatMul", "q kt", "scores"),
        node("Div", "scores four", "scaled"),
        *MASKINGS[masking],
        node("Softmax", "masked", "shares"),
        node("MatMul", "shares v", "mixed"),
        node("MatMul", "mixed wo", "wide"),
        node("Div", "wide root2", "argument"),
        node("Erf", "argument", "erf"),
        node("Add", "erf one", "gate"),
        node("Mul", "wide gate", "twice"),
        node("Mul", "twice half", "y"),
    ]
    numbers = {"zero": 0, "half": 0.5, "one": 1, "root2": 2**0.5, "four": 4}
    weights = {
        "table": random(50, 16),
        "gain": 1 + random(16) / 4,
        "shift": random(16, seed=1) / 4,
        **{f"w{name}": random(16, 16, seed=seed) / 4 for seed, name in enumerate("qkvo")},
        **{k: np.float32(v) for k, v in {**numbers, "lowest": LOWEST, "never": -np.inf}.items()},
    }

    def feed(seed, length=12):
        ids = np.random.default_rng(seed).integers(50, size=(1, 12))
        return {"ids": ids, "mask": (np.arange(12) < length).astype(np.int64).reshape(1, 1, 12)}

    return model(nodes, feed(0), "y", weights), feed


def bottleneck():
    """In `c`, one channel of 500 leaves the others few steps. Nothing else needs 16 bits."""
    offset = np.where(np.arange(16) == 0, 500, 0).astype(np.float32)
    nodes = [
        node("Gemm", "x w1", "a"),
        node("Tanh", "a", "b"),
        node("Gemm", "b w2 offset", "c"),
        node("Sub", "c offset_row", "d"),
        node("Tanh", "d", "e"),
        node("Gemm", "e w3", "y"),
    ]
    weights = {f"w{n}": random(16, 16, seed=n) / 4 for n in (1, 2, 3)}
    weights |= {"offset": offset, "offset_row": offset + random(32, 16) / 1000}
    source = model(nodes, {"x": random(32, 16)}, "y", weights)
    return source, lambda seed: {"x": random(32, 16, seed=seed)}


def _added(depth):
    return [node("Where", f"mask zero {depth}", "bias"), node("Add", "scores bias", "masked")]


def _added_twice(first, second):
    """The first mask is causal."""
    nodes = [node("Where", f"causal zero {first}", "early"), node("Add", "scores early", "once")]
    return [
        *nodes,
        node("Where", f"mask zero {second}", "bias"),
        node("Add", "once bias", "masked"),
    ]


def _selected_and_added(first, second):
    nodes = [node("Where", f"causal scores {first}", "once")]
    return nodes + _added_twice(first, second)[2:]


_SUBTRACTED = [node("Where", "mask zero large", "bias"), node("Sub", "scores bias", "masked")]
_PLAIN = [node("Softmax", "masked", "shares")]
_GUARDED = [
    node("Softmax", "masked", "raw"),
    node("IsNaN", "raw", "is_blind"),
    node("Where", "is_blind zero raw", "shares"),
]
_TESTED = [
    node("Softmax", "masked", "raw"),
    node("ReduceMax", "bias last", "peak"),
    node("Equal", "peak never", "is_blind"),
    node("Where", "is_blind zero raw", "shares"),
]
BLIND_ROWS = {
    "lowest": _added("lowest") + _PLAIN,
    "mild": _added("mild") + _PLAIN,
    "mild, subtracted": _SUBTRACTED + _PLAIN,
    "mild twice": _added_twice("mild", "mild") + _PLAIN,
    "mild selection and mild": _selected_and_added("mild", "mild") + _PLAIN,
    "lowest selection and mild": _selected_and_added("lowest", "mild") + _PLAIN,
    "mild and lowest": _added_twice("mild", "lowest") + _PLAIN,
    "guarded infinity": _added("never") + _GUARDED,
    "guarded lowest": _added("lowest") + _GUARDED,
    "guarded selection": [node("Where", "mask scores never", "masked"), *_GUARDED],
    "tested infinity": _added("never") + _TESTED,
    "tested lowest": _added("lowest") + _TESTED,
}


def attention(masking):
    """Each query of a feed sees as many keys as its entry in `lengths`."""

    def feed(seed, lengths=(8,) * 8):
        return {"x": random(1, 2, 8, 4, seed=seed), "mask": np.arange(8) < np.c_[list(lengths)]}

    nodes = [
        node("MatMul", "x w", "q"),
        node("Transpose", "x", "keys", perm=[0, 1, 3, 2]),
        node("MatMul", "q keys", "scores"),
        *BLIND_ROWS[masking],
        node("MatMul", "shares x", "y"),
    ]
    numbers = {"zero": 0, "mild": -1e4, "large": 1e4, "lowest": LOWEST, "never": -np.inf}
    weights = {name: np.float32(number) for name, number in numbers.items()}
    weights |= {"w": random(4, 4) / 2, "last": np.array([-1]), "causal": np.tri(8, dtype=bool)}
    return model(nodes, feed(0), "y", weights), feed


def branching():
    """The branches get inputs of very different sizes."""

    def feed(seed, flag=None):
        flag = seed % 2 == 0 if flag is None else flag
        return {"flag": np.array(flag), "x": random(32, 16, seed=seed) * (1 if flag else 50)}

    branches = {
        f"{name}_branch": body(
            [node("MatMul", f"x {name}_w", f"{name}_sum"), node("Relu", f"{name}_sum", name)],
            {},
            name,
        )
        for name in ("then", "else")
    }
    nodes = [node("If", "flag", "y", **branches)]
    weights = {"then_w": random(16, 8), "else_w": random(16, 8, seed=1)}
    return model(nodes, feed(0), "y", weights), feed


def body(nodes, inputs, outputs):
    """`inputs` has element types by name. Other values are floats."""
    infos = [
        [helper.make_tensor_value_info(name, inputs.get(name, 1), None) for name in names]
        for names in (inputs, outputs.split())
    ]
    return helper.make_graph(nodes, "body", *infos)


def normalizing():
    """A variance as the mean square less the square of the mean, where the two nearly cancel."""
    nodes = [
        node("Gemm", "x w offset", "h"),
        node("ReduceMean", "h last", "mean"),
        node("Mul", "h h", "squares"),
        node("ReduceMean", "squares last", "mean_square"),
        node("Mul", "mean mean", "square"),
        node("Sub", "mean_square square", "variance"),
        node("Sqrt", "variance", "deviation"),
        node("Div", "x deviation", "y"),
    ]
    weights = {"w": random(16, 16) / 4, "offset": np.full(16, 50, "f4"), "last": np.array([-1])}
    source = model(nodes, {"x": random(32, 16)}, "y", weights)
    return source, lambda seed: {"x": random(32, 16, seed=seed)}
