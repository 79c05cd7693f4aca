"""The attention ops of com.microsoft, and its other layers of language models."""

from functools import partial

import numpy as np

from benchmarks.op_cases.contrib_floats import padding_mask, weights
from benchmarks.op_cases.contrib_quantized import integer_weights, scales
from benchmarks.op_cases.forms import Op, Weight, contrib, values

HEAD = 64


def heads(s):
    return max(s.channels // 8, 2)


def sequence(s, length, batch=1, seed=0, dtype="f4"):
    return values(batch, length, heads(s) * HEAD, seed=seed, dtype=dtype)


def cache(s, length, seed=0):
    return values(1, heads(s), length, HEAD, seed=seed)


# For each form: the batch, the new tokens, the mask, the past and other attributes.
SELF_ATTENTION = {
    "": lambda s: (4, s.side, None, None, {}),
    "with lengths": lambda s: (4, s.side, padding_mask(4, s.side).sum(1, "i4"), None, {}),
    "with a mask": lambda s: (4, s.side, padding_mask(4, s.side), None, {}),
    "of a prompt": lambda s: (1, s.n // 2, None, None, {"unidirectional": 1}),
    "with a past": lambda s: (
        1,
        1,
        padding_mask(1, s.n + 1),
        np.stack([cache(s, s.n), cache(s, s.n, 1)]),
        {"unidirectional": 1},
    ),
}


def attention(s, form):
    (batch, length, mask, past, attributes), width = form(s), heads(s) * HEAD
    projection = weights(width, 3 * width), Weight(values(3 * width))
    attributes |= {"num_heads": heads(s), "outputs": 1 + (past is not None)}
    return Op(sequence(s, length, batch), *projection, mask, past, **attributes)


def quantized_attention(s, form):
    (batch, length, mask, past, attributes), width = form(s), heads(s) * HEAD
    x = sequence(s, length, batch, dtype="u1")
    projection = integer_weights(width, 3 * width), Weight(values(3 * width))
    parameters = np.array(0.02, "f4"), 0.001, mask, np.array(128, "u1"), np.int8(0)
    attributes |= {"num_heads": heads(s), "outputs": 1 + (past is not None)}
    return Op(x, *projection, *parameters, past, **attributes)


def multi_head_attention(s, form):
    batch, length, mask, past, attributes = form(s)
    new = [sequence(s, length, batch, seed) for seed in range(3)]
    attributes |= {"num_heads": heads(s), "outputs": 1 if past is None else 3}
    bias = Weight(values(3 * heads(s) * HEAD))
    return Op(*new, bias, mask, None, *([] if past is None else past), **attributes)


for _label, _form in SELF_ATTENTION.items():
    contrib("Attention", partial(attention, form=_form), _label)
    contrib("QAttention", partial(quantized_attention, form=_form), _label)
    contrib("MultiHeadAttention", partial(multi_head_attention, form=_form), _label)
contrib(
    "MultiHeadAttention",
    lambda s: Op(sequence(s, 1), cache(s, s.n), cache(s, s.n, 1), num_heads=heads(s)),
    "of an encoder's cache",
)
contrib(
    "MultiHeadAttention",
    lambda s: Op(
        *(sequence(s, s.side, 4, seed) for seed in range(3)),
        None,
        padding_mask(4, s.side),
        values(1, heads(s), s.side, s.side),
        num_heads=heads(s),
    ),
    "with a bias",
)


def rotary_tables(s, dtype="f4"):
    return [Weight(values(2 * s.n, HEAD // 2, seed=seed, dtype=dtype)) for seed in range(2)]


def grouped_attention(s, tokens, dtype="f4", **attributes):
    (length, held), shared = tokens(s), heads(s) // 2
    query = values(1, length, 4 * shared * HEAD, dtype=dtype)
    new = [values(1, length, shared * HEAD, seed=seed, dtype=dtype) for seed in (1, 2)]
    past = [values(1, shared, held, HEAD, seed=seed, dtype=dtype) for seed in (1, 2)]
    ends = np.int32([held + length - 1]), np.array(held + length, "i4")
    tables = rotary_tables(s, dtype) if attributes.get("do_rotary") else []
    attributes |= {"num_heads": 4 * shared, "kv_num_heads": shared, "outputs": 3}
    return Op(query, *new, *past, *ends, *tables, **attributes)


GROUPED = {
    "with a smooth softmax": {"smooth_softmax": 1},
    "": {},
    "rotated": {"do_rotary": 1},
    "in a window": {"local_window_size": 128},
    "capped": {"softcap": 50.0},
    "of float16": {"dtype": "f2"},
}
STEPS = {"of a prompt": lambda s: (s.n // 2, 0), "of a token": lambda s: (1, s.n)}
for _step, _tokens in STEPS.items():
    for _label, _options in GROUPED.items():
        _build = partial(grouped_attention, tokens=_tokens, **_options)
        contrib("GroupQueryAttention", _build, f"{_step} {_label}".strip())

for _label, _interleaved in {"": 0, "interleaved": 1}.items():
    contrib(
        "RotaryEmbedding",
        lambda s, interleaved=_interleaved: Op(
            sequence(s, s.n), np.arange(s.n)[None], *rotary_tables(s), interleaved=interleaved
        ),
        _label,
    )
contrib(
    "MRotaryEmbedding",
    lambda s: Op(
        sequence(s, s.n),
        s.indices(3, 1, s.n),
        *rotary_tables(s),
        mrope_section=[8, 12, 12],
        num_heads=heads(s),
    ),
)


def linear_attention(s, length):
    count, size = 2 * heads(s), s.side
    query, key, value = (values(1, length(s), count * size, seed=seed) for seed in range(3))
    gates = -abs(values(1, length(s), count)), abs(np.tanh(values(1, length(s), count, seed=1)))
    operands = query, key / np.float32(size**0.5), value, values(1, count, size, size), *gates
    return Op(*operands, q_num_heads=count, kv_num_heads=count, outputs=2)


def causal_convolution(s, length):
    width = 4 * s.n
    operands = values(1, width, length(s)), weights(width, 1, 4), Weight(values(width))
    return Op(*operands, values(1, width, 3), activation="silu", outputs=2)


EXPERTS = 8
ROUTING = {"k": 2, "normalize_routing_weights": 1, "activation_type": "swiglu", "swiglu_fusion": 1}


def mixture(s, length):
    layers = weights(EXPERTS, s.n, s.n), None, weights(EXPERTS, s.n, s.n // 2), None
    return Op(values(1, length(s), s.n), values(length(s), EXPERTS), *layers, **ROUTING)


def quantized_mixture(s, length, block=0):
    def layer(depth):
        blocks = [depth // block] if block else []
        packed = Weight(values(EXPERTS, s.n, depth // 2, dtype="u1"))
        return packed, scales(EXPERTS, s.n, *blocks), Weight(values(EXPERTS, s.n))

    operands = values(1, length(s), s.n), values(length(s), EXPERTS), *layer(s.n), *layer(s.n // 2)
    layout = {"expert_weight_bits": 4} | ({"block_size": block} if block else {})
    return Op(*operands, **layout, **ROUTING)


for _label, _length in {"of a prompt": lambda s: s.side, "of a token": lambda s: 1}.items():
    contrib("LinearAttention", partial(linear_attention, length=_length), _label)
    contrib("CausalConvWithState", partial(causal_convolution, length=_length), _label)
    contrib("MoE", partial(mixture, length=_length), _label)
    contrib("QMoE", partial(quantized_mixture, length=_length), _label)
    contrib(
        "QMoE",
        lambda s, length=_length: quantized_mixture(s, length, min(32, s.n // 2)),
        f"{_label} in blocks",
    )
