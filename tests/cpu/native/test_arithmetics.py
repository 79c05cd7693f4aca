"""Every integer arithmetic that a target offers is exact, whether or not it is the cheapest."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from ort_cpu.arithmetic import float32, folded
from ort_cpu.arithmetic.choice import choose_arithmetic, offers_for
from ort_cpu.arithmetic.int8 import Int8
from ort_cpu.arithmetic.int8_saturating import SaturatingInt8
from ort_cpu.codegen.target import TARGETS, host_targets
from ort_cpu.kernels.arithmetic import Operands
from ort_cpu.lowering import convolution, products
from tests.cpu.native.harness import WIDTHS, check_native
from tests.cpu.native.test_contract import convolution as convolved
from tests.models import one_op


def with_outliers(*shape, spread=20, share=0.03):
    r = np.random.default_rng(0)
    usual = (r.standard_normal(shape) * spread).clip(-128, 127)
    return np.where(r.random(shape) < share, r.choice([-128, 127], shape), usual).astype(np.int8)


EACH = [
    pytest.param(name, number, id=f"{name}-{type(offer).__name__}-{offer.step_depth}")
    for name, target in host_targets().items()
    for number, offer in enumerate(offers_for(Operands.of(target, with_outliers(1, 8, 8))))
    if not target.has_adders
]


@pytest.mark.parametrize("target, number", EACH)
def test_products_are_exact_for_the_inputs_that_saturate_most(target, number):
    w = with_outliers(75, 37)
    w[:, 3], w[:, 20], w[:, 21] = 127, -128, np.resize([64, 64, 65, 64, -64, -65], 75)
    a = np.vstack([w.T > 0, w.T < 0, np.ones((1, 75))]).astype(np.uint8) * 255
    source, feeds = one_op("MatMulInteger", a, w, constant=[1])
    with mock.patch.object(products, "choose_arithmetic", lambda o: offers_for(o)[number]):
        check_native(source, feeds, target=target, expected=lambda *_: [a.astype("i") @ w])


@pytest.mark.parametrize("target, number", EACH)
def test_convolutions_are_exact(target, number):
    w = with_outliers(38, 9, 3, 2)
    x = np.random.default_rng(1).choice(np.uint8([0, 1, 128, 254, 255]), (1, 18, 5, 6))
    source, feeds = one_op("ConvInteger", x, w, constant=[1], group=2)
    exact = convolved(x.astype("i"), w.astype("i"), 2)
    with mock.patch.object(convolution, "choose_arithmetic", lambda o: offers_for(o)[number]):
        check_native(source, feeds, target=target, expected=lambda *_: [exact])


@pytest.mark.parametrize(
    "spread, kind, depth",
    [(5, SaturatingInt8, 16), (18, SaturatingInt8, 8), (32, SaturatingInt8, 4), (200, Int8, 4)],
)
def test_smaller_weights_are_summed_longer_in_16_bits(spread, kind, depth):
    avx2 = next(target for target in TARGETS if target.name == "avx2")
    weights = with_outliers(1, 64, 256, spread=spread, share=0)
    chosen = choose_arithmetic(Operands.of(avx2, weights))
    assert (type(chosen), chosen.step_depth) == (kind, depth)


@pytest.mark.parametrize("vectors", [3, 5])
def test_an_odd_number_of_vectors_holds_bfloat16_weights(vectors):
    lanes = next(iter(host_targets().values())).lanes
    w = with_outliers(300, vectors * lanes - 1).astype("f")
    a = with_outliers(23, 300).astype("f")
    source, feeds = one_op("MatMul", a, w, constant=[1])
    with mock.patch.object(float32, "panel_vectors", lambda _: vectors):
        check_native(source, feeds, expected=lambda *_: [a @ w], rtol=1e-6, atol=1)


@pytest.mark.parametrize("target", WIDTHS)
@pytest.mark.parametrize("columns", [1, 3, 5, 12, 24, 39])
def test_every_fold_of_few_columns_is_exact_on_whole_numbers(columns, target):
    a, w = with_outliers(23, 48).astype("f"), with_outliers(48, columns).astype("f")
    source, feeds = one_op("MatMul", a, w, constant=[1])
    operands = replace(Operands.of(host_targets()[target], w.T[None]), keep=id)
    for offer in folded.offers(operands):
        with mock.patch.object(products, "choose_arithmetic", return_value=offer):
            check_native(source, feeds, target=target, expected=lambda *_: [a @ w], rtol=0, atol=0)


@pytest.mark.parametrize("columns", [2304, 3070])
def test_a_token_takes_several_panels_at_a_time(columns):
    a, w = with_outliers(2, 70).view(np.uint8), with_outliers(70, columns)
    source, feeds = one_op("MatMulInteger", a, w, constant=[1], free=True)
    check_native(source, feeds, expected=lambda *_: [a.astype("i") @ w])
