"""The page of `ort explain --html` and `ort compare --html`, in a real browser."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper
from playwright.sync_api import expect, sync_playwright

from ort_core.inspection.layout import lay_out
from tests.models import graph, model, node, random
from tests.packages import Plugin, registered
from tests.toy_provider import TOY, relu, toy_provider

X = random(2, 4)
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
REFUSING = Plugin(ort_query_support=lambda graph: dict.fromkeys(graph.nodes, "it is too small"))
SCREENS = {"desktop": {"width": 1280, "height": 720}, "phone": {"width": 390, "height": 700}}


def nested():
    """A Loop with an If in it, a function, and edges that skip rows."""
    then, otherwise = (
        graph([node(op, "acc", op.lower())], {}, op.lower()) for op in ("Sin", "Cos")
    )
    steps = [
        node("If", "go", "picked", then_branch=then, else_branch=otherwise),
        node("Add", "picked x", "next"),
        node("Identity", "go", "again"),
    ]
    body = graph(steps, {"i": (np.int64, []), "go": (bool, []), "acc": X}, "again next")
    inside = [node("Abs", "a", "size"), node("Sqrt", "size", "root")]
    function = helper.make_function(
        "local", "Root", ["a"], ["root"], inside, [helper.make_opsetid("", 21)]
    )
    nodes = [
        node("MatMul", "x w", "Add_before"),
        node("Relu", "Add_before", "first_of_all"),
        node("Neg", "first_of_all", "first"),
        node("Loop", "trips yes first", "loop", body=body),
        node("Root", "loop", "call", domain="local"),
        node("Mul", "call x", "y"),
    ]
    constants = {"w": random(4, 4), "yes": True}
    inputs = {"x": (np.float32, ["batch", 4]), "trips": (np.int64, [])}
    return model(nodes, inputs, "y", constants, functions=[function])


def box(page, name):
    return page.locator(f".box:has(title:text-is('{name}'))").first


def within(inner, outer):
    a, b = inner.bounding_box(), outer.bounding_box()
    return all(
        b[start] <= a[start] and a[start] + a[size] <= b[start] + b[size]
        for start, size in (("x", "width"), ("y", "height"))
    )


def chosen_name(page):
    return page.locator(".box.chosen title").text_content()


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

    def open_page(source, flags="--option cpu:codegen=0", command="explain", status=0, kernel=relu):
        Path("model.onnx").write_bytes(source)
        with toy_provider({"Relu": kernel}), registered(Other=REFUSING):
            ort(f"{command} model.onnx -p toy --html page.html {flags}", status=status)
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
    page = show(model(nodes, {"v0": X}, "v5000"), "--no-times --option cpu:codegen=0")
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


@pytest.mark.parametrize("screen", SCREENS)
def test_a_card_has_types_and_links_and_never_hides_its_node(show, screen, tmp_path):
    page = show(nested(), "-p other --option cpu:codegen=0 --no-times")
    page.set_viewport_size(SCREENS[screen])
    page.reload()
    assert f"{tmp_path.name}/model.onnx" in page.title()
    assert page.evaluate("document.documentElement.scrollWidth") == SCREENS[screen]["width"]
    assert box(page, "first").locator("text").last.bounding_box()["height"] >= 12
    view, card = page.locator("#view"), page.locator("#card")
    for name in "y", "cos", "call/root", "Add_before":
        box(page, name).click()
        assert chosen_name(page) == name
        assert within(box(page, name), view)
        assert not within(box(page, name), card)
    for text in "float [batch, 4]", "float [4, 4], constant", "no builder for", "it is too small":
        expect(card).to_contain_text(text)
    card.get_by_role("button", name="first_of_all (Relu)").click()
    card.get_by_role("button", name="Add_before", exact=True).click()
    assert chosen_name(page) == "Add_before"
    box(page, "call/root").click()
    expect(card).to_contain_text("float [")
    for button in "#zoom-in", "#zoom-in", *["#zoom-out"] * 3:
        page.click(button)
        assert within(box(page, "call/root"), view)
    page.click("#close")
    expect(card).to_be_hidden()


def test_bodies_are_framed_and_no_edge_passes_behind_a_box(show):
    page = show(nested(), "--option cpu:codegen=0 --no-times")
    members = {
        "Loop: body": {"next", "picked", "sin", "cos"},
        "If: then_branch": {"sin"},
        "If: else_branch": {"cos"},
        "function Root": {"call/root"},
    }
    names = set().union(*members.values(), ["first", "loop", "call"])
    for title, expected in members.items():
        frame = page.locator(".frame", has_text=title).locator("rect")
        assert {name for name in names if within(box(page, name), frame)} == expected
    crossings = """() => {
        const places = [...document.querySelectorAll(".box")].map((box) => box.transform.baseVal[0].matrix);
        const { width, height } = document.querySelector(".box rect").getBBox();
        return [...document.querySelectorAll("g.edges path")].filter((path) => {
            const points = Array.from({ length: 100 }, (_, i) => path.getPointAtLength(path.getTotalLength() * i / 100));
            return points.some(({ x, y }) => places.some(({ e, f }) => x > e && x < e + width && y > f + 1 && y < f + height - 1));
        }).length;
    }"""  # noqa: E501
    assert page.evaluate(crossings) == 0


def test_the_keyboard_finds_exact_names_first_and_dragging_pans(show):
    page = show(nested(), "--option cpu:codegen=0 --no-times")
    for text, name in ("Add", "next"), ("first", "first"):
        page.fill("#search", text)
        assert chosen_name(page) == name
    while not page.evaluate("document.activeElement.id == 'view'"):
        page.keyboard.press("Tab")
    for key, name in ("ArrowUp", "first_of_all"), ("ArrowDown", "first"):
        page.keyboard.press(key)
        assert chosen_name(page) == name
    page.keyboard.press("Escape")
    expect(page.locator("#card")).to_be_hidden()
    page.keyboard.press("/")
    expect(page.locator("#search")).to_be_focused()
    before = box(page, "first").bounding_box()
    page.mouse.move(before["x"] + 20, before["y"] + 20)
    page.mouse.down()
    page.mouse.move(before["x"] + 20, before["y"] - 80)
    page.mouse.up()
    assert box(page, "first").bounding_box()["y"] == pytest.approx(before["y"] - 100, abs=1)
    expect(page.locator("#card")).to_be_hidden()


def test_a_fused_step_names_the_nodes_that_its_time_covers(show):
    nodes = [node("MatMul", "x w", "a"), node("Add", "a x", "b"), node("Abs", "b", "c")]
    page = show(model([*nodes, node("MatMul", "c w", "d")], {"x": X}, "d", {"w": random(4, 4)}), "")
    box(page, "b").click()
    page.locator("dt:text('Timed as part of') + dd button").click()
    names = {chosen_name(page), *page.locator(".box.covered title").all_text_contents()}
    assert names == {"a", "b", "c"}
    expect(page.locator("#details")).to_contain_text("That time also covers")


def test_a_comparison_colours_nodes_by_their_error(show):
    name = "<b id=injected>"
    nodes = [node("Neg", "x", "right"), node("Relu", "right", [name]), node("Neg", [name], "after")]
    source = model(nodes, {"x": X}, "after")
    page = show(source, "--against-option codegen=0", "compare", 1, lambda x: abs(x))
    colours = [
        box(page, n).locator("rect").get_attribute("color") for n in ("right", name, "after")
    ]
    assert colours[0] != colours[1] == colours[2]
    expect(page.locator("#verdict")).to_contain_text(f"Node '{name}' (Relu) is the likely culprit")
    page.locator("#suspects .entry").click()
    expect(page.locator("#details")).to_contain_text("a device's fault")
    expect(page.locator("#injected")).to_have_count(0)


SIDES = st.integers(1, 3)


@given(st.lists(st.tuples(st.lists(st.integers(0, 99), max_size=3), SIDES, SIDES), max_size=40))
def test_blocks_never_overlap_and_edges_lead_down(blocks):
    sources = [[c % i for c in chosen] if i else [] for i, (chosen, _, _) in enumerate(blocks)]
    sizes = [block[1:] for block in blocks]
    places, cells = lay_out(sources, sizes), []
    for (column, row), (columns, rows), earlier in zip(places, sizes, sources, strict=True):
        assert all(places[source][1] + sizes[source][1] <= row for source in earlier)
        cells += [(column + x, row + y) for x in range(columns) for y in range(rows)]
    assert len(set(cells)) == len(cells)
