"""The page of `anyshape explain`, as someone uses it in Chromium."""

import os
import re
import shutil

import anyshape
import numpy as np
import pytest
from anyshape.driver.ir.files import write_program
from command import CORPUS, cli
from harness import normal

sync_api = pytest.importorskip("playwright.sync_api")
BROWSER = next(
    filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
)
pytestmark = pytest.mark.skipif(not BROWSER, reason="needs Chromium")
MARKUP = '</script><!--<img src=x onerror="document.title=1">$data'
LAYERS = 12


@pytest.fixture(scope="module")
def browser():
    flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
    with sync_api.sync_playwright() as playwright:
        is_root = hasattr(os, "geteuid") and os.geteuid() == 0
        yield playwright.chromium.launch(
            executable_path=BROWSER, args=flags, chromium_sandbox=not is_root
        )


@pytest.fixture
def visit(browser):
    page, errors = browser.new_page(viewport={"width": 1280, "height": 720}), []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda x: x.url.startswith("file:") or errors.append(x.url))
    page.set_default_timeout(10_000)

    def open_file(path, address=""):
        page.goto(path.as_uri() + address)
        return page

    yield open_file
    page.close()
    assert not errors


def explained(folder, model, *words, **options):
    cli("explain", model, *words, "-o", folder / "page.html", **options)
    return folder / "page.html"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    """Residual layers with norms, named as PyTorch's exporter names them."""
    onnx = pytest.importorskip("onnx")
    nodes, weights, x = [], {"two": np.float32(2), "scale": normal(32)}, "x"

    def add(kind, inputs, layer, **attrs):
        name = f"node_{kind.lower()}_{sum(y.op_type == kind for y in nodes)}"
        nodes.append(onnx.helper.make_node(kind, inputs, [name], name, **attrs))
        scopes = repr(["", "model", layer, name])
        onnx.helper.set_metadata_props(nodes[-1], {"pkg.torch.onnx.name_scopes": scopes})
        return name

    for n in range(LAYERS):
        weights[f"w{n}"], layer = normal(32, 32, seed=n), f"model.layers.{n}"
        y = add("Transpose", [add("Transpose", [x], layer)], layer) if n in (0, 1) else x
        y = add("Mul", [add("MatMul", [y, f"w{n}"], f"{layer}.proj"), "two"], f"{layer}.proj")
        x = add("LayerNormalization", [add("Add", [x, y], layer), "scale"], f"{layer}.norm")
    sides = [[onnx.helper.make_tensor_value_info(y, 1, ["n", 32])] for y in ("x", x)]
    arrays = [onnx.numpy_helper.from_array(array, name) for name, array in weights.items()]
    folder = tmp_path_factory.mktemp("stack")
    onnx.save(
        onnx.helper.make_model(onnx.helper.make_graph(nodes, "g", *sides, arrays)),
        folder / "m.onnx",
    )
    return explained(folder, folder / "m.onnx")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def panel(page):
    return page.locator("#detail").text_content()


def test_names_stay_text(visit, tmp_path):
    b = anyshape.NetBuilder()
    write_program(b.build(b.exp(b.input(MARKUP, ["n"]))), model := tmp_path / "<b>&.mlir")
    page = visit(explained(tmp_path, model), "#group=constructor&view=toString&stage=__proto__")
    assert page.title().startswith("<b>&.mlir") and not page.locator("img, h1 b").count()
    assert MARKUP in page.locator(".step").first.text_content()
    assert page.locator("path").count() == 2


def test_a_kernel_lists_its_groups_and_layers_have_times(visit, stack):
    press(page := visit(stack), "Kernels")
    page.locator("#kernels .link", has_text="contract").first.click()
    assert len(set(re.findall(r"model\.layers\.\d+\.proj", panel(page)))) >= LAYERS - 2
    press(page, "Layers")
    rows = page.locator("#layers tr").all_inner_texts()
    assert re.fullmatch(rf"model\s+{2 * LAYERS}\s+[\d.]+ .s\s+100", rows[1])
    press(page, "layers.3")
    assert "2 groups" in panel(page) and "model.layers.3.norm" in panel(page)


def test_a_group_names_its_own_layers_only(visit, stack):
    page = visit(stack)
    page.fill("#search", "node_mul_7")
    assert set(re.findall(r"layers\.(\d+)", page.text_content("details"))) == {"7"}
    assert "model.layers.6.norm" in page.locator("#detail .layer").all_inner_texts()
    page.fill("#search", "layers.0")
    assert page.locator(".step:not(.dim)").count() == 2


