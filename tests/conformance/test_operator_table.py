import onnx
import pytest

from ort_core.plugins.discovery import installed_providers
from ort_cpu.array import ops
from tests.conformance.operator_table import PAGE, PROVIDERS, fallback, page


def test_the_page_is_current():
    if missing := set(PROVIDERS.values()) - set(installed_providers()):
        pytest.skip(f"this machine does not have {', '.join(sorted(missing))} installed")
    assert PAGE.read_text(encoding="utf-8") == page(), "run `python dev.py operators`"


def test_the_cpu_has_a_way_to_run_every_op_that_onnx_defines():
    schemas = {(schema.domain, schema.name): schema for schema in onnx.defs.get_all_schemas()}
    missing = [key for key in schemas if key not in ops.entries and not fallback(key, schemas[key])]
    assert missing == [("ai.onnx.preview.training", "Gradient")]
