import pytest

from ort_dml.webgpu import device
from plugins.dml.tests.cases import VARIANTS, variant


@pytest.fixture(scope="session")
def webgpu():
    """The `providers` argument for the webgpu back end."""
    if not device.adapters():
        pytest.skip("there is no WebGPU adapter: install a GPU driver or mesa-vulkan-drivers")
    return [("DmlExecutionProvider", {"backend": "webgpu", "allow_software_adapter": "1"})]


@pytest.fixture(scope="module", params=VARIANTS)
def each_variant(request, webgpu):
    with variant(request.param):
        yield webgpu
