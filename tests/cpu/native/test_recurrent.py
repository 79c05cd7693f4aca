"""Recurrent layers with 8-bit weights, and with lengths that do not fit."""

import numpy as np
import pytest

import ort_core
from tests.cpu.array.test_against_onnxruntime import Choices
from tests.cpu.native.harness import TARGETS, check_native, native_session
from tests.models import assert_same, one_op, oracle, random


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("seed", range(4))
def test_quantized_lstm_agrees_with_onnxruntime(seed, target):
    c = Choices(f"{seed} {target}")
    direction, units = c.choice(["forward", "reverse", "bidirectional"]), c.choice([3, 16, 50])
    count, (times, batch, features) = 1 + (direction == "bidirectional"), c.sizes(3, 1, 14)
    columns = c.choice([(count,), (count, 4 * units)])
    dtype, zero = c.choice([("i1", 0), ("u1", 128)])

    def quantized(depth):
        levels = (c.array(count, depth, 4 * units) * 20).clip(-60, 60).round() + zero
        scales = (1 + np.abs(c.array(*columns))) / np.float32(60 * depth**0.5)
        return levels.astype(dtype), scales, np.full(columns, zero, dtype)

    (w, *w_parameters), (r, *r_parameters) = quantized(features), quantized(units)
    source, feeds = one_op(
        "DynamicQuantizeLSTM",
        *(c.array(times, batch, features), w, r, c.maybe(c.array(count, 8 * units))),
        c.maybe(np.int32(c.sizes(batch, 1, times))),
        *(c.maybe(np.tanh(c.array(count, batch, units))) for _ in range(2)),
        *(None, *w_parameters, *r_parameters),
        domain="com.microsoft",
        hidden_size=units,
        direction=direction,
        constant=[1, 2, 3, 8, 9, 10, 11],
        outputs=3,
        free=c.flag(),
    )
    check_native(source, feeds, target=target, atol=2e-2)  # both round the state, on other scales
    on_arrays = ort_core.InferenceSession(source, providers=[("cpu", {"codegen": 0})])
    assert_same(on_arrays.run(None, feeds), oracle(source, feeds), atol=4e-2)  # it rounds nothing


@pytest.mark.parametrize("length", [-1, 5])
def test_a_length_beyond_the_sequence_fails_the_run(length):
    operands = random(4, 2, 3), random(1, 8, 3), random(1, 8, 8), None, np.int32([2, length])
    source, feeds = one_op("RNN", *operands, hidden_size=8, constant=[1, 2])
    with pytest.raises(ort_core.InvalidArgument, match="sequence_lens is out of range for 4 steps"):
        native_session(source).run(None, feeds)
