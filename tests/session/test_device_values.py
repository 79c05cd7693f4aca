"""Values on the device of a provider that offers them."""

import numpy as np
import pytest

from ort_core import OrtValue, errors
from ort_core.provider import DeviceArray, current_run
from tests.models import one_op, session
from tests.packages import Plugin, registered


class Remote(DeviceArray):
    reads = 0

    def __init__(self, array):
        super().__init__("remote", array.shape, array.dtype)
        self.array = array

    def numpy(self):
        Remote.reads += 1
        return self.array.copy()

    def write(self, array):
        self.array[...] = array


class Negation:
    device = "remote", 0

    def __call__(self, x):
        y = -(x.array if isinstance(x, Remote) else x)
        return (Remote(y) if (run := current_run()) and "y0" in run.on_device else y,)


def zeros(device_id, shape, dtype):
    return Remote(np.zeros(shape, dtype))


@pytest.mark.parametrize(("provider", "reads"), [("Remote", 0), ("cpu", 3)])
def test_only_other_providers_copy(provider, reads):
    plugin = Plugin(
        ort_allocator=lambda device_type: zeros if device_type == "remote" else None,
        ort_query_support=lambda graph: {},
        ort_compile=lambda partition: Negation(),
    )
    source, feeds = one_op("Neg", np.float32([1, 2]))
    with registered(Remote=plugin):
        ours, Remote.reads = session(source, [provider]), 0
        value, binding = OrtValue.ortvalue_from_numpy(feeds["x0"], "remote"), ours.io_binding()
        binding.bind_output("y0", "remote")
        for _ in range(3):
            binding.bind_ortvalue_input("x0", value)
            ours.run_with_iobinding(binding)
            (value,) = binding.get_outputs()
    assert (value.device_name(), value.data_type(), Remote.reads) == (
        "remote",
        "tensor(float)",
        reads,
    )
    assert value.numpy().tolist() == [-1, -2]
    with pytest.raises(errors.InvalidArgument, match="cannot be placed on the device 'remote'"):
        binding.bind_output("y0", "remote")
