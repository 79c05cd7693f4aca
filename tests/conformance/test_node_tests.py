"""ONNX's node tests, in shares so that workers can divide them."""

from functools import cache

import pytest

from ort_core.testing.node_tests import assert_same, node_tests
from tests.conformance.inferred_types import ARRAY_TIER, check_types
from tests.conformance.known_failures import DEFAULT_FAILURES, KNOWN_FAILURES, KNOWN_NAMES
from tests.conformance.operator_table import NODE_TESTS
from tests.models import session

SHARES = 4
all_tests = cache(node_tests)


def assert_each(share, check, excused=KNOWN_NAMES):
    failures = []
    for test in all_tests()[share::SHARES]:
        try:
            if test.name not in excused:
                check(test)
        except Exception as error:
            failures.append(
                f"{test.name}: {type(error).__name__}: {' '.join(str(error).split()):.300}"
            )
    assert not failures, "\n".join(failures)


def check_results(test, providers):
    assert_same(
        session(test.model, providers).run(None, test.feeds), test.expected, test.rtol, test.atol
    )


@pytest.mark.parametrize("share", range(SHARES))
def test_results_by_default(share):
    assert_each(share, lambda test: check_results(test, ["CPUExecutionProvider"]), DEFAULT_FAILURES)


@pytest.mark.parametrize("share", range(SHARES))
def test_results_on_the_array_tier(share):
    def check(test):
        for form in filter(None, (test, test.with_constant_inputs())):
            check_results(form, ARRAY_TIER)

    assert_each(share, check)


@pytest.mark.parametrize("share", range(SHARES))
def test_inferred_types_are_those_of_the_results(share):
    def check(test):
        form = test.with_constant_inputs()
        forms = (test, form) if form and test.op_type else (test,)
        # The function body of this op exists only for weights of known size.
        for each in (form,) if test.op_type == "CausalConvWithState" else forms:
            check_types(each.model, each.feeds)

    assert_each(share, check)


def known_failures():
    for reason, names in KNOWN_FAILURES.items():
        marks = pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True)
        yield from (pytest.param(name, marks=marks) for name in names)


@pytest.mark.parametrize("name", list(known_failures()))
def test_a_known_failure(name):
    """Several runs, since one random draw may happen to be the expected one."""
    test = next(test for test in all_tests() if test.name == name)
    for _ in range(4):
        check_results(test, None if name in DEFAULT_FAILURES else ARRAY_TIER)


def test_the_documented_counts_are_of_these_tests():
    names = {test.name for test in all_tests()}
    assert len(names) == NODE_TESTS
    assert names >= KNOWN_NAMES
