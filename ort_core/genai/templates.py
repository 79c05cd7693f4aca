"""Chat templates. One comes with a model, so it runs in Jinja's sandbox, within limits."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping, Sized
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

from ort_core.genai.errors import BadValue

MAX_CHARACTERS = 1 << 26
MAX_RANGE_STEPS = 1 << 22  # of all of a rendering's ranges together
MAX_SECONDS = 10  # of its thread's time
_MAX_BITS = 1024
_DEADLINE = "the deadline"  # a variable that no template can name


class _Generation(Extension):
    """`{% generation %}` marks the assistant's text for training, and changes nothing here."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(["*", "**", "+"])

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if _is_too_large(operator, left, right) or _is_too_large(operator, right, left):
            raise SecurityError(f"the result of a {operator} is too large")
        return super().call_binop(context, operator, left, right)

    def call(self, context: Context, callee: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if time.thread_time() > context[_DEADLINE]:
            raise SecurityError(f"it takes more than {MAX_SECONDS} s")
        return super().call(context, callee, *arguments, **keywords)

    def step(self) -> None:
        """Each turn of a loop calls this, and so meets the deadline."""


def _is_too_large(operator: str, a: Any, b: Any) -> bool:
    if isinstance(a, int) and isinstance(b, int):
        return a.bit_length() * (abs(b) if operator == "**" else 1) > _MAX_BITS
    if operator == "*" and isinstance(a, Sized) and isinstance(b, int):
        return len(a) * b > MAX_CHARACTERS
    return isinstance(a, Sized) and len(a) > MAX_CHARACTERS


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    """Jinja's own filter escapes HTML and sorts keys, which no model was trained on."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


@lru_cache(maxsize=8)
def _compiled(source: str) -> Template:
    sandbox = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _Generation])
    sandbox.filters["tojson"] = _to_json
    names = {"raise_exception": _refuse, "strftime_now": lambda form: datetime.now().strftime(form)}
    tree = sandbox.parse(source)
    for loop in [*tree.find_all(nodes.For)]:
        step = nodes.Call(nodes.EnvironmentAttribute("step"), [], [], None, None)
        loop.body.insert(0, nodes.ExprStmt(step).set_lineno(loop.lineno))
    tree.set_environment(sandbox)
    return sandbox.from_string(tree, names)


def render(source: str, variables: Mapping[str, Any]) -> str:
    steps = characters = 0

    def counted_range(*bounds: int) -> range:
        nonlocal steps
        if (steps := steps + len(range(*bounds)) + 1) > MAX_RANGE_STEPS:
            raise SecurityError(f"its ranges have more than {MAX_RANGE_STEPS:,} steps")
        return range(*bounds)

    pieces, variables = [], {**variables, _DEADLINE: time.thread_time() + MAX_SECONDS}
    try:
        for piece in _compiled(source).generate(variables, range=counted_range):
            if (characters := characters + len(piece)) > MAX_CHARACTERS:
                raise SecurityError(f"it writes more than {MAX_CHARACTERS:,} characters")
            pieces.append(piece)
    except Exception as error:  # a template can cause any of Python's errors
        raise BadValue(f"the chat template failed: {error}") from error
    return "".join(pieces)
