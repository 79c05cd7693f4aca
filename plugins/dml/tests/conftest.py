import pytest

from ort_dml.webgpu import device
from plugins.dml.tests.cases import VARIANTS, variant
from plugins.dml.tests.stand_in.windows import standing_in


@pytest.fixture(scope="session")
def webgpu():
    """The `providers` argument for the webgpu back end."""
    if not device.adapters():
        pytest.skip("there is no WebGPU adapter: install a GPU driver or mesa-vulkan-drivers")
    return [("DmlExecutionProvider", {"backend": "webgpu", "allow_software_adapter": "1"})]


@pytest.fixture(scope="module", params=VARIANTS)
def each_variant(request):
    with variant(request.param) as providers:
        yield providers


@pytest.fixture(scope="module", params=["webgpu", "directml"])
def each_backend(request):
    with variant("software" if request.param == "webgpu" else "directml") as providers:
        yield providers


@pytest.fixture
def windows():
    with standing_in() as system:
        yield system
