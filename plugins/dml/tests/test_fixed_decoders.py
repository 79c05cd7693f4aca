"""Chat models on DirectML, as two graphs of fixed capacity."""

import json

import pytest

from ort_core import genai
from plugins.dml.tests.cases import variant
from tests.genai import tiny
from tests.genai.test_fixed_shapes import check_steps

SIZES = {"model": {"decoder": {"fixed_shapes": {"capacity": 24, "chunk_size": 5}}}}


@pytest.mark.parametrize("style", ["grouped", "concat"])
def test_products_and_attention_run_on_the_device(tmp_path, style):
    config = genai.Config(tiny.write(tmp_path, style))
    config.overlay(json.dumps(SIZES))
    with variant("directml") as [(name, options)]:
        for key, value in options.items():
            config.set_provider_option(name, key, value)
        loaded = genai.Model(config)
        check_steps(loaded, tiny.reference(tmp_path), [8, 1, -4, 19], tolerance=1e-3)
        explanation = loaded.explain()
        assert loaded.engine.context_length == 24
        del loaded  # the stand-in checks that all is released
    heavy = [n for n in explanation if n.op_type in ("MatMul", "GroupQueryAttention")]
    assert {(n.provider, n.partition) for n in heavy} == {(name, heavy[0].partition)}
