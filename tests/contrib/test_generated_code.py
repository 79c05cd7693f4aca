"""The generated kernels of com.microsoft on random models, between guard pages, on every target."""

import os

import numpy as np
import pytest

from tests.cpu.array.test_against_onnxruntime import Choices
from tests.cpu.native.harness import OTHER_TARGETS, TARGETS, check_compiles, check_native
from tests.models import check, model, node

MS = "com.microsoft"
EXAMPLES = int(os.environ.get("ORT_KERNEL_EXAMPLES", "3"))
SUMS = {"rtol": 1e-4, "atol": 5e-5}
GENERATORS = []


def generator(function):
    GENERATORS.append(function)
    return function


def contrib(c, op_type, *operands, constant=(), free=(), outputs=1, **attributes):
    """Half of the models leave some sizes free. `free` has those axes for each operand."""
    named = {f"x{n}": np.asarray(x) for n, x in enumerate(operands) if x is not None}
    names = ["" if x is None else f"x{n}" for n, x in enumerate(operands)]
    weights = {name: x for name, x in named.items() if int(name[1:]) in constant}
    feeds = {name: x for name, x in named.items() if name not in weights}
    axes = {f"x{n}": own for n, own in enumerate(free)} if c.flag() else {}
    inputs = {
        name: (x.dtype, [None if a in axes.get(name, ()) else n for a, n in enumerate(x.shape)])
        for name, x in feeds.items()
    }
    results = [f"y{n}" for n in range(outputs)]
    nodes = [node(op_type, names, results, domain=MS, **attributes)]
    return model(nodes, inputs, results, weights), feeds


def routed(c, width):
    """The tokens, the logits and the attributes of a mixture."""
    experts, length = c.randint(1, 6), c.choice([1, 1, 3, 20, 130])
    tokens = c.array(c.randint(1, 2), length, width)
    logits = c.array(len(tokens) * length, experts)
    return tokens, logits, {"k": c.randint(1, experts), "free": [(0, 1), (0,)]}


SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1, "swiglu_limit": 1.5}
SWIGLU |= {"activation_alpha": 1.702, "activation_beta": 1.0}


@generator
def experts(c):
    width, inner = c.choices([1, 5, 16, 40, 70], k=2)
    tokens, logits, attributes = routed(c, width)
    count, is_gated = logits.shape[1], c.flag()
    attributes |= SWIGLU if is_gated else {"activation_type": c.choice(["relu", "gelu", "silu"])}
    layers = [
        part
        for columns, depth in ((inner << is_gated, width), (width, inner))
        for part in (c.array(count, columns, depth) / depth**0.5, c.maybe(c.array(count, columns)))
    ]
    attributes |= {"normalize_routing_weights": c.flag(), "constant": range(2, 6)}
    return contrib(c, "MoE", tokens, logits, *layers, **attributes)


