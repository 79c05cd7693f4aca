"""Values that stay on the device, and the provider's other name."""

import numpy as np
import pytest

import ort_core
from ort_core import OrtValue, errors, genai
from ort_dml.webgpu.arrays import WebGpuArray
from plugins.dml.tests.cases import NO_FALLBACK
from tests.genai import tiny
from tests.models import assert_same, check, model, node, one_op, oracle, random, session
from tests.session.test_shared_buffers import caches, grouped_attention, run, step


@pytest.fixture
def transfers(monkeypatch):
    """The values that are read back."""
    seen, numpy = [], WebGpuArray.numpy
    monkeypatch.setattr(WebGpuArray, "numpy", lambda self: seen.append(self) or numpy(self))
    return seen


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8, np.int64])
def test_a_value_passes_between_sessions(webgpu, transfers, dtype):
    source, feeds = one_op("Neg", random(3, 5, dtype=dtype), free=True)
    value = OrtValue.ortvalue_from_numpy(feeds["x0"], "webgpu")
    for _ in range(3):
        binding = (ours := session(source, webgpu, NO_FALLBACK)).io_binding()
        binding.bind_ortvalue_input("x0", value)
        binding.bind_output("y0", "webgpu")
        ours.run_with_iobinding(binding)
        (value,) = binding.get_outputs()
    assert (value.device_name(), value.shape(), transfers) == ("webgpu", [3, 5], [])
    assert_same(value.numpy(), -feeds["x0"], rtol=0, atol=0)


def test_a_model_that_the_cpu_shares_gets_copies(webgpu):
    nodes = [node("Relu", "x", "r"), node("NonZero", "r", "y")]
    source = model(nodes, feeds := {"x": random(4, 5)}, "y r")
    binding = (ours := session(source, webgpu)).io_binding()
    binding.bind_ortvalue_input("x", OrtValue.ortvalue_from_numpy(feeds["x"], "webgpu"))
    for name in "yr":
        binding.bind_output(name, "webgpu")
    ours.run_with_iobinding(binding)
    assert [value.device_name() for value in binding.get_outputs()] == ["webgpu"] * 2
    assert_same(binding.copy_outputs_to_cpu(), oracle(source, feeds))


def test_a_cache_is_updated_in_place(webgpu, transfers):
    source = grouped_attention()
    ours, pasts = session(source, webgpu, NO_FALLBACK), caches()
    values = {name: OrtValue.ortvalue_from_numpy(x, "webgpu") for name, x in pasts.items()}
    binding, held = ours.io_binding(), 0
    binding.bind_output("y")
    for name, value in values.items():
        binding.bind_ortvalue_input(f"past_{name}", value)
        binding.bind_ortvalue_output(f"present_{name}", value)
    for new in 5, 1, 1:
        feeds = step(held, new)
        given = {f"past_{name}": x[:, :, :held].copy() for name, x in pasts.items()}
        y, *presents = oracle(source, feeds | given)
        held += new
        for past, present in zip(pasts.values(), presents, strict=True):
            past[:, :, :held] = present
        assert_same(run(ours, binding, feeds), [y, *pasts.values()], atol=1e-5)
    assert len(transfers) == 3 * 2  # by `run` itself


def test_a_float16_cache_keeps_its_width_and_its_place(webgpu):
    past, new = random(1, 2, 6, 8, dtype=np.float16), random(1, 2, 2, 8, dtype=np.float16, seed=1)
    past[0, 0, 0, :3], new[0, 1, 1, 1] = (np.inf, np.nan, 6e-8), -np.inf
    source, feeds = one_op("TensorScatter", past, new, np.array([3]), opset=24)
    binding = (ours := session(source, webgpu, NO_FALLBACK)).io_binding()
    value = OrtValue.ortvalue_from_numpy(past, "webgpu")
    binding.bind_ortvalue_input("x0", value)
    binding.bind_ortvalue_output("y0", value)
    for name in "x1", "x2":
        binding.bind_cpu_input(name, feeds[name])
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(WebGpuArray, "write")
        ours.run_with_iobinding(binding)
    past[:, :, 3:5] = new
    np.testing.assert_array_equal(value.numpy(), past)


@pytest.mark.parametrize("style", tiny.STYLES)
def test_a_chat_model_keeps_its_cache_there(webgpu, transfers, tmp_path, style):
    def logits(options):
        config = genai.Config(str(tmp_path))
        for key, value in options.items():
            config.set_provider_option("dml", key, value)
        generator = genai.Generator(loaded := genai.Model(config), genai.GeneratorParams(loaded))
        for tokens in tiny.tokens(5), [7], [3]:
            generator.append_tokens(tokens)
        return generator.get_logits(), generator._decoder._cache._values.values()

    tiny.write(tmp_path, style)
    (ours, values), (expected, _) = logits(webgpu[0][1]), logits({})
    assert ({value.device_name() for value in values}, transfers) == ({"webgpu"}, [])
    assert_same(ours, expected, atol=1e-4)


def test_mistakes_are_named(webgpu):
    value = OrtValue.ortvalue_from_shape_and_type([2], np.float32, "webgpu")
    ours = session(one_op("Neg", random(3))[0], webgpu)
    for mistake, message in [
        (value.data_ptr, "no address"),
        (lambda: value.update_inplace(random(3)), "shape"),
        (lambda: ours.run(None, {"x0": value}), "size 2 along axis 0"),
        (lambda: OrtValue.ortvalue_from_numpy(random(1), "webgpu", 9), "device_id is 9"),
    ]:
        with pytest.raises(errors.InvalidArgument, match=message):
            mistake()
    assert value.numpy().tolist() == [0, 0]
    value.value.owner.handle.destroy()
    with pytest.raises(errors.EPFail, match="has been lost"):
        value.numpy()


def test_onnxruntimes_name(webgpu):
    providers = [("WebGpuExecutionProvider", {"allow_software_adapter": "1"})]
    ours = check(*one_op("Neg", random(3)), providers, NO_FALLBACK)
    assert ours.explain().counts() == {"WebGpuExecutionProvider": 1}
    with pytest.raises(errors.InvalidArgument, match="use DmlExecutionProvider"):
        ort_core.InferenceSession(ours.model_files.source(), None, ["webgpu"], [{"backend": "x"}])
