"""OrtValue, DLPack and IOBinding. Where onnxruntime has the feature, it takes the same test."""

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto

import ort_core
from tests.models import assert_same, model, node, random, session
from tests.toy_provider import toy_provider

X = random(2, 3)
MODEL = model([node("Neg", "x", "y"), node("Abs", "x", "z")], {"x": (X.dtype, [None, 3])}, "y z")

both = pytest.mark.parametrize("ort", [ort_core, onnxruntime], ids=["ours", "onnxruntime"])


@both
def test_a_value_describes_and_shares_its_array(ort):
    array = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(array)
    assert (value.shape(), value.data_type(), value.element_type()) == ([2, 3], "tensor(float)", 1)
    assert (value.device_name(), value.tensor_size_in_bytes()) == ("cpu", 24)
    assert (value.is_tensor(), value.has_value(), value.is_tensor_sequence()) == (True, True, False)
    assert value.data_ptr() == array.ctypes.data
    value.update_inplace(2 * X)
    assert_same(array, 2 * X)


@both
def test_dlpack_copies_nothing_either_way(ort):
    value = ort.OrtValue.from_dlpack(X)
    assert value.data_ptr() == X.ctypes.data
    (output,) = ort.InferenceSession(MODEL).run_with_ort_values(["y"], {"x": value})
    exported = np.from_dlpack(output) if ort is ort_core else output.numpy()
    assert exported.ctypes.data == output.data_ptr()
    assert_same(exported, -X)


def test_a_provider_reads_a_dlpack_feed_in_place():
    addresses = []

    def negate(x):
        addresses.append(x.ctypes.data)
        return -x

    with toy_provider({"Neg": negate}) as toy:
        session(MODEL, [toy]).run(None, {"x": ort_core.OrtValue.from_dlpack(X)})
    assert addresses == [X.ctypes.data]


def test_bits_can_be_read_as_a_type_that_numpy_lacks():
    halves = X.astype(ml_dtypes.bfloat16)
    bits = halves.view(np.uint16)
    value = ort_core.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, TensorProto.BFLOAT16)
    assert value.data_type() == "tensor(bfloat16)"
    assert_same(value.numpy(), halves)


@both
def test_bound_outputs_come_in_binding_order_and_follow_the_input(ort):
    runner, array = ort.InferenceSession(MODEL), X.copy()
    binding = runner.io_binding()
    binding.bind_ortvalue_input("x", ort.OrtValue.ortvalue_from_numpy(array))
    binding.bind_output("z", "cpu", 0)
    binding.bind_output("y")
    for scale in 1, 3:
        array[...] = scale * X
        runner.run_with_iobinding(binding)
        assert_same([value.numpy() for value in binding.get_outputs()], [abs(array), -array])
        assert_same(binding.copy_outputs_to_cpu(), [abs(array), -array])


@both
@pytest.mark.parametrize("element_type", [np.float32, TensorProto.FLOAT])
def test_raw_pointers_are_read_and_written(ort, element_type):
    runner, y = ort.InferenceSession(MODEL), np.zeros_like(X)
    z = ort.OrtValue.ortvalue_from_shape_and_type([2, 3], element_type)
    binding = ort.IOBinding(runner)
    binding.bind_input("x", "cpu", 0, element_type, X.shape, X.ctypes.data)
    binding.bind_output("y", "cpu", 0, element_type, y.shape, y.ctypes.data)
    binding.bind_ortvalue_output("z", z)
    binding.synchronize_inputs()
    runner.run_with_iobinding(binding)
    binding.synchronize_outputs()
    assert_same([y, z.numpy()], [-X, abs(X)])


def test_an_output_may_be_bound_to_its_input():
    runner, array = session(MODEL), X.copy()
    binding, value = runner.io_binding(), ort_core.OrtValue.ortvalue_from_numpy(array)
    binding.bind_ortvalue_input("x", value)
    binding.bind_ortvalue_output("z", value)
    binding.bind_output("y")
    runner.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu(), [abs(X), -X])


def test_wrong_bindings_are_named():
    runner, small = session(MODEL), np.zeros((1, 3), np.float32)
    binding = runner.io_binding()
    binding.bind_cpu_input("x", X)
    mistakes = {
        "no input 'w'": lambda: binding.bind_cpu_input("w", X),
        "no output 'w'": lambda: binding.bind_output("w"),
        "device 'cuda'": lambda: binding.bind_output("y", "cuda"),
        "null": lambda: binding.bind_input("x", "cpu", 0, np.float32, [2, 3], 0),
        "no output is bound": lambda: runner.run_with_iobinding(binding),
    }
    for message, mistake in mistakes.items():
        with pytest.raises(ort_core.InvalidArgument, match=message):
            mistake()
    binding.bind_output("y", "cpu", 0, np.float32, small.shape, small.ctypes.data)
    with pytest.raises(ort_core.InvalidArgument, match=r"'y' does not fit.*\[1, 3\].*\[2, 3\]"):
        runner.run_with_iobinding(binding)
    assert not small.any()
    binding.clear_binding_outputs()
    binding.bind_output("y")
    runner.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu(), [-X])


@both
def test_a_scalar_output_fits_a_buffer_of_one_element(ort):
    runner = ort.InferenceSession(model([node("ReduceMax", "x", "y", keepdims=0)], {"x": X}, "y"))
    binding, buffer = runner.io_binding(), np.zeros(1, np.float32)
    binding.bind_cpu_input("x", X)
    binding.bind_output("y", "cpu", 0, np.float32, (1,), buffer.ctypes.data)
    runner.run_with_iobinding(binding)
    assert buffer[0] == X.max() and len(binding.get_outputs_as_ortvaluevector()) == 1


def test_a_bfloat16_output_leaves_as_torch_onnx_takes_it():
    """ONNXProgram makes these calls, and then torch.from_dlpack, for which onnxruntime stands."""
    halves = X.astype(ml_dtypes.bfloat16)
    runner = session(model([node("Neg", "x", "y")], {"x": halves}, "y"))
    bits = halves.view(np.uint16)
    feed = ort_core.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx_element_type=16)
    run_options = ort_core.RunOptions(log_severity_level=3)
    (output,) = runner.run_with_ort_values(None, {"x": feed}, run_options=run_options)
    taken = onnxruntime.OrtValue.from_dlpack(output._get_c_value())
    assert (taken.element_type(), taken.shape()) == (TensorProto.BFLOAT16, [2, 3])
    assert taken.data_ptr() == output.data_ptr()
    assert_same(ort_core.OrtValue.from_dlpack(taken).numpy(), -halves)


@pytest.mark.parametrize("version", [None, (1, 0)])
@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, np.float32])
def test_a_capsule_of_either_version_is_taken_once(dtype, version):
    capsule = ort_core.OrtValue(array := X.astype(dtype).T).__dlpack__(max_version=version)
    assert_same(ort_core.OrtValue.from_dlpack(capsule).numpy(), array)
    with pytest.raises(ValueError, match="used already"):
        ort_core.OrtValue.from_dlpack(capsule)