@generator
def quantized_experts(c):
    width, inner = c.choices([32, 64, 96], k=2)
    tokens, logits, attributes = routed(c, width)
    # With 8 bits in blocks, onnxruntime rounds the activations.
    count, (bits, block) = logits.shape[1], c.choice([(4, 0), (4, 16), (8, 0)])
    has_zeros, layers, zeros = block and c.flag(), [], []
    for columns, depth in ((2 * inner, width), (width, inner)):
        blocks = [depth // block] if block else []
        scales = np.abs(c.array(count, columns, *blocks)) / np.float32(2**bits * 3)
        packed = c.array(count, columns, depth * bits // 8, dtype=np.uint8)
        layers += [packed, scales, c.maybe(c.array(count, columns))]
        if has_zeros:
            zeros.append(c.array(count, columns, blocks[0] * bits // 8, dtype=np.uint8))
    attributes |= {"expert_weight_bits": bits, "normalize_routing_weights": 1, **SWIGLU}
    attributes |= {"block_size": block} if block else {}
    operands = tokens, logits, *layers, None, None, None, *zeros
    return contrib(c, "QMoE", *operands, constant=range(2, 13), **attributes)


@generator
def coded_weights(c):
    block, columns = c.choice([16, 64]), c.choice([1, 5, 32, 70])
    depth = c.choice([block, 3 * block, 40])
    codes = c.array(depth * columns // 2, dtype=np.uint8)
    operands = c.array(c.randint(1, 20), depth), codes, c.array(-(-depth * columns // block))
    layout = {"K": depth, "N": columns, "block_size": block, "quant_type": c.flag()}
    return contrib(c, "MatMulBnb4", *operands, constant=[1, 2], free=[(0,)], **layout)


@generator
def linear_attention(c):
    queries, keys, values = c.choice([(1, 1, 1), (3, 3, 3), (6, 2, 2), (2, 2, 4)])
    rule = c.choice(["linear", "gated", "delta", "gated_delta"])
    tokens, (depth, width) = c.sizes(2, 1, 4), c.choices([1, 5, 16, 64, 70], k=2)
    q, k = (c.array(*tokens, count * depth) / depth**0.5 for count in (queries, keys))
    decay = -np.abs(c.array(*tokens, values * c.choice([1, depth]))) if "gated" in rule else None
    beta = np.abs(np.tanh(c.array(*tokens, c.choice([1, values])))) if "delta" in rule else None
    past = c.maybe(c.array(tokens[0], values, depth, width))
    operands = q, k, c.array(*tokens, values * width), past, decay, beta
    attributes = {"q_num_heads": queries, "kv_num_heads": values, "update_rule": rule}
    free = [(0, 1)] * 3 + [(0,)] + [(0, 1)] * 2
    return contrib(c, "LinearAttention", *operands, free=free, outputs=2, **attributes)


@generator
def grouped_attention(c):
    (shared, group), size = c.sizes(2, 1, 3), c.choice([16, 48])
    length, held = c.choice([(1, 7), (1, 130), (3, 5), (5, 0), (110, 0)])
    batch = 1 if length > 1 and held else c.randint(1, 2)
    heads = shared * group
    total = length + held
    new = [c.array(batch, length, count * size) for count in (heads, shared, shared)]
    new = [np.concatenate(new, 2), None, None] if c.flag() else new
    past = [c.array(batch, shared, held, size) if held else None for _ in range(2)]
    attributes = {"do_rotary": c.flag(), "rotary_interleaved": c.flag(), "smooth_softmax": c.flag()}
    attributes |= {"softcap": c.choice([0.0, 1.5]), "local_window_size": c.choice([-1, 3, 100])}
    turning = [c.array(140, size // 2), c.array(140, size // 2), None]
    turning[2] = c.maybe(np.arange(length) + np.full((batch, 1), held + 2))
    operands = *new, *past, np.int32([total - 1] * batch), np.int32(total)
    operands += tuple(turning) if attributes["do_rotary"] else (None,) * 3
    bias = c.maybe(c.array(c.choice([1, batch]), c.choice([1, heads]), length, total))
    constant = [6] if bias is not None or c.flag() else []  # a bias needs a known total
    operands += bias, c.maybe(c.array(heads))
    attributes |= {"num_heads": heads, "kv_num_heads": shared, "outputs": 3}
    free = [(1,)] * 3 + [(2,)] * 2
    return contrib(c, "GroupQueryAttention", *operands, constant=constant, free=free, **attributes)


@generator
def rotary(c):
    half, heads, (batch, length) = c.choice([1, 4, 16, 20, 32]), c.randint(1, 3), c.sizes(2)
    size = 2 * half + c.choice([0, 8])
    x = c.array(*c.choice([(batch, length, heads * size), (batch, heads, length, size)]))
    positions = np.int64(c.sizes(batch * length, 0, 8)).reshape(batch, length)
    attributes = {"interleaved": c.flag(), "num_heads": heads, "rotary_embedding_dim": 2 * half}
    tables = c.array(9, half), c.array(9, half)
    return contrib(c, "RotaryEmbedding", x, positions, *tables, free=[(0,), (0,)], **attributes)


@generator
def distances(c):
    (rows, others), depth = c.choices([1, 5, 16, 70], k=2), c.randint(1, 40)
    dtype = c.choice([np.float32, np.float32, np.float64])
    operands = c.array(rows, depth, dtype=dtype), c.array(others, depth, dtype=dtype)
    options = {"constant": [1] * c.flag(), "metric": c.choice(["euclidean", "sqeuclidean"])}
    return contrib(c, "CDist", *operands, free=[(0, 1), (0,)], **options)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("generate", GENERATORS)
def test_kernel_agrees_with_onnxruntime(generate, target):
    for number in range(EXAMPLES * (4 if target == TARGETS[0] else 1)):
        c = Choices(f"{target} {number}")
        check_native(*generate(c), target=target, threads=c.randint(1, 3), **SUMS)


@pytest.mark.parametrize("generate", GENERATORS)
def test_array_tier_agrees_with_onnxruntime(generate):
    for number in range(4 * EXAMPLES):
        check(*generate(Choices(number)), providers=[("cpu", {"codegen": 0})], **SUMS)


@pytest.mark.parametrize("target", OTHER_TARGETS, ids=lambda target: target.name)
@pytest.mark.parametrize("generate", GENERATORS)
def test_kernel_compiles_for_another_cpu(generate, target):
    check_compiles([generate(Choices(0))[0]], target)
