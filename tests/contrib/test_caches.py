"""Layers whose state is ragged, shared, sparse, quantized or windowed, against onnxruntime."""

import numpy as np
import onnxruntime
import pytest

from benchmarks.oracle import plain_session
from tests.contrib.checks import MS, check_everywhere
from tests.models import assert_same, one_op, random, session

i32, f32 = np.int32, np.float32
OFFSETS = i32([0, 4, 5, 12])


@pytest.mark.parametrize("form", [{}, {"dilation": 2, "activation": "silu"}])
def test_ragged_causal_convolution(form):
    x, w, state = random(12, 5), random(5, 1, 3), random(3, 5, 2 * form.get("dilation", 1))
    name = "VarlenCausalConvWithState"
    check_everywhere(name, x, w, OFFSETS, None, state, outputs=2, constant=[1], **form)
    captures = {"state_update_capacity": 8, "outputs": 3, "constant": [1], **form}
    check_everywhere(name, x, w, OFFSETS, random(5), state, i32([2, 3, 9]), **captures)


@pytest.mark.parametrize("channels", [(6,), (2, 3)])
def test_causal_convolution_with_its_channels_last(channels):
    for state in None, random(2, 2, *channels):
        operands = random(2, 5, *channels), random(6, 1, 3), random(6), state
        form = {"channels_last": 1, "outputs": 2, "constant": [1]}
        check_everywhere("CausalConvWithState", *operands, **form)


def delta_net_operands(tokens, rule="gated_delta", per_key=False):
    """Query, key and value, and then decay and beta."""
    decay = -np.abs(random(*tokens, 4, *[8] * per_key)) if "gated" in rule else None
    beta = np.abs(random(*tokens, 4, seed=1)) / 3 if "delta" in rule else None
    heads = random(*tokens, 2, 8), random(*tokens, 2, 8, seed=1) / 3, random(*tokens, 4, 6)
    return heads, (decay, beta)


STATE = random(3, 4, 6, 8)


@pytest.mark.parametrize("rule", ["linear", "gated", "delta", "gated_delta"])
@pytest.mark.parametrize(
    ("tokens", "offsets", "state"),
    [((12,), OFFSETS, None), ((12,), None, STATE), ((3, 4), None, STATE)],
)
def test_gated_delta_net(rule, tokens, offsets, state):
    heads, gates = delta_net_operands(tokens, rule)
    check_everywhere("GatedDeltaNet", *heads, offsets, *gates, state, update_rule=rule, outputs=2)


@pytest.mark.parametrize(("gate", "per_key"), [("softplus", False), ("sigmoid", True)])
def test_gated_delta_net_with_packed_heads_and_fused_gates(gate, per_key):
    heads, gates = delta_net_operands((12,), per_key=per_key)
    packed = np.hstack([x.reshape(12, -1) for x in heads])
    packed[3] *= 1e-4
    operands = packed, None, None, OFFSETS, *gates, STATE, random(4), random(4 * 8**per_key)
    form = {"gate_activation": gate, "beta_activation": "sigmoid", "qk_l2_norm": 1, "scale": 0.4}
    check_everywhere("GatedDeltaNet", *operands, outputs=2, **form)


@pytest.mark.parametrize("is_active", [0, 1])
@pytest.mark.parametrize(
    ("rule", "per_key"), [("gated_delta", True), ("delta", False), ("gated", False)]
)
def test_gated_delta_net_captures_its_first_steps(rule, per_key, is_active):
    heads, gates = delta_net_operands((12,), rule, per_key)
    operands = *heads, OFFSETS, *gates, STATE, None, None, i32([2, 1, 5]), i32([is_active])
    form = {"state_update_capacity": 2, "update_rule": rule, "outputs": 3}

    def specified(results):  # the second request has one token
        return [*results[:2], results[2][::2]]

    check_everywhere("GatedDeltaNet", *operands, specified=specified, **form)


QKV = [random(4, 1, 8, seed=seed) for seed in range(3)]
CACHES = [random(4, 2, 6, 4, seed=seed) for seed in range(2)]
BEAMS = (random(2, 2, 6, dtype=np.uint8) % 2).astype(i32)
MASK = i32([[1, 1, 1, 1], [0, 1, 1, 1], [1, 0, 1, 1], [1, 1, 1, 1]])


@pytest.mark.parametrize("beams", [None, BEAMS])
def test_decoder_attention_over_a_shared_cache(beams):
    extras = MASK, random(1, 2, 1, 4), *CACHES, i32([3])
    operands = *QKV, *extras, None if beams is None else i32([2]), beams, random(24)
    form = {"num_heads": 2, "past_present_share_buffer": 1, "outputs": 3}
    check_everywhere("DecoderMaskedMultiHeadAttention", *operands, **form)


def test_decoder_attention_over_an_encoders_cache():
    form = {"num_heads": 2, "scale": 0.3}
    check_everywhere("DecoderMaskedMultiHeadAttention", QKV[0], *CACHES, **form)


