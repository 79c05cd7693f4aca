"""The real DirectML. Where Windows has no GPU, its software adapter runs these."""

import sys

import numpy as np
import pytest

from ort_core.testing.node_tests import assert_same
from plugins.dml.tests.cases import (
    FAMILIES,
    POOLS,
    check_within_a_step,
    family_tests,
    quantized_pool,
)
from tests.models import session

pytestmark = pytest.mark.skipif(sys.platform != "win32", reason="this machine does not run Windows")

DIRECTML = [("DmlExecutionProvider", {"backend": "directml", "allow_software_adapter": "1"})]


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("channels_last", [0, 1])
def test_pooling_matrix(channels_last, dtype):
    for case in POOLS.values():
        check_within_a_step(*quantized_pool(*case, channels_last, dtype), DIRECTML)


@pytest.mark.parametrize("family", FAMILIES)
def test_node_tests(family):
    """With fallback on, since each feature level has its own operators and types."""
    for test in family_tests(family):
        outputs = session(test.model, DIRECTML).run(None, test.feeds)
        assert_same(outputs, test.expected, test.rtol, test.atol)
