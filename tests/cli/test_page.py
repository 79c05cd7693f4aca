"""The page of `ort explain --html`, in a real browser."""

import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import expect, sync_playwright

from ort_core.inspection.layout import lay_out
from tests.models import graph, model, node, random
from tests.toy_provider import TOY, relu, toy_provider

X = random(2, 4)
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def show(ort, browser):
    """Opens the page for a model. It must load no other file, and raise no error."""
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda r: r.url.endswith("page.html") or faults.append(r.url))

    def open_page(source, flags=""):
        Path("model.onnx").write_bytes(source)
        with toy_provider({"Relu": relu}):
            ort(f"explain model.onnx -p toy --option cpu:codegen=0 --html page.html {flags}")
        page.goto(Path("page.html").absolute().as_uri())
        return page

    yield open_page
    page.close()
    assert faults == []


def test_nodes_show_their_provider_reason_and_time(show):
    nodes = [node("Relu", "x", "first"), node("Neg", "first", "second")]
    page = show(model(nodes, {"x": X}, "second"))
    boxes = {op: page.locator(".box", has_text=op) for op in ("Relu", "Neg")}
    assert len({box.locator("rect").get_attribute("color") for box in boxes.values()}) == 2
    assert boxes["Relu"].bounding_box()["y"] < boxes["Neg"].bounding_box()["y"]
    boxes["Neg"].click()
    for text in "CPUExecutionProvider", f"Refused by {TOY}", "no builder for Neg", "Time":
        expect(page.locator("#details")).to_contain_text(text)
    expect(page.locator("#costliest .entry")).to_have_count(2)


def test_names_stay_text(show):
    name = '</script><!--<script><b id="injected">$data & "é"</b>'
    page = show(model([node("Neg", "x", [name])], {"x": X}, [name]))
    page.locator(".box", has_text="Neg").click()
    expect(page.locator("#details dd").first).to_have_text(name)
    expect(page.locator("#injected")).to_have_count(0)


def test_bodies_are_drawn_and_a_run_that_fails_costs_only_the_times(show):
    def branch(op_type):
        return graph([node(op_type, "x", f"in_{op_type}")], {}, f"in_{op_type}")

    nodes = [node("If", "c", "y", then_branch=branch("Relu"), else_branch=branch("Neg"))]
    page = show(model(nodes, {"x": X, "c": (bool, [None, None])}, "y"))
    assert sorted(page.locator(".op").all_text_contents()) == sorted(
        ["input", "input", "Relu", "Neg", "If", "output"]
    )
    expect(page.locator("g.edges path")).to_have_count(6)


def test_five_thousand_nodes_can_be_searched(show):
    ops = ["Sin"] * 5000
    ops[4321], ops[4900] = "Relu", "Relu"
    nodes = [node(op, f"v{index}", f"v{index + 1}") for index, op in enumerate(ops)]
    page = show(model(nodes, {"v0": X}, "v5000"), "--no-times")
    expect(page.locator(".box")).to_have_count(5002)
    page.fill("#search", "v2500")
    expect(page.locator(".box.chosen")).to_contain_text("v2500")
    expect(page.locator(".box.chosen")).to_be_in_viewport()
    page.locator("#providers .entry", has_text="Toy").click()
    page.click("#next")
    page.click("#zoom-out")
    expect(page.locator("#matches")).to_have_text("2 of 2")
    expect(page.locator(".box.chosen")).to_contain_text("v4901")
    expect(page.locator(".box.chosen")).to_be_in_viewport()


@given(st.lists(st.lists(st.integers(0, 99), max_size=3), max_size=60))
def test_boxes_never_overlap_and_edges_lead_down(choices):
    sources = [[c % box for c in chosen] if box else [] for box, chosen in enumerate(choices)]
    places = lay_out(sources)
    for box, (column, row) in enumerate(places):
        assert all(places[source][1] < row for source in sources[box])
        assert all(r != row or abs(c - column) > 0.98 for c, r in places[:box])
