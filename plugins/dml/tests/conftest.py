import pytest

from ort_dml.webgpu import backend, device, tuning


@pytest.fixture(scope="session")
def webgpu():
    """The `providers` argument for the webgpu back end."""
    if not device.adapters():
        pytest.skip("there is no WebGPU adapter: install a GPU driver or mesa-vulkan-drivers")
    return [("DmlExecutionProvider", {"backend": "webgpu", "allow_software_adapter": "1"})]


@pytest.fixture(scope="module", params=["gpu", "software", "directml-layout"])
def each_variant(request, webgpu):
    """The same with each tuning, and with the descriptions that the directml back end gets."""
    chosen = tuning.GPU if request.param == "gpu" else tuning.SOFTWARE
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backend, "tuning_for", lambda _: chosen)
        if request.param == "directml-layout":
            patch.setattr(backend.WebGpuBackend, "prefers_channels_last", False)
        yield webgpu