def test_the_address_keeps_the_place(visit, stack):
    (page := visit(stack)).locator(".step").nth(6).click()
    press(page, "llvm")
    press(page, "Host code")
    before = panel(page)
    assert page.url.endswith("#group=6&stage=llvm&view=host") and "define " in before
    page.reload()
    assert panel(page) == before and page.locator("#host").is_visible()
    page.go_back()
    page.go_back()
    assert page.locator("#graph").is_visible() and "cinn_op.group" in panel(page)


def test_the_search_says_what_it_found(visit, stack):
    page = visit(stack)
    page.fill("#search", "NODE_MATMUL_1")
    assert page.text_content("#count") == "1 of 3, 1 exact" and "layers.1.proj" in panel(page)
    page.press("#search", "Enter")
    assert page.text_content("#count").startswith("2 of 3") and "layers.10.proj" in panel(page)
    for name, message in [("node_transpose_1", "folded away"), ("absent", "no match"), ("", "")]:
        page.fill("#search", name)
        assert page.text_content("#count") == message


def test_the_focus_follows_the_selection(visit, stack):
    (page := visit(stack)).fill("#search", "node_matmul_9")
    page.keyboard.press("Tab")
    assert "layers.9.proj" in page.locator(".step:focus").text_content()
    page.keyboard.press("ArrowDown")
    assert "layers.9.norm" in page.locator(".step:focus").text_content()
    page.keyboard.press("Tab")
    assert page.locator("#detail :focus").count() == 1


def test_constraints_lead_to_their_ops(visit, tmp_path):
    encoder = CORPUS.parents[2] / "examples" / "encoder"
    page = visit(
        explained(tmp_path, encoder, "--shape", "input_ids=batch,seq<=512"), "#view=shapes"
    )
    assert "512" not in page.text_content("#shapes")
    for bound, op in [("seq <= 128", "embedding"), ("seq >= 1", "slice")]:
        page.locator("#shapes tr", has_text=bound).locator(".link").click()
        assert f"model.json, {op} %" in panel(page)


def test_each_edge_has_its_own_reason(visit, stack):
    (page := visit(stack)).fill("#search", "node_layernormalization_4")
    product, norm = page.locator("#detail tr", has_text="feeds").all_text_contents()
    assert "a matrix product reads its operands from memory" in product
    assert "waits for 1 step that needs the producer's result" in norm


def test_long_ir_wraps_in_a_pane_that_widens(visit, stack):
    page = visit(stack, "#group=2&stage=llvm")
    pane = page.locator("#detail")
    narrow = pane.bounding_box()["width"]
    assert pane.locator("pre").evaluate("x => x.scrollWidth <= x.clientWidth")
    press(page, "Widen")
    assert pane.bounding_box()["width"] > 1.5 * narrow
    assert pane.evaluate("x => (x.scrollTop = 300, x.scrollTop)") == 300
    page.locator(".step").nth(4).click(position={"x": 20, "y": 20})
    assert pane.evaluate("x => x.scrollTop") == 0


def test_a_branch_is_drawn_around_its_members(visit, tmp_path):
    b = anyshape.NetBuilder()
    x, y = b.input("x", ["n"]), b.input("y", ["n"])
    chosen = b.cond(b.sum(x) > 0, lambda: b.exp(x) * b.sum(y), lambda: b.sin(x))
    write_program(b.build(chosen), tmp_path / "m.mlir")
    page = visit(explained(tmp_path, tmp_path / "m.mlir"))
    cards, frames = page.locator(".step").all(), page.locator("rect").all()
    inside = [
        " ".join(
            card.text_content()
            for card in cards
            if 0
            < card.bounding_box()["y"] - frame.bounding_box()["y"]
            < frame.bounding_box()["height"]
        )
        for frame in frames
    ]
    assert "exp" in inside[0] and "input" not in inside[0] and inside[1].startswith("sin")
    page.locator(".step", has_text=re.compile(r"^if \(.*less")).click()
    assert re.search(r"Runs if .*less.*Members.*exp", panel(page))


