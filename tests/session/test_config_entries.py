"""An entry that would change a result or a file is honoured or refused."""

import numpy as np
import pytest

import ort_core as ort
from ort_core.provider import current_run
from ort_core.session.refused_entries import REFUSED, REFUSED_WHEN_SAVING
from tests.docs.examples import DOCS
from tests.models import check, one_op, random, session
from tests.toy_provider import toy_provider

MODEL, FEEDS = one_op("Add", random(4), random(4, seed=1), constant=[1])


@pytest.mark.parametrize("key", REFUSED)
def test_a_refused_entry_is_documented_and_may_be_turned_off(key):
    with pytest.raises(ort.InvalidArgument, match=f"{key}=1 is not built"):
        session(MODEL, config={key: 1})
    session(MODEL, config={key: 0})
    assert f"`{key}`" in (DOCS / "migrating.md").read_text("utf-8")


def test_entries_that_only_tune_onnxruntime_are_accepted():
    keys = "session.disable_prepacking", "session.x64quantprecision", "session.use_env_allocators"
    config = dict.fromkeys([*keys, *REFUSED_WHEN_SAVING], 1)
    runner = check(MODEL, FEEDS, config={**config, "session.gqa_value_layout": "BNSH"})
    shrinking = ort.RunOptions(config_entries={"memory.enable_memory_arena_shrinkage": "cpu:0"})
    runner.run(None, FEEDS, shrinking)


@pytest.mark.parametrize(
    ("name", "config", "values"),
    [
        ("m.ort", {}, {}),
        ("m.onnx", {"session.save_model_format": "ORT"}, {}),
        ("m.onnx", {"session.optimized_model_external_initializers_file_name": "w.bin"}, {}),
        ("m.onnx", {}, {"x1": np.zeros(4, np.float32)}),
    ],
)
def test_a_file_is_never_other_than_was_asked_for(tmp_path, name, config, values):
    options = ort.SessionOptions(optimized_model_filepath=tmp_path / name, config_entries=config)
    options.add_external_initializers(list(values), list(values.values()))
    with pytest.raises(ort.InvalidArgument, match=r"ort compile|ep.context_enable"):
        ort.InferenceSession(MODEL, options)
    assert not list(tmp_path.iterdir())


def test_dynamic_options_reach_every_later_run():
    seen, key = [], "ep.dynamic.workload_type"

    def add(a, b):
        seen.append(current_run() and dict(current_run().config))
        return a + b

    with toy_provider({"Add": add}) as toy:
        runner = session(MODEL, [toy])
        runner.run(None, FEEDS)
        runner.set_ep_dynamic_options({key: "Efficient"})
        runner.end_profiling()
        runner.run(None, FEEDS)
        runner.set_providers([(toy, {"level": 2})])
        runner.run(None, FEEDS, ort.RunOptions(config_entries={"own": "1"}))
    assert seen == [None, {key: "Efficient"}, {key: "Efficient", "own": "1"}]
