"""Mixtures of experts and gated recurrent layers, against onnxruntime."""

import numpy as np
import pytest

from ort_core.errors import Fail
from tests.cpu.native.harness import check_native, native_session
from tests.models import assert_same, check, model, node, one_op, oracle, random

MS = "com.microsoft"
X, TOKENS, LOGITS = random(2, 3, 8), random(2, 3, 32), random(6, 4)
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1, "swiglu_limit": 1.5}
SWIGLU |= {"activation_alpha": 1.702, "activation_beta": 1.0}


def check_op(op_type, *operands, **attributes):
    check(*one_op(op_type, *operands, domain=MS, **attributes), atol=1e-4)


@pytest.mark.parametrize("normalize", [0, 1])
@pytest.mark.parametrize("activation", ["relu", "gelu", "silu", "identity", "swiglu"])
def test_mixture_of_experts(activation, normalize):
    attributes = SWIGLU if activation == "swiglu" else {"activation_type": activation}
    inner = 32 if activation == "swiglu" else 16
    layers = random(4, inner, 32) / 6, random(4, inner), random(4, 32, 16) / 4, random(4, 32)
    check_op("MoE", TOKENS, LOGITS, *layers, k=2, normalize_routing_weights=normalize, **attributes)


@pytest.mark.parametrize(
    ("bits", "block", "has_zeros"), [(4, 0, 0), (8, 0, 0), (4, 16, 0), (4, 16, 1)]
)
def test_quantized_mixture_of_experts(bits, block, has_zeros):
    """onnxruntime's CPU kernel normalizes the routing weights even if it is told not to."""

    def layer(columns):
        scales = np.abs(random(4, columns, *[2] * bool(block))) / 2 ** (bits + 1)
        return random(4, columns, 4 * bits, dtype=np.uint8), scales, random(4, columns)

    zeros = [random(4, columns, 1, dtype=np.uint8) for columns in (64, 32)] * has_zeros
    operands = TOKENS, LOGITS, *layer(64), *layer(32), None, None, None, *zeros
    attributes = {"k": 2, "expert_weight_bits": bits, "normalize_routing_weights": 1}
    attributes |= {"block_size": block} if block else {}
    check_op("QMoE", *operands, constant=range(2, len(operands)), **attributes, **SWIGLU)


def mixture(dtype=np.float32):
    """With a free number of tokens."""
    weights = {"w": random(4, 16, 32, dtype=dtype) / 6, "v": random(4, 32, 16, dtype=dtype) / 4}
    nodes = [node("MoE", ["x", "logits", "w", "", "v"], "y", domain=MS, k=2)]
    return model(nodes, {"x": (dtype, [None, 32]), "logits": (dtype, [None, 4])}, "y", weights)


def test_mixture_in_float16():
    feeds = {"x": random(6, 32, dtype=np.float16), "logits": LOGITS.astype(np.float16)}
    (expected,) = oracle(mixture(), {name: np.float32(x) for name, x in feeds.items()})
    wanted = [expected.astype(np.float16)]
    check_native(mixture(np.float16), feeds, expected=lambda *_: wanted, rtol=2e-3, atol=2e-3)


def test_mixture_with_no_tokens_bad_logits_or_too_few_of_them():
    session, x, logits = native_session(mixture()), random(6, 32), LOGITS.copy()
    assert session.run(None, {"x": x[:0], "logits": logits[:0]})[0].shape == (0, 32)
    (expected,) = oracle(mixture(), {"x": x, "logits": logits})
    logits[0] = np.nan
    assert_same(session.run(None, {"x": x, "logits": logits})[0][1:], expected[1:])
    with pytest.raises(Fail, match="differ"):
        session.run(None, {"x": x, "logits": logits[:5]})


@pytest.mark.parametrize("layout", [0, 1])
def test_multimodal_rotary_embedding(layout):
    positions = np.int64(random(3, 2, 3, dtype=np.uint8) % 9)
    operands = TOKENS, positions, random(9, 8), random(9, 8, seed=1)
    check_op(
        "MRotaryEmbedding",
        *operands,
        mrope_section=[4, 2, 2],
        mrope_layout=layout,
        scale=0.5,
        num_heads=2,
    )


@pytest.mark.parametrize(("queries", "keys", "values"), [(2, 2, 2), (4, 2, 2), (2, 2, 4)])
def test_linear_attention(queries, keys, values):
    q = random(2, 3, 4 * queries)
    k = random(2, 3, 4 * keys, seed=1) / 2
    v = random(2, 3, 5 * values)
    gates = -np.abs(random(2, 3, values)), np.abs(np.tanh(random(2, 3, values, seed=1)))
    operands = q, k, v, random(2, values, 4, 5), *gates
    check_op("LinearAttention", *operands, q_num_heads=queries, kv_num_heads=values, outputs=2)


@pytest.mark.parametrize("wanted", ["y", "state", "y state"])
def test_linear_attention_with_some_outputs_and_any_lengths(wanted):
    heads = {"q_num_heads": 2, "kv_num_heads": 2, "update_rule": "linear"}
    nodes = [node("LinearAttention", "q k v past", "y state", domain=MS, **heads)]
    feeds = {name: random(2, 3, 8, seed=ord(name)) for name in "qkv"}
    inputs = dict.fromkeys(feeds, (np.float32, [2, None, 8])) | {"past": random(2, 2, 4, 4)}
    source, past = model(nodes, inputs, wanted), {"past": inputs["past"]}
    session = check_native(source, feeds | past)
    after_none = {"y": feeds["v"][:, :0], "state": past["past"]}
    found = session.run(None, {name: x[:, :0] for name, x in feeds.items()} | past)
    assert_same(found, [after_none[name] for name in wanted.split()])
    with pytest.raises(Fail, match="differ"):
        session.run(None, feeds | past | {"k": feeds["k"][:, :2]})


def test_causal_convolution():
    operands = X, random(3, 1, 4), random(3), random(2, 3, 3)
    check_op("CausalConvWithState", *operands, activation="silu", outputs=2)


def test_gates():
    other = random(2, 3, 8, seed=1)
    check_op("LinearAttentionGate", X, random(8), random(8, seed=1), other, outputs=2)
    check_op("GatedAdd", X, other, random(2, 3, 1))
    for activation in ("silu", "sigmoid"):
        check_op("GatedRMSNorm", X, random(4), other, activation=activation, free=True)