def test_times_come_with_runs_and_spread_or_a_reason(visit, stack, tmp_path):
    page = visit(stack, "#view=kernels")
    for text in (page.text_content("#summary"), panel(page)):
        assert re.search(r"the middle half of \d+ runs took [\d.]+ .s to [\d.]+ .s", text)
    assert not re.search(r"\s0 .s", page.inner_text("#kernels"))
    b = anyshape.NetBuilder()
    write_program(b.build(b.exp(b.input("x", ["n"]))), model := tmp_path / "m.mlir")
    page = visit(explained(tmp_path, model, "--shape", "x=n>=100", warning="has no times"))
    assert re.search(r"No times: .*n>=100", panel(page))


def selected(page):
    return page.locator('.step[aria-current="true"]')


def test_back_leaves_a_search_for_where_it_began(visit, stack):
    before = panel(page := visit(stack, "#group=19&stage=llvm"))
    page.locator("#search").press_sequentially("node_matmul_3")
    assert "layers.3.proj" in panel(page)
    page.go_back()
    assert page.url.endswith("#group=19&stage=llvm") and panel(page) == before
    assert not page.locator(".dim").count()


def test_a_search_without_a_match_stays_in_place(visit, stack):
    before = panel(page := visit(stack, "#group=19"))
    page.locator("#search").press_sequentially("node_absent")
    assert page.text_content("#count") == "no match" and panel(page) == before


def test_a_link_after_a_search_leads_to_a_card_in_the_middle(visit, stack):
    (page := visit(stack)).fill("#search", "node_matmul_6")
    page.locator("#detail tr", has_text="feeds").locator(".link").click()
    assert "layers.6.norm" in selected(page).get_attribute("title")
    assert not page.locator(".dim").count() and 200 < selected(page).bounding_box()["y"] < 500


def test_arrows_move_from_the_selected_card_after_back(visit, stack):
    page = visit(stack)
    for n in (3, 8):
        page.locator(".step").nth(n).click()
    page.go_back()
    page.keyboard.press("ArrowDown")
    assert page.url.endswith("#group=4")


def test_another_stage_is_shown_from_its_start(visit, stack):
    page = visit(stack, "#group=2&stage=llvm")
    page.locator("summary").click()
    was_open = page.locator("details").evaluate("x => x.open")
    page.locator("#stages button").nth(2).click()
    assert page.locator("details").evaluate("x => x.open") == was_open
    assert 0 < page.locator("#stages").bounding_box()["y"] < 300


def test_layers_are_marked_and_sort_and_fold(visit, stack):
    page = visit(stack, "#layer=model.layers.11.norm")
    assert 0 < page.locator('#layers [aria-current="true"]').bounding_box()["y"] < 720
    press(page, "Time")
    shares = page.locator("#layers tr", has_text="layers.").locator("td:last-child")
    assert (found := list(map(float, shares.all_inner_texts()))) == sorted(found, reverse=True)
    press(page, "Fold model")
    assert page.locator("#layers tr").count() == 2


def test_each_node_of_a_real_model_is_found_or_folded(visit, tmp_path):
    onnx = pytest.importorskip("onnx")
    model = pytest.importorskip("exports").minilm()
    page = visit(explained(tmp_path, model))
    names = [node.name for node in onnx.load(model).graph.node]
    search = """names => names.map(name => {
        const box = document.getElementById("search");
        box.value = name;
        box.dispatchEvent(new Event("input"));
        return ["count", "detail"].map(id => document.getElementById(id).textContent);
    })"""
    for name, (count, shown) in zip(names, page.evaluate(search, names), strict=True):
        assert count == "folded away" or ("exact" in count and f'"{name}"' in shown), name
        assert count != "folded away" or "MatMul" not in name
    page.fill("#search", "/embeddings/word_embeddings/Gather")
    assert "gather" in selected(page).text_content()
    press(page, "Shapes and constraints")
    assert "sequence_length <= 512" in page.text_content("#shapes")


def test_sizes_that_the_data_decides_are_defined_and_timed(visit, tmp_path):
    b = anyshape.NetBuilder()
    x = b.input("x", ["n"])
    write_program(b.build(b.masked_select(x, x == x)), tmp_path / "m.mlir")
    page = visit(explained(tmp_path, tmp_path / "m.mlir", "--dim", "n=37"), "#view=shapes")
    assert re.search(r"D0.*masked_select.*37", page.text_content("#shapes"))
    assert "n = 37, D0 = 37" in page.text_content("#summary")
