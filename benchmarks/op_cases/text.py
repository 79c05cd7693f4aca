"""Ops on strings and tokens."""

import numpy as np

from benchmarks.op_cases.forms import Op, case, values

case("StringConcat", lambda s: Op(s.words(), s.words()))
case("StringSplit", lambda s: Op(s.words(), outputs=2))
case("StringNormalizer", lambda s: Op(s.words(), case_change_action="LOWER", locale="C"))
case("RegexFullMatch", lambda s: Op(s.words(), pattern=r"W\w+ \d*7"))
case("RegexFullMatch", lambda s: Op(s.words(), pattern=r"(Word|Term) \d+(\.0)?"), "choices")
case("RegexFullMatch", lambda s: Op(s.words(), pattern=r"(\w+ )*\d*7"), "repeated group")
case(
    "TfIdfVectorizer",
    lambda s: Op(
        s.indices(s.side, s.n),
        mode="TF",
        min_gram_length=1,
        max_gram_length=2,
        max_skip_count=0,
        ngram_counts=[0, s.n],
        ngram_indexes=range(s.n + s.n // 2),
        pool_int64s=[*range(s.n)] * 2,
    ),
)
case("StringSplit", lambda s: Op(s.words(), delimiter="r", maxsplit=1, outputs=2), "once")
case(
    "StringNormalizer",
    lambda s: Op(s.words(), stopwords=["word 1", "word 2"], locale="C"),
    "with stop words",
)
case("Cast", lambda s, t: Op(values(s.n * 32, dtype=t), to=8), "to string from", "f4 i8")
case("Cast", lambda s: Op(values(s.n * 32).astype(str).astype("O"), to=1), "string to float32")
case("Cast", lambda s: Op(s.indices(s.n * 32).astype(str).astype("O"), to=7), "string to int64")
case("Equal", lambda s: Op(s.words(), s.words()[::-1].copy()), "strings")
case("Unique", lambda s: Op(s.words(), outputs=4), "strings")
case(
    "TfIdfVectorizer",
    lambda s: Op(
        s.words().reshape(s.side, -1),
        mode="TFIDF",
        min_gram_length=1,
        max_gram_length=1,
        max_skip_count=0,
        ngram_counts=[0],
        ngram_indexes=range(s.n),
        pool_strings=s.vocabulary(),
        weights=s.share()[0].tolist(),
    ),
    "strings",
)
case(
    "Tokenizer",
    lambda s: Op(
        np.array(list(map(" ".join, s.words().reshape(-1, 16))), "O"),
        tokenexp="[a-zA-Z0-9_]+",
        mark=0,
        mincharnum=1,
        pad_value="#",
        domain="com.microsoft",
    ),
)
