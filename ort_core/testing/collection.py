"""The kit's checks as pytest items."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from fnmatch import fnmatchcase
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from ort_core.errors import SESSION_ERRORS
from ort_core.plugins.discovery import full_name
from ort_core.plugins.records import Settings
from ort_core.plugins.started import StartedProvider
from ort_core.session.inference_session import InferenceSession
from ort_core.testing.coverage import NODE_ID, UNCLAIMED
from ort_core.testing.kit import Kit, Unclaimed
from ort_core.testing.node_tests import NodeTest, node_tests

_SAMPLE_SIZE = 8
_SAMPLED_FIRST = ("Conv", "MatMul", "Add", "Softmax", "Relu", "Transpose")


class KitPlugin:
    def __init__(self, config: pytest.Config) -> None:
        option = config.option
        entries = dict(option.ort_config)
        try:
            name = full_name(option.ort_provider)
            StartedProvider(name, dict(option.ort_option), Settings(config=entries))
            lines = option.ort_xfail.read_text("utf-8").splitlines() if option.ort_xfail else []
        except (*SESSION_ERRORS, OSError) as error:
            raise pytest.UsageError(str(error)) from None
        self._config = config
        self._kit = Kit(name, dict(option.ort_option), entries, option.ort_rtol, option.ort_atol)
        self._known_failures = [
            line.strip().partition(" ")[::2] for line in lines if line.strip()[:1] not in "#"
        ]
        self._unclaimed: set[str] = set()

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Session):
            kit = _Checks.from_parent(collector, name=NODE_ID, nodeid=NODE_ID, items=self._items)
            report.result = [kit] if self._config.option.ort_only else [*report.result, kit]
        return report

    @cached_property
    def _tests(self) -> list[NodeTest]:
        return node_tests()

    def _items(self, parent: pytest.Collector) -> Iterator[pytest.Item]:
        for test in self._tests:
            item = _Check.from_parent(parent, name=test.name, check=partial(self._run, test))
            item.user_properties.append(("op_type", test.op_type))
            if (reason := self._known_failure(test)) is not None:
                item.add_marker(pytest.mark.xfail(reason=reason))
            yield item
        yield _Check.from_parent(parent, name="threads", check=self._threads)
        yield _Check.from_parent(parent, name="context_round_trip", check=self._context)

    def _known_failure(self, test: NodeTest) -> str | None:
        matches = (why for pattern, why in self._known_failures if fnmatchcase(test.name, pattern))
        return next(matches, None)

    def _run(self, test: NodeTest) -> None:
        try:
            claimed = self._kit.claim(test)
        except Unclaimed as refusal:
            self._unclaimed.add(test.name)
            raise pytest.skip.Exception(f"{UNCLAIMED}: {refusal}") from None
        self._kit.check_results(*claimed)
        self._kit.check_ownership(*claimed)

    def _threads(self) -> None:
        self._check_sample(self._kit.check_threads)

    def _context(self) -> None:
        if not self._kit.saves_contexts:
            pytest.skip("the provider does not implement ort_save_context")
        self._check_sample(self._kit.check_context)

    def _check_sample(self, check: Callable[[NodeTest, InferenceSession], None]) -> None:
        """Check one claimed test for each of a few ops."""
        checked: set[str] = set()
        for test in sorted(self._tests, key=lambda test: test.op_type not in _SAMPLED_FIRST):
            if len(checked) == _SAMPLE_SIZE:
                break
            if test.op_type in checked or not self._can_be_sampled(test):
                continue
            try:
                check(*self._kit.claim(test))
                checked.add(test.op_type)
            except Unclaimed:
                self._unclaimed.add(test.name)
            except Exception as error:
                error.add_note(f"The model is that of {test.name}.")
                raise
        assert checked, "the provider claims no node test of a single op"

    def _can_be_sampled(self, test: NodeTest) -> bool:
        first = next(iter(test.feeds.values()), None)
        is_plain = bool(test.op_type) and isinstance(first, np.ndarray) and first.size > 1
        return is_plain and test.name not in self._unclaimed and self._known_failure(test) is None


class _Checks(pytest.Collector):
    def __init__(
        self, *, items: Callable[[pytest.Collector], Iterator[pytest.Item]], **keywords: Any
    ) -> None:
        super().__init__(**keywords)
        self._items = items

    def collect(self) -> Iterator[pytest.Item]:
        return self._items(self)


class _Check(pytest.Item):
    def __init__(self, *, check: Callable[[], None], **keywords: Any) -> None:
        super().__init__(**keywords)
        self._check = check

    def runtest(self) -> None:
        with pytest.MonkeyPatch.context() as environment:
            environment.setenv("ORT_CORE_CACHE", "0")  # builders are what is being tested
            self._check()

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.config.rootpath / NODE_ID, 0, self.name

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if excinfo.errisinstance(AssertionError):
            return excinfo.exconly()
        excinfo.traceback = excinfo.traceback.cut(path=__file__)
        return excinfo.getrepr(style="short")
