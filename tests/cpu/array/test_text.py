"""Seeded random strings, patterns and keys."""

import pickle
import re
from importlib.util import find_spec
from random import Random

import numpy as np
import pytest
from onnx import TensorProto

from ort_core.errors import SESSION_ERRORS
from ort_cpu.array.lookup import numbering
from ort_cpu.array.patterns import full_matcher
from tests.models import assert_same, check, one_op, random, session

ATOMS = [*"ab1 .-", r"\d", r"\w", r"\W", r"\s", r"\.", "[ab]", "[^a]", r"[\w-]", r"[^\d ]"]
BEYOND_RE = [r"\pL", "[[:alpha:]]", "(a|ab)", "(?i:É)", r"\x{e9}", "(?P<n>b1)"]
GROUPS = ["(?:a+|1*b|)", "(a|ab)", "(b(1|-)?)", "a|b"]
REPEATS = ["", "", "", "+", "*", "?", "{2}", "{1,2}", "{0,}"]
needs_re2 = pytest.mark.skipif(not find_spec("re2"), reason="this machine has no RE2")


def texts(c, letters, *shape):
    words = ["".join(c.choices(letters, k=c.randint(0, 6))) for _ in range(int(np.prod(shape)))]
    return np.array(words, object).reshape(shape)


def run(op_type, *operands, **attributes):
    source, feeds = one_op(op_type, *operands, **attributes)
    return session(source).run(None, feeds)


@pytest.mark.parametrize("delimiter", ["", " ", "a", "aa", "é ", "\x1e"])
@pytest.mark.parametrize("maxsplit", [{}, {"maxsplit": 0}, {"maxsplit": 2}])
def test_split(delimiter, maxsplit):
    c = Random(delimiter)
    source, _ = one_op(
        "StringSplit", texts(c, "a", 1, 1), delimiter=delimiter, outputs=2, free=True, **maxsplit
    )
    for marks in ["", "\0", *("\x1d\x1e\x1f" if delimiter else "")]:
        for shape in (1, 1), (3, 2), (5, 20):
            check(source, {"x0": texts(c, "aaé😀  " + marks, *shape)})


@pytest.mark.parametrize("spaces", ["\t\n", "\u3000\x85", "\x1f "])
def test_split_knows_all_whitespace(spaces):
    """As ONNX's reference does. onnxruntime knows only the space."""
    x = texts(Random(0), "aé" + spaces, 50)
    parts, counts = run("StringSplit", x, outputs=2)
    assert [list(row[:n]) for row, n in zip(parts, counts, strict=True)] == [t.split() for t in x]


@pytest.mark.parametrize("delimiter", ["", ","])
@pytest.mark.parametrize("x", [[], [""], "a"])
def test_split_of_little(x, delimiter):
    x = np.array(x, object)
    parts, counts = run("StringSplit", x, delimiter=delimiter, outputs=2)
    assert (parts.shape, counts.shape) == ((*x.shape, int(not x.ndim)), x.shape)


@pytest.mark.parametrize("action", ["NONE", "LOWER", "UPPER"])
@pytest.mark.parametrize("is_case_sensitive", [0, 1])
def test_normalizer(action, is_case_sensitive):
    options = {"case_change_action": action, "is_case_sensitive": is_case_sensitive, "locale": "C"}
    for x in texts(Random(0), "aA", 1, 40), texts(Random(1), "aB", 40), np.array(["a"], object):
        check(*one_op("StringNormalizer", x, stopwords=["a", "AA"], **options))


@needs_re2
def test_full_matches():
    c = Random(0)
    x = texts(c, "aab1 .-é\n\v\0", 400)
    for _ in range(150):
        atoms = c.choices(ATOMS + c.choice([[], GROUPS, BEYOND_RE]), k=c.randint(1, 4))
        pattern = "".join(atom + c.choice(REPEATS) for atom in atoms)
        pattern = c.choice(["{}", "^{}$"]).format(pattern)
        check(*one_op("RegexFullMatch", x.repeat(c.choice([1, 3])), pattern=pattern))


@needs_re2
@pytest.mark.parametrize("pattern", ["(a*)*b", "(a|a)+b", "a*a*a*a*a*a*b", "a?" * 40 + "b"])
def test_a_pattern_that_could_backtrack_gets_re2(pattern):
    matches = pickle.loads(pickle.dumps(full_matcher(pattern)))
    assert not isinstance(getattr(matches, "__self__", None), re.Pattern)
    assert matches("aaab")
    assert not matches("a" * 10_000)


@needs_re2
@pytest.mark.parametrize("pattern", ["(a", r"(a)\1", "(?=a)"])
def test_a_bad_pattern_is_named(pattern):
    with pytest.raises(SESSION_ERRORS, match="RE2 cannot read the pattern"):
        run("RegexFullMatch", np.array(["a"], object), pattern=pattern)


