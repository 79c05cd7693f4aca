"""Patterns that run without RE2, compared with it."""

import sys
from random import Random

import numpy as np
import pytest

from ort_core.errors import SESSION_ERRORS
from ort_core.provider import Unsupported
from ort_cpu.array.patterns import full_matcher, searcher
from tests.models import one_op, session

WORDS = r"""
    \d \D \s \S \w \W \b \B \A \z \Z \v \f \. \- \] \_ \é \1 \x61 \x{e9} \x6 \pL
    [ab] [^a] [a-é] [b-a] [\w-] [\w-a] [a-\d] [^\s\S] [\s\S] []a] [^]a] [\b] [+--]
    [[:space:]] [[:^alpha:]1] [[:punct:]] [:alpha:] [[:d:]] [a[:digit:]-z] [[a] [A-[:word:]]
    (a|ab) (?:b1) (?P<n>a) (a|) (?i) \w+ \s* a? {2} {0} {1,2} {2,} {,2} {2,1} {1001}
"""
PIECES = [*"aab1_ -.é😀^$|()[]{}*+?:\\\n", *WORDS.split()]
LETTERS = "aaab11_ -.]é٣😀\n\v\f\x1c\x85\0"


@pytest.fixture
def without_re2(monkeypatch):
    monkeypatch.setitem(sys.modules, "re2", None)


@pytest.fixture
def re2():
    return pytest.importorskip("re2", reason="this machine has no RE2")


def taken(make, count):
    """Random patterns, valid or not, that `make` does not refuse."""
    c = Random(0)
    while count:
        pattern = "".join(c.choices(PIECES, k=c.randint(1, 5)))
        try:
            made = make(pattern)
        except Unsupported:
            continue
        count -= 1
        yield pattern, made, ["".join(c.choices(LETTERS, k=c.randint(0, 5))) for _ in range(40)]


def test_full_matches_are_those_of_re2(re2, without_re2):
    for pattern, matches, texts in taken(full_matcher, 1500):
        oracle = re2.compile(pattern).fullmatch
        assert [*filter(matches, texts)] == [*filter(oracle, texts)], pattern


def test_searches_are_those_of_re2(re2, without_re2):
    options = re2.Options()
    options.longest_match = True
    for pattern, ours, texts in taken(searcher, 1500):
        oracle, text = re2.compile(pattern, options), "".join(texts)
        spans = {match.span() for match in oracle.finditer(text)}
        assert {match.span() for match in ours.finditer(text)} == spans, pattern


@pytest.mark.parametrize(
    "pattern, good, bad",
    [
        (r"^[\w.+-]+@[\w-]+\.[a-z]{2,}$", "a.b@c.org", "é@c.org"),
        (r"(\d{1,3}\.){3}\d{1,3}", "10.0.20.1", "10.0.20.٣"),
        (r"[+-]?\d+(\.\d*)?([eE][+-]?\d+)?", "-1.5e3", "1e"),
        (r"(\W|^)www\.[\w.-]+\.\b(com|org)($|\W)", "www.a.b.com!", "www.com"),
        (r"\s*[[:upper:]][a-zà-ÿ]+", "\tZoë", "\vZoë"),
    ],
)
def test_usual_patterns_need_no_re2(without_re2, pattern, good, bad):
    source, feeds = one_op("RegexFullMatch", np.array([good, bad], object), pattern=pattern)
    assert session(source).run(None, feeds)[0].tolist() == [True, False]


@pytest.mark.parametrize(
    "pattern, tokens",
    [
        (r"[a-zA-Z0-9_]+", ["a", "b1", "c"]),
        (r"\b\w\w+\b", ["b1"]),
        (r"\w+|[^\w\s]+", ["a", "b1", "!\v", "c"]),
    ],
)
def test_usual_tokens_need_no_re2(without_re2, pattern, tokens):
    assert searcher(pattern).findall("a b1!\vc") == tokens


@pytest.mark.parametrize("pattern", ["a+b", r"a+\b", "a*$", "a|ab", "a?(ab)?", r"\w+\s*!"])
def test_a_search_that_could_be_slow_or_short_is_refused(without_re2, pattern):
    with pytest.raises(Unsupported, match="needs RE2"):
        searcher(pattern)


@pytest.mark.parametrize(
    "pattern",
    ["(a*)*b", "(a|a)+b", "a*a*b", "a*b?a*c", r"a*\ba*b", "a?" * 40, "(a|b){30}", r"\pL", "(?i)a"],
)
def test_the_refusal_names_the_extra(without_re2, pattern):
    source, _ = one_op("RegexFullMatch", np.array(["a"], object), pattern=pattern)
    with pytest.raises(SESSION_ERRORS, match=r"ort-core\[re2\]"):
        session(source)
