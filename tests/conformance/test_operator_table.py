import onnx
import pytest

from ort_core.loading.schemas import find_schema
from ort_core.plugins.discovery import installed_providers
from ort_cpu.array.builders import ops
from tests.conformance.operator_table import PAGE, PROVIDERS, fallback, page
from tests.contrib.checks import cpu_kernels

SEARCH_OPS = ["BeamSearch", "GreedySearch", "Sampling", "WhisperBeamSearch"]


def test_the_page_is_current():
    if missing := set(PROVIDERS.values()) - set(installed_providers()):
        pytest.skip(f"this machine does not have {', '.join(sorted(missing))} installed")
    assert PAGE.read_text(encoding="utf-8") == page(), "run `python dev.py operators`"


def test_the_cpu_has_a_way_to_run_every_op_that_onnx_defines():
    schemas = {(schema.domain, schema.name): schema for schema in onnx.defs.get_all_schemas()}
    missing = [key for key in schemas if key not in ops.entries and not fallback(key, schemas[key])]
    assert missing == [("ai.onnx.preview.training", "Gradient")]


def test_the_cpu_runs_every_op_of_onnxruntimes_kernel_list_but_those_that_the_docs_name():
    missing = {(k.domain, k.op_name) for k in cpu_kernels() if not can_run(k)}
    assert {domain for domain, _ in missing} == {"com.microsoft", "com.microsoft.nchwc"}
    assert sorted(op for domain, op in missing if domain == "com.microsoft") == SEARCH_OPS
    text = PAGE.with_name("contrib.md").read_text(encoding="utf-8")
    assert f"| {', '.join(SEARCH_OPS)} |" in text
    assert "| The domain `com.microsoft.nchwc` |" in text


def can_run(kernel):
    """test_variants.py runs the standard ops in each of their versions and element types."""
    key, (version, _) = (kernel.domain, kernel.op_name), kernel.version_range
    schema = find_schema(*key, version)
    return key in ops.entries or fallback(key, schema and schema.definition)
