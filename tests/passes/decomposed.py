"""Models of the ops that an accelerator gets only as their decompositions."""

from random import Random

import numpy as np
import onnx

from tests.contrib.test_attention import STEPS, grouped
from tests.models import one_op, random

MS = "com.microsoft"


def einsum(seed):
    """Up to three operands, with diagonals, an ellipsis and sizes of 1 that broadcast."""
    rng = Random(seed)
    sizes = {label: rng.randint(2, 4) for label in "abcd"}
    terms = [rng.choices("abcd", k=rng.randint(1, 3)) for _ in range(rng.choice([1, 2, 2, 2, 3]))]
    used = sorted({label for term in terms for label in term})
    result, dots = rng.sample(used, rng.randint(0, len(used))), rng.choice(["", "", "..."])
    shapes = [[rng.choice([1, 2])] * bool(dots) + [sizes[k] for k in term] for term in terms]
    equation = ",".join(dots + "".join(term) for term in terms)
    equation += rng.choice(["", *[f"->{dots}{''.join(result)}"] * 3])
    operands = [random(*shape, seed=index) for index, shape in enumerate(shapes)]
    constant = range(rng.randint(1, 3), len(terms))
    return one_op("Einsum", *operands, equation=equation, constant=constant, free=seed % 2)


def matmul_n_bits(seed):
    rng = Random(seed)
    bits, depth, columns = (4, 8, 2)[seed % 3], rng.choice([32, 40, 64]), 6
    blocks = -(-depth // 16)
    packed = random(columns, blocks, 2 * bits, dtype=np.uint8)
    zeros = [None, random(columns, -(-blocks * bits // 8), dtype=np.uint8)]
    zeros += [random(columns, blocks) + 8] * (bits == 4)
    operands = random(2, 3, depth), packed, random(columns, blocks) / 2**bits, rng.choice(zeros)
    return one_op(
        "MatMulNBits",
        *(*operands, None, rng.choice([None, random(columns)])),
        K=depth,
        N=columns,
        bits=bits,
        block_size=16,
        domain=MS,
        constant=range(1, 6),
        free=seed % 2,
    )


_FORMS = [
    {},
    {"packed": True, "do_rotary": 1},
    {"do_rotary": 1, "rotary_interleaved": 1, "scale": 0.1},
    {"local_window_size": 2, "softcap": 1.5},
    {"extras": [None, None, random(4)]},
    {"smooth_softmax": 1},
    {"causal": 0},
]
_STEPS = [*STEPS.values(), (1, 9, [5, 3]), (4, 8, [4, 4])]  # the last in a cache with room


def group_query_attention(seed, **attributes):
    step, form = _STEPS[seed % len(_STEPS)], _FORMS[seed % len(_FORMS)]
    source, feeds = grouped(
        *step, **{"free": seed % 4 == 3, "constant": [6, 7, 8], **form, **attributes}
    )
    for name in ("x3", "x4"):  # what lies beyond the tokens is not defined
        for cache, end in zip(feeds[name], step[2], strict=True):
            cache[:, end - step[0] :] = 0
    model = onnx.load_from_string(source)
    for declared in model.graph.input:  # only the batch and the lengths are ever free
        shape = feeds[declared.name].shape
        for axis in {3: [2], 4: [1, 3]}.get(len(shape), []):
            declared.type.tensor_type.shape.dim[axis].dim_value = shape[axis]
    return model.SerializeToString(), feeds