def test_attention_with_no_past_has_no_buffer_to_share():
    form = {"num_heads": 2, "past_present_share_buffer": 1}
    check_everywhere("Attention", QKV[0], random(8, 24), random(24), **form)


def test_multi_head_attention_over_a_shared_cache():
    operands = *QKV, random(24), MASK, None, *CACHES, i32([3]), BEAMS
    check_everywhere("MultiHeadAttention", *operands, num_heads=2, outputs=3)


@pytest.mark.parametrize(("length", "totals"), [(40, [40, 40]), (1, [33, 33]), (5, [50, 50])])
@pytest.mark.parametrize("is_packed", [False, True])
def test_sparse_attention(length, totals, is_packed):
    qkv = [random(2, length, heads * 16, seed=seed) for seed, heads in enumerate((4, 2, 2))]
    qkv = [np.concatenate(qkv, 2), None, None] if is_packed else qkv
    caches = [random(2, 2, 64, 16, seed=seed) for seed in range(2)]
    rows = i32([[0, 1, 3, 5, 8], [0, 1, 3, 6, 9]])
    columns = i32([[0, 0, 1, 1, 2, 1, 2, 3, -1], [0, 0, 1, 0, 1, 2, 0, 2, 3]])
    tables = np.cos(random(64, 8)), np.sin(random(64, 8))
    operands = *qkv, *caches, rows, columns, i32(max(totals)), i32(totals), *tables
    form = {"num_heads": 4, "kv_num_heads": 2, "sparse_block_size": 16, "do_rotary": 1}
    source, feeds = one_op("SparseAttention", *operands, domain=MS, outputs=3, **form)
    y, *presents = session(source).run(None, feeds)
    longer = {"x7": i32(60), "x8": i32([totals[0], 60])}  # which must not change the first row
    assert_same(session(source).run(None, feeds | longer)[0][0], y[0])
    theirs = plain_session(source)  # it needs each present bound to its past
    binding, bound = theirs.io_binding(), {}
    for name, array in feeds.items():
        bound[name] = onnxruntime.OrtValue.ortvalue_from_numpy(np.array(array))
        binding.bind_ortvalue_input(name, bound[name])
    binding.bind_output("y0")
    binding.bind_ortvalue_output("y1", bound["x3"])
    binding.bind_ortvalue_output("y2", bound["x4"])
    theirs.run_with_iobinding(binding)
    expected, *written = binding.copy_outputs_to_cpu()
    assert_same(y, expected)
    for row, total in enumerate(totals):
        assert_same([x[row, :, :total] for x in presents], [x[row, :, :total] for x in written])


GROUPS = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3}


@pytest.mark.parametrize(("bits", "dtype"), [(8, np.int8), (4, np.uint8)])
@pytest.mark.parametrize("kind", ["PER_TENSOR", "PER_CHANNEL"])
@pytest.mark.parametrize(("length", "past"), [(5, 0), (1, 6), (3, 4)])
def test_a_quantized_cache(bits, dtype, kind, length, past):
    """The new keys lie next to the levels, since onnxruntime attends to the rounded ones."""
    shape = (1, 2, 1, 16) if kind == "PER_CHANNEL" else (1,)
    scale = (np.abs(random(*shape)) + f32(1)) / f32(2**bits)
    new = (random(1, length, 32, dtype=np.int8, seed=seed) >> 8 - bits for seed in range(2))
    new = [f32(levels + 1e-4) * scale.ravel() for levels in new]
    caches = [random(1, 2, past, 2 * bits, dtype=dtype, seed=seed) for seed in range(2)]
    lengths = i32([past + length - 1]), i32(past + length)
    operands = random(1, length, 64), *new, *caches, *lengths, *[None] * 5, scale, scale
    form = {"k_quant_type": kind, "v_quant_type": kind, "kv_cache_bit_width": bits}
    check_everywhere("GroupQueryAttention", *operands, atol=1e-4, **GROUPS, **form)


@pytest.mark.parametrize("capacity", [4, 6])
@pytest.mark.parametrize(("length", "total"), [(3, 3), (9, 9), (1, 5), (1, 7), (1, 12), (8, 19)])
def test_a_cache_that_holds_only_a_window(capacity, length, total):
    qkv = [random(1, length, heads * 16, seed=seed) for seed, heads in enumerate((4, 2, 2))]
    caches = [random(1, 2, capacity, 16, seed=seed) for seed in range(2)]
    tables = np.cos(random(20, 8)), np.sin(random(20, 8))
    operands = *qkv, *caches, i32([total - 1]), i32(total), *tables
    form = {"sliding_window_cache": 1, "local_window_size": 4, "do_rotary": 1}

    def specified(results):
        return [results[0], *(cache[:, :, : min(total, 4)] for cache in results[1:])]

    check_everywhere("GroupQueryAttention", *operands, specified=specified, **GROUPS, **form)
