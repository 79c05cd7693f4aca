"""The checks that every provider should pass. They need no pytest."""

from __future__ import annotations

import copy
import tempfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from threading import Barrier
from typing import Any

import numpy as np

from ort_core import errors
from ort_core.execution.ownership import arrays_in
from ort_core.plugins.discovery import CPU, full_name, load_hooks
from ort_core.session.inference_session import InferenceSession
from ort_core.session.options import SessionOptions
from ort_core.testing.node_tests import NodeTest, assert_same

_THREADS, _RUNS_PER_THREAD = 4, 25


class Unclaimed(Exception):
    """The provider does not take the whole test. The message is its reason."""


@dataclass(frozen=True)
class Kit:
    """`rtol` and `atol` widen a test's own tolerances, for a device with less precision."""

    provider: str
    options: Mapping[str, str] = field(default_factory=dict)
    config: Mapping[str, str] = field(default_factory=dict)
    rtol: float = 0
    atol: float = 0

    @property
    def saves_contexts(self) -> bool:
        return bool(load_hooks(full_name(self.provider)).ort_save_context.get_hookimpls())

    def session(self, model: bytes | Path, config: Mapping[str, str] = {}) -> InferenceSession:
        options = SessionOptions(config_entries={**self.config, **config})
        providers = [(self.provider, self.options), (CPU, {"codegen": "0"})]
        return InferenceSession(model, options, providers, enable_fallback=False)

    def claim(self, test: NodeTest) -> tuple[NodeTest, InferenceSession]:
        """The test in a form that the provider takes whole, or `Unclaimed`."""
        try:
            return test, self._whole_session(test)
        except Unclaimed as refusal:
            if "no builder" in str(refusal) or (frozen := test.with_constant_inputs()) is None:
                raise
        return frozen, self._whole_session(frozen)

    def check_results(self, test: NodeTest, session: InferenceSession) -> None:
        outputs = session.run(None, copy.deepcopy(test.feeds))
        assert_same(outputs, test.expected, max(test.rtol, self.rtol), max(test.atol, self.atol))

    def check_ownership(self, test: NodeTest, session: InferenceSession) -> None:
        """Inputs are never changed, and outputs are the caller's own."""
        feeds = copy.deepcopy(test.feeds)
        first = session.run(None, feeds)
        for name, value in feeds.items():
            _same_bits(value, test.feeds[name], f"the run changed its input {name!r}")
        kept, others = copy.deepcopy(first), list(arrays_in(feeds.values()))
        for output in arrays_in([first, session.run(None, feeds)]):
            assert output.flags.writeable, "an output is read-only"
            is_shared = any(np.may_share_memory(output, other) for other in others)
            assert not is_shared, "an output shares memory with an input or another output"
            others.append(output)
        _same_bits(first, kept, "a later run changed an earlier run's outputs")

    def check_threads(self, test: NodeTest, session: InferenceSession) -> None:
        """Threads that share a session, each with its own input, get what they would alone."""
        name, first = next(iter(test.feeds.items()))
        feeds = [{**test.feeds, name: np.roll(first, shift)} for shift in range(_THREADS)]
        alone = [copy.deepcopy(session.run(None, feed)) for feed in feeds]
        start = Barrier(_THREADS)

        def repeat(feed: dict[str, Any], expected: list[Any]) -> None:
            start.wait()
            for _ in range(_RUNS_PER_THREAD):
                _same_bits(session.run(None, feed), expected, "threads disturbed each other")

        with ThreadPoolExecutor(_THREADS) as pool:
            list(pool.map(repeat, feeds, alone))

    def check_context(self, test: NodeTest, session: InferenceSession) -> None:
        """A context model, embedded or with a side file, gives what its source gave."""
        expected = session.run(None, test.feeds)
        for embed_mode in "01":
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "model_ctx.onnx")
                keys = {"ep.context_file_path": str(path), "ep.context_embed_mode": embed_mode}
                self.session(test.model, {"ep.context_enable": "1", **keys})
                if any(node.provider for node in session.explain()):
                    assert b"EPContext" in path.read_bytes(), "the saved model holds no context"
                outputs = self.session(path).run(None, test.feeds)
            assert_same(outputs, expected, test.rtol, test.atol)

    def _whole_session(self, test: NodeTest) -> InferenceSession:
        try:
            session = self.session(test.model)
        except (errors.NotImplemented, errors.InvalidGraph) as error:
            raise Unclaimed(str(error)) from None
        name = full_name(self.provider)
        placed = [node for node in session.explain() if node.provider is not None]
        for node in placed:
            if node.provider != name:
                raise Unclaimed(node.refusals.get(name, f"it did not take {node.op_type}"))
        if not placed and name != CPU:
            raise Unclaimed("no node is left once the model is simplified")
        return session


def _same_bits(got: Any, want: Any, fault: str) -> None:
    try:
        assert_same(got, want)
    except AssertionError as difference:
        raise AssertionError(f"{fault}: {difference}") from None