@needs_re2
def test_tokenizer():
    c = Random(0)

    def pattern():
        atoms = c.choices(ATOMS + BEYOND_RE, k=c.randint(1, 2))
        return "".join(atom + c.choice(["", "+"]) for atom in atoms)

    for _ in range(80):
        rule = c.choice(
            [
                {"tokenexp": pattern(), "mincharnum": 1},
                {"tokenexp": ".", "mincharnum": 1},
                {"separators": [pattern(), pattern()], "mincharnum": c.randint(1, 2)},
            ]
        )
        x = texts(c, "aab1 .é\n", *c.choice([(1,), (9,), (3, 4)]))
        options = {"domain": "com.microsoft", "mark": c.randint(0, 1), "pad_value": "#"}
        check(*one_op("Tokenizer", x, **options, **rule))


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u4", "i8", "u8", "f2", "f4", "f8"])
@pytest.mark.parametrize("count", [0, 9, 2000])
def test_numbers_are_printed_and_read(dtype, count):
    x = random(count, dtype=dtype)
    if x.dtype.kind in "iu" and count:
        x >>= np.arange(count).astype(dtype) % (8 * x.itemsize)
        x[:3] = np.iinfo(dtype).min, np.iinfo(dtype).max, 0
    source, feeds = one_op("Cast", x, to=TensorProto.STRING)
    (text,) = check(source, feeds).run(None, feeds)
    code = {"u": TensorProto.UINT64, "f": TensorProto.DOUBLE}.get(x.dtype.kind, TensorProto.INT64)
    check(*one_op("Cast", text, to=code))


@pytest.mark.parametrize("is_sorted", [0, 1])
def test_unique_strings(is_sorted):
    check(*one_op("Unique", texts(Random(0), "aé\0", 300), sorted=is_sorted, outputs=4))


@pytest.mark.parametrize("dtype", ["i2", "i4", "i8", "f4", "f8"])
@pytest.mark.parametrize("count", [1, 50, 5000])
@pytest.mark.parametrize("is_dense", [False, True])
def test_numbering(dtype, count, is_dense):
    pool = random(2 * count, dtype=dtype)
    if is_dense:
        pool = (pool * 99 // 1 % (3 * count)).astype(dtype) - 2
    limits = np.iinfo(dtype) if dtype[0] == "i" else np.finfo(dtype)
    x = np.append(pool, np.array([limits.min, limits.max, 0], dtype))
    for keys in pool[:count], x[-3:-2], x[-2:-1], x[-count:]:
        expected = {key: number for number, key in enumerate(keys.tolist(), 1)}
        assert numbering(keys)(x).tolist() == [expected.get(value, 0) for value in x.tolist()]


def test_every_nan_and_zero_finds_its_key():
    x = np.float32([-np.nan, np.nan, -0.0, 0, 1])
    assert_same(numbering(np.float32([np.nan, -0.0]))(x), np.int64([1, 1, 2, 2, 0]))


@pytest.mark.parametrize("count", [3, 300])
def test_one_hot_encoder(count):
    x = random(7, 9, dtype="u2").astype("i8") % (2 * count)
    check(*one_op("OneHotEncoder", x, domain="ai.onnx.ml", cats_int64s=range(count, 0, -1)))


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize("kind", ["int64s", "strings"])
def test_n_grams_of_many_rows(mode, kind):
    c = Random(0)
    words = [n * 10**9 if kind == "int64s" else str(n) for n in range(-3, 5)]
    grams = [
        list(dict.fromkeys(tuple(c.choices(words[1:], k=n)) for _ in range(9))) for n in (2, 3)
    ]
    x = np.array(c.choices(words, k=20_000), "i8" if kind == "int64s" else object)
    total = sum(map(len, grams))
    attributes = {
        f"pool_{kind}": [word for group in grams for gram in group for word in gram],
        "ngram_counts": [0, 0, 2 * len(grams[0])],
        "ngram_indexes": range(total),
        "weights": random(total).tolist(),
        "min_gram_length": 2,
        "max_gram_length": 3,
    }
    check(*one_op("TfIdfVectorizer", x.reshape(-1, 40), mode=mode, max_skip_count=2, **attributes))


@pytest.mark.parametrize(
    ("locale", "action", "expected"),
    [
        ("tr_TR.UTF-8", "UPPER", "\u0130LIK"),
        ("tr-TR", "LOWER", "il\u0131k"),
        ("it", "LOWER", "ilik"),
    ],
)
def test_turkic_locales_keep_the_dot_of_an_i(locale, action, expected):
    form = {"locale": locale, "case_change_action": action, "stopwords": ["\u0131\u015f"]}
    words = ["ilIk", *(["I\u015e"] if locale != "it" else [])]
    source, feeds = one_op("StringNormalizer", np.array(words, object), **form)
    assert session(source).run(None, feeds)[0].tolist() == [expected]
