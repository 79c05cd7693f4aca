"""Winograd's method with compact filters, with inputs that are not finite, and in integers."""

from unittest import mock

import numpy as np
import pytest

from ort_cpu.arithmetic.paired import Paired
from ort_cpu.codegen.host import host_architecture
from ort_cpu.kernels.winograd import Winograd
from ort_cpu.kernels.winograd_compact import CompactWinograd
from ort_cpu.lowering.builder import RegionBuilder
from ort_cpu.passes import winograd as winograd_choice
from tests.cpu.array.test_against_onnxruntime import Choices
from tests.cpu.native.generators import winograd
from tests.cpu.native.harness import PAIRING_TARGETS, TARGETS, check_native
from tests.cpu.native.test_contract import convolution as convolved
from tests.models import model, node, one_op, random

x64_only = pytest.mark.skipif(host_architecture() != "x86_64", reason="this machine is not x64")


@pytest.fixture
def kernels():
    """The types of the kernels that sessions plan, and of their arithmetics, once a node."""
    planned, seen, add = [], set(), RegionBuilder.add

    def record(region, work, *failure):
        kinds = tuple(map(type, (work.kernel, getattr(work.kernel, "arithmetic", None))))
        if (region.node, kinds) not in seen:
            seen.add((region.node, kinds))
            planned.extend(kinds)
        add(region, work, *failure)

    with mock.patch.object(RegionBuilder, "add", record):
        yield planned


@pytest.mark.parametrize("target", TARGETS)
def test_compact_filters_agree_with_onnxruntime(target, kernels):
    with mock.patch.object(winograd_choice, "_MAX_GROWTH", 0):
        for number in range(10):
            source, feeds, options = winograd(choices := Choices(f"compact {target} {number}"))
            check_native(source, feeds, target=target, threads=choices.randint(1, 3), **options)
    assert CompactWinograd in kernels
    assert Winograd not in kernels


@pytest.mark.parametrize("target", PAIRING_TARGETS)
@pytest.mark.parametrize("seed", range(6))
def test_paired_products_agree_with_onnxruntime(seed, target, kernels):
    c = Choices(seed)
    (taps, channels), filters = (
        c.choice([(3, 200), (5, 192), (7, 96), (11, 128)]),
        c.choice([128, 160]),
    )
    x, w = c.array(2, channels, c.choice([500, 700])), c.array(filters, channels, taps) / 30
    w[:5] *= c.choice([1, 1e-3])
    x[1, :, 50:80] = c.choice([0, 1e-20, np.nan])
    source, feeds = one_op("Conv", x, w, constant=[1], free=c.flag(), dilations=[c.choice([1, 3])])
    check_native(source, feeds, target=target, threads=c.choice([1, 2, 16]), rtol=1e-4, atol=1e-4)
    assert Winograd in kernels
    assert Paired in kernels


def test_few_tiles_are_divided_by_phase_among_many_threads(kernels):
    for number in range(8):
        source, feeds, options = winograd(c := Choices(f"phases {number}"))
        check_native(source, feeds, target=c.choice(TARGETS), threads=c.choice([5, 16]), **options)
    assert Winograd in kernels


def layers(widths, sizes):
    taps, pads = [3] * len(sizes), [1, 1] * len(sizes)
    nodes = [node("Conv", f"v{n} w{n}", f"v{n + 1}", pads=pads) for n in range(len(widths) - 1)]
    weights = {f"w{n}": random(widths[n + 1], widths[n], *taps) / 30 for n in range(len(nodes))}
    return model(nodes, {"v0": (np.float32, [1, widths[0], *sizes])}, f"v{len(nodes)}", weights)


def test_the_largest_layers_are_compact_once_the_filters_have_grown_enough(kernels):
    with mock.patch.object(winograd_choice, "_MAX_GROWTH", 1 << 20):
        source = layers([256, 128, 64, 64], [24, 24])
        check_native(source, {"v0": random(1, 256, 24, 24)}, rtol=1e-4, atol=1e-4)
    found = [kind for kind in kernels if issubclass(kind, Winograd)]
    assert found == [CompactWinograd, CompactWinograd, Winograd]


