"""Writes docs/operators.md from the registries: `python -m tests.conformance.operator_table`.

No provider is started, so the page is the same with and without devices.
"""

import textwrap
from pathlib import Path

import onnx

from ort_core.passes.decompositions import decompositions
from ort_core.passes.upgrades import REPLACED
from ort_core.plugins.discovery import CPU, load_hooks
from tests.conformance.known_failures import DEFAULT_FAILURES, KNOWN_FAILURES, KNOWN_NAMES

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"
NODE_TESTS = 2228
PROVIDERS = {"cpu": CPU, "qnn": "QNNExecutionProvider", "dml": "DmlExecutionProvider"}
PUBLIC_DOMAINS = ("", "ai.onnx.ml", "ai.onnx.preview", "ai.onnx.preview.training", "com.microsoft")

INTRODUCTION = """\
# Operators

`python dev.py operators` writes this page from the providers' registries. Do not edit it.

The cpu provider runs opsets 7 to {opset} of the default domain, in every type that they allow, and
the earlier versions and experimental ops that onnxruntime has kernels for.
`session.explain()` says where each node of a given model runs, and why.

## Conformance

The cpu provider passes {passed:,} of the {total:,} node tests of onnx 1.24, and {plain:,} with
`codegen=0` (`python dev.py test tests/conformance`). These are the others:

{failures}

## Choices and limits

- **Cast** prints floats with 8 significant digits, as onnxruntime does.
- **CausalConvWithState** needs weights whose shape is known when the model loads.
- **DequantizePacked** needs `pip install gguf` for the codebooks of `iq1_*`, `iq2_*` and `iq3_*`.
- **Div** and **Mod** of integers by zero give 0.
- **Gradient** is not supported: it asks for a graph to be differentiated.
- **Random** ops and **Dropout** with a seed give the same series of results in every session. The
  numbers are not onnxruntime's.
- **RegexFullMatch** has RE2's syntax, and takes linear time. From Python 3.14, some patterns need
  [an extra](platforms.md#python-and-wheels).
- **Resize** rounds linear and cubic results of integer type.
- **Slice** with a negative step and an end of INT_MAX runs to the first element, as in onnxruntime.
- **StringNormalizer** follows Unicode's case rules, and the dotless i of a Turkic `locale`.
- **Shape arithmetic** that overflows, which ONNX leaves undefined, wraps around as in onnxruntime,
  or fails the run. With an axis of more than 2²⁸ elements it may give the exact value instead.

float16, bfloat16 and narrower floats are computed in float32.

## Files that break the specification

These forms run, as in onnxruntime, since each has one meaning:

| Form | Meaning |
|---|---|
| An op whose domain is not imported | The domain's newest version |
| One constant that is written twice, or an unread initializer that lacks its data | Passed over |
| A text feed that holds NaN, None or numbers | Their text, such as `nan` |
| None as the feed of an input that has a default, or that the model lacks | Not given |
| A pool's window overhangs its padded input by less than a stride | One window |
| A negative pad | Conv crops its input, and ConvTranspose extends its output |
| An empty operand of Concat whose other sizes differ | Passed over |
| An axis that a reduction or Squeeze names twice | Once |
| The axis 0 or -1 of a scalar, in a reduction, ArgMax or ArgMin | No axis |
| Clip's bounds, Compress's condition or Resize's scales with more axes | Their elements |
| A vector as Gemm's A, before opset 29 | One row |

onnxruntime also runs the following, which are refused here with the cause:

- two different values of one name;
- an empty operand of Concat that is not empty along the joined axis, and does not fit the rest;
- a flag such as `keepdims` that is neither 0 nor 1, or an unknown `reduction` of a scatter;
- coefficients or imputed values whose count does not fit the input;
- a tensor of several elements as the feed of an input that is declared a scalar.

## Where results differ from onnxruntime 1.32

| Case | Here | onnxruntime | ONNX |
|---|---|---|---|
| Loop with a trip count and no condition input | Ignores the body's flag | Obeys it | As here |
| StringSplit with no delimiter | Splits at all whitespace | Only at spaces | As here |
| A pool: SAME, and dilations | Size over stride | Smaller | As here |
| ConvTranspose: SAME, and a kernel below its stride | Size times stride | Smaller | As here |
| Attention: a masked score in `qk_matmul_output` | Minus infinity | The lowest float | As here |
| NonZero of a scalar | No rows | One row | As here |
| ReduceMean of no values | NaN | 0 | Undefined |
| NonMaxSuppression: a negative width or height | Its magnitude | Overlaps nothing | Silent |

## Tables

"yes" means that the provider has a builder for the op. A builder may still refuse a node for its
types, shapes or attributes. Where a provider refuses a node or has no builder, it is offered what
the last column names: the core's *decomposition* into simpler ops, or the *function* by which ONNX
defines the op. An op marked *as X* becomes X when the model loads.
"""


def page():
    built = {
        column: {
            key
            for registry in load_hooks(name).ort_op_builders(provider=None)
            for key in registry.entries
        }
        for column, name in PROVIDERS.items()
    }
    schemas = {(schema.domain, schema.name): schema for schema in onnx.defs.get_all_schemas()}
    keys = sorted({*schemas, *decompositions.entries}.union(*built.values()))
    failures = (
        textwrap.fill(
            f"- {', '.join(f'`{name}`' for name in names)}. {reason}", 100, subsequent_indent="  "
        )
        for reason, names in KNOWN_FAILURES.items()
    )
    lines = [
        INTRODUCTION.format(
            opset=onnx.defs.onnx_opset_version(),
            passed=NODE_TESTS - len(DEFAULT_FAILURES),
            plain=NODE_TESTS - len(KNOWN_NAMES),
            total=NODE_TESTS,
            failures="\n".join(failures),
        )
    ]
    for domain in PUBLIC_DOMAINS:
        lines += [f"### {domain or 'ai.onnx'}", "", f"| Op | {' | '.join(built)} | Otherwise |"]
        lines.append("|---" * (len(built) + 2) + "|")
        for key in (key for key in keys if key[0] == domain):
            marks = ["yes" if key in entries else "" for entries in built.values()]
            lines.append(f"| {' | '.join([key[1], *marks, fallback(key, schemas.get(key))])} |")
        lines.append("")
    return "\n".join(lines)


def fallback(key, schema):
    if key == ("", "Constant"):
        return "as an initializer"
    if not key[0] and key[1] in REPLACED:
        return f"as {REPLACED[key[1]]}"
    if key in decompositions.entries:
        return "decomposition"
    is_function = schema and (schema.has_function or schema.has_context_dependent_function)
    has_body = schema and any(a.type == a.type.GRAPH for a in schema.attributes.values())
    return "function" if is_function and not has_body else ""


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
