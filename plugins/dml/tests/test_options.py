"""Options, and the choice of an adapter."""

import pytest

from ort_core import errors
from ort_dml.adapters import Adapter, choose_adapter
from ort_dml.options import DmlOptions

ADAPTERS = [Adapter(kind, kind) for kind in ("software", "integrated", "npu", "discrete")]


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({}, "discrete"),
        ({"performance_preference": "minimum_power"}, "integrated"),
        ({"performance_preference": "minimum_power", "device_filter": "any"}, "npu"),
        ({"device_filter": "NPU"}, "npu"),
        ({"device_id": "1", "performance_preference": "high_performance"}, "integrated"),
        ({"device_id": "0", "allow_software_adapter": "True"}, "software"),
    ],
)
def test_choice(options, kind):
    assert choose_adapter(ADAPTERS, DmlOptions.parse(options)).kind == kind


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, errors.EPFail, "software adapter.*allow_software_adapter=1"),
        ({"device_id": "0"}, errors.EPFail, "software adapter"),
        ({"device_filter": "npu"}, errors.EPFail, "no adapter fits device_filter=npu"),
        ({"device_id": "3"}, errors.InvalidArgument, "the adapters are 0: software"),
        ({"device_id": "-1"}, errors.InvalidArgument, "not a number from 0"),
        ({"backend": "metal"}, errors.InvalidArgument, "not directml or webgpu"),
        ({"devise_id": "0"}, errors.InvalidArgument, "'devise_id' is not one of its options"),
    ],
)
def test_errors(options, error, message):
    with pytest.raises(error, match=message):
        choose_adapter(ADAPTERS[:1], DmlOptions.parse(options))
