"""A model's template cannot keep a chat waiting for good."""

import pytest

from ort_core.genai import templates
from ort_core.genai.errors import BadValue

LOOPS = "{% for a in text %}{% for b in text %}{% endfor %}{% endfor %}"
CALLS = "{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(60) }}"


@pytest.mark.parametrize("source", [LOOPS, CALLS])
def test_endless_work_is_refused(monkeypatch, source):
    monkeypatch.setattr(templates, "MAX_SECONDS", 0.02)
    with pytest.raises(BadValue, match="it takes more than"):
        templates.render(source, {"text": "a" * 10**6})


def test_loops_write_only_their_own_text():
    source = "{% for m in messages %}{{ loop.index }}{{ m.strip() }}{% endfor %}"
    assert templates.render(source, {"messages": [" a", "b "]}) == "1a2b"
