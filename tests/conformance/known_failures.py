"""ONNX's node tests that cannot pass, and why. docs/operators.md shows this list."""

ARRAY_TIER_ONLY = ("test_attention_4d_causal_fp16_expanded",)
KNOWN_FAILURES = {
    "The expected output is one random draw, which ONNX itself says no other runtime need match.": (
        "test_bernoulli",
        "test_bernoulli_double",
        "test_bernoulli_double_expanded",
        "test_bernoulli_expanded",
        "test_bernoulli_seed",
        "test_bernoulli_seed_expanded",
    ),
    "The test divides by the part of a window that overhangs the padding. The specification is "
    "silent, and onnxruntime, on which models are checked, leaves that part out.": (
        "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    ),
    "With `codegen=0` only. Each op of the function body then rounds to float16, and 2 of 192 "
    "outputs differ in the last bit, which exceeds the test's tolerance.": ARRAY_TIER_ONLY,
}
KNOWN_NAMES = frozenset(name for names in KNOWN_FAILURES.values() for name in names)
DEFAULT_FAILURES = KNOWN_NAMES - set(ARRAY_TIER_ONLY)
