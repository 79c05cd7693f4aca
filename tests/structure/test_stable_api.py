"""The stable tier: `stable_api.txt` pins its signatures, and docs/reference.md describes them."""

import difflib
import inspect
import re
import subprocess
import sys
from pathlib import Path
from typing import Protocol

import pytest

from ort_core import provider

PINNED = Path(__file__).with_name("stable_api.txt")
PAGE = (Path(__file__).parents[2] / "docs/reference.md").read_text("utf-8")
STABLE, _, TOOLKITS = PAGE.partition("\n## Toolkits\n")
# Only what toolkits use. Such a member may change with them.
UNSTABLE_MEMBERS = {
    "Expr": {"primitive", "arguments", "payload"},
    "Formula": {"function", "keywords", "widen", "for_session"},
    "Node": {"checks", "type_rule"},
    "OpRegistry": {"add", "find"},
}


def is_our_class(item):
    return inspect.isclass(item) and item.__module__.startswith("ort_core")


def members(name):
    if not is_our_class(item := getattr(provider, name)):
        return []
    names = [*getattr(item, "__dataclass_fields__", ())]
    names += [key for base in filter(is_our_class, item.__mro__) for key in vars(base)]
    hidden = UNSTABLE_MEMBERS.get(name, ())
    return [key for key in dict.fromkeys(names) if key[0] != "_" and key not in hidden]


def signature(item):
    """Without annotations, which may be spelt in many ways, or the addresses of functions."""
    is_made_by_plugins = is_our_class(item) and {Exception, Protocol}.isdisjoint(item.__mro__)
    if not (is_made_by_plugins or inspect.isfunction(item)):
        return ""
    parameters = inspect.signature(item).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return re.sub(r"<function .* at \w+>", "<function>", str(inspect.Signature(bare)))


def stable_api():
    for name in sorted(provider.__all__):
        yield name + signature(item := getattr(provider, name))
        for member in members(name):
            yield f"{name}.{member}{signature(getattr(item, member, None))}"


def test_the_signatures_are_the_pinned_ones():
    changes = difflib.unified_diff(PINNED.read_text().splitlines(), list(stable_api()), n=0)
    assert not list(changes), "if that is meant: python -m tests.structure.test_stable_api"


@pytest.mark.parametrize("name", provider.__all__)
def test_a_name_is_on_the_page_with_its_members(name):
    def words(text):
        return set(re.findall(r"\w+", " ".join(re.findall(r"`[^`]+`", text))))

    places = re.split(r"\n(?=#)", STABLE)
    assert any({name, *members(name)} <= words(place) for place in places)


def test_each_toolkit_is_on_the_page_and_is_not_imported_unasked():
    folder = Path(provider.__file__).parent
    toolkits = {path.stem for path in folder.glob("[a-z]*")} - {"py"}
    assert {name for name in toolkits if f"`{name}`" not in TOOLKITS} == set()
    script = "import sys, ort_core.public, ort_core.provider; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    late = "provider.", "per_shape", "passes", "shapes", "loop_ir", "compat"
    assert [name for name in modules if name.removeprefix("ort_core.").startswith(late)] == []


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in stable_api()))