@pytest.mark.parametrize("growth", [0, 1 << 30])
@pytest.mark.parametrize("sizes", [[200], [24, 24]])
@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf])
def test_what_is_not_finite_reaches_only_its_own_windows(odd, sizes, growth, kernels):
    clean = random(1, 128, *sizes)
    spoilt = clean.copy()
    spoilt[0, 5, *[9] * len(sizes)] = odd
    with mock.patch.object(winograd_choice, "_MAX_GROWTH", growth):
        feeds = {"v0": spoilt}, {"v0": clean}
        source, threads = layers([128, 128], sizes), 2 if odd > 0 else 7
        session = check_native(source, *feeds, threads=threads, rtol=1e-4, atol=1e-4)
    assert any(issubclass(kind, Winograd) for kind in kernels)
    assert (~np.isfinite(session.run(None, feeds[0])[0])).sum() == 128 * 3 ** len(sizes)


def check_exact(x, w, target, group=1, threads=2, free=False, zero_point=0):
    inputs = x, w, np.uint8(zero_point)
    source, feeds = one_op("ConvInteger", *inputs, constant=[1, 2], group=group, free=free)
    exact = convolved(x.astype(float) - zero_point, w.astype(float), group).astype("i")
    check_native(source, feeds, target=target, threads=threads, expected=lambda *_: [exact])


@x64_only
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("growth", [0, 1 << 30])
def test_integers_are_exact(growth, target, kernels):
    c, r = Choices(f"{target} {growth}"), np.random.default_rng(growth)
    window = c.choice([(3, 3), (3, 3), (1, 3), (3,), (7,), (11,)])
    sizes, group = c.sizes(2, 10, 19)[-len(window) :], c.randint(1, 2)
    channels, filters = c.choice([32, 64] if len(window) == 1 else [7, 34]), c.choice([16, 70])
    x = r.choice(np.uint8([0, 1, 128, 255, 255]), (2, group * channels, *np.add(sizes, window)))
    w = r.choice(np.int8([-128, -3, 0, 50, 127]), (group * filters, channels, *window))
    w[0], w[1] = -128, 127
    with mock.patch.multiple(winograd_choice, _MAX_GROWTH=growth, _WORTHWHILE=99):
        check_exact(x, w, target, group, c.choice([1, 2, 16]), c.flag(), c.choice([0, 77]))
    assert (Winograd if growth else CompactWinograd) in kernels


@x64_only
@pytest.mark.parametrize("channels", [114, 115])
def test_sums_too_large_for_large_tiles_get_smaller_ones(channels, kernels):
    """With 114 channels they just fit the 26 bits that tiles of 4 by 4 outputs leave."""
    x, w = np.full((1, channels, 26, 26), 255, np.uint8), np.full((64, channels, 3, 3), -128, "b")
    with mock.patch.object(winograd_choice, "_WORTHWHILE", 99):
        check_exact(x, w, "")
    assert Winograd in kernels


@pytest.mark.parametrize("free", [False, True])
def test_dilated_filters_see_only_their_own_pixels(free, kernels):
    x, w = random(2, 64, 35, 43), random(64, 64, 3, 3) / 30
    x[1, 5, 17, 20], spread = np.nan, np.zeros((64, 64, 5, 7))
    spread[..., ::2, ::3] = w
    exact = convolved(np.nan_to_num(x).astype(float), spread).astype("f")
    exact[1, :, 13:18:2, 14:21:3] = np.nan
    source, feeds = one_op("Conv", x, w, constant=[1], free=free, dilations=[2, 3])
    check_native(source, feeds, threads=3, expected=lambda *_: [exact], rtol=1e-4, atol=1e-4)
    assert Winograd in kernels
