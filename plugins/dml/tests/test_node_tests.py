"""ONNX's node tests, on each back end with fallback off."""

import re

import pytest

from ort_core import errors
from ort_core.testing.node_tests import assert_same
from plugins.dml.tests.cases import FAMILIES, NO_FALLBACK, OVERHANG, all_node_tests, family_tests
from tests.models import session


@pytest.mark.parametrize("family", FAMILIES)
def test_supported_types_pass(family, each_backend):
    tests, failures = family_tests(family), {}
    for test in tests:
        try:
            outputs = session(test.model, each_backend, NO_FALLBACK).run(None, test.feeds)
            assert_same(outputs, test.expected, test.rtol, test.atol)
        except Exception as error:
            failures[test.name] = error
    assert {test.op_type for test in tests} == set(FAMILIES[family].split())
    assert not failures


@pytest.mark.xfail(
    reason="it counts the part of a window that overhangs, which onnxruntime leaves out",
    raises=AssertionError,
    strict=True,
)
def test_a_window_that_overhangs_its_padding(each_backend):
    (test,) = (t for t in all_node_tests() if t.name == OVERHANG)
    outputs = session(test.model, each_backend, NO_FALLBACK).run(None, test.feeds)
    assert_same(outputs, test.expected, test.rtol, test.atol)


def test_attention_with_lengths_of_keys_stays_on_the_device(each_backend):
    (test,) = (t for t in all_node_tests() if t.name.endswith("mask4d_padded_kv"))
    outputs = session(test.model, each_backend, NO_FALLBACK).run(None, test.feeds)
    assert_same(outputs, test.expected, test.rtol, test.atol)


def test_other_types_are_refused_with_the_reason(each_backend):
    tests = [test for family in FAMILIES for test in family_tests(family, supported=False)]
    assert len(tests) > 100
    for test in tests:
        try:
            refusing = session(test.model, each_backend, NO_FALLBACK)
        except errors.Fail as error:
            assert re.search("is not supported for|generated code has no", str(error)), error
        else:  # it was simplified away, or the back end takes more
            assert_same(refusing.run(None, test.feeds), test.expected, test.rtol, test.atol)
