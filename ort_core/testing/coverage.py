"""What the provider claimed and passed. It reads pytest's reports, so it works with xdist."""

from __future__ import annotations

import json
import textwrap
from collections import Counter
from dataclasses import asdict, dataclass

import pytest

NODE_ID = "ort-provider"
UNCLAIMED = "unclaimed"
_REASONS_SHOWN = 5


@dataclass(frozen=True)
class _Result:
    op_type: str
    outcome: str
    reason: str = ""


class Coverage:
    def __init__(self, config: pytest.Config) -> None:
        self._option = config.option
        self._results: dict[str, _Result] = {}

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        op_type = dict(report.user_properties).get("op_type")
        if report.when != "call" or op_type is None or not report.nodeid.startswith(NODE_ID):
            return
        if (reason := _refusal(report)) is not None:
            result = _Result(str(op_type), UNCLAIMED, reason)
        elif report.skipped:
            result = _Result(str(op_type), "xfailed", getattr(report, "wasxfail", ""))
        else:
            result = _Result(str(op_type), report.outcome)
        self._results[report.nodeid.rpartition("::")[2]] = result

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        return None if _refusal(report) is None else (UNCLAIMED, "-", UNCLAIMED.upper())

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if not self._results:
            return
        results = self._results.values()
        counts = Counter(result.outcome for result in results)
        claimed = Counter(r.op_type for r in results if r.outcome != UNCLAIMED)
        passed = Counter(r.op_type for r in results if r.outcome == "passed")
        totals = Counter(r.op_type for r in results if r.op_type)
        terminalreporter.section(f"coverage of {self._option.ort_provider}")
        terminalreporter.line(
            f"Claims {claimed.total()} of {len(results)} node tests, and passes {counts['passed']}."
        )
        ops = [f"{op}={passed[op]}/{totals[op]}" for op in sorted(totals) if claimed[op]]
        summary = f"{len(ops)} of {len(totals)} ops, with tests passed of all: {', '.join(ops)}"
        terminalreporter.line(textwrap.fill(summary, 100, subsequent_indent="  "))
        reasons = Counter(r.reason for r in results if r.outcome == UNCLAIMED)
        for reason, count in reasons.most_common(_REASONS_SHOWN):
            terminalreporter.line(f"{count:5} {UNCLAIMED}: {textwrap.shorten(reason, 120)}")
        if self._option.ort_report:
            report = {name: asdict(result) for name, result in sorted(self._results.items())}
            self._option.ort_report.write_text(json.dumps(report, indent=1), "utf-8")


def _refusal(report: pytest.TestReport) -> str | None:
    """The provider's reason, if the report is of a test that it did not claim."""
    if not isinstance(report.longrepr, tuple):
        return None
    _, found, reason = report.longrepr[2].partition(f"{UNCLAIMED}: ")
    return reason if found else None
