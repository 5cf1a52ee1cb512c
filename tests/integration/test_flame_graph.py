"""The report's flame graph, in a real browser."""

import json
import re

import pytest
from browser import PHONE
from phased_traces import with_validation
from playwright.sync_api import expect
from synthetic import AWKWARD_TEXT, Builder, row, summary_of, training

from harness import forked
from mxprof import units
from mxprof.reports.escape import printable

# The contrast of each tile's text with its ground, as WCAG defines it.
CONTRASTS = """tiles => tiles.map(tile => {
  const linear = (part) => (part <= 10 ? part / 3294 : ((part / 255 + 0.055) / 1.055) ** 2.4);
  const [a, b] = ["color", "backgroundColor"].map((key) => {
    const [red, green, blue] = getComputedStyle(tile)[key].match(/[\\d.]+/g).map(linear);
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
  });
  return Math.max(a / b, b / a);
})"""


class Graph:
    def __init__(self, page):
        self.page, self.section = page, page.locator("#flame-graph")
        self.tiles = self.section.get_by_role("treeitem")
        self.detail, self.found = page.locator("#flame-detail"), self.section.locator("output")
        self.search = self.section.get_by_role("searchbox")

    def tile(self, start):
        """The one whose description begins so."""
        return self.section.get_by_role("treeitem", name=re.compile("^" + escaped(start)))

    def share(self, start):
        width = self.tile(start).bounding_box()["width"] / self.tiles.first.bounding_box()["width"]
        return pytest.approx(width, abs=0.003)

    def choose(self, label):
        self.section.get_by_label(label, exact=True).click()


def escaped(text):
    return re.sub(r"[^\w :,%<>]", r"\\\g<0>", text)


def seconds_in(element):
    number, milli = re.search(r"([\d,.]+) (m?)s", element.inner_text()).groups()
    return float(number.replace(",", "")) / (1000 if milli else 1)


def fitted():
    """A library's loop, with 100 ms of operators, 50 of Python, 30 asleep and a peak of 4 MB."""
    trace = Builder().process()
    fit = ("<module> train.py:9", "fit lib/fit.py:10:15", "epoch lib/fit.py:30:35")
    forward = trace.stack(*fit, "forward model.py:4", "__call__ mxnet/block.py:80:85")
    trace.operator("Convolution", 0, 30, stack=forward, layer="net/conv")
    trace.operator("Concat", 30, 10, stack=forward, layer="net")
    backward = {"stack": trace.stack(*fit), "layer": "net/conv", "backward": True}
    trace.operator("_backward_Convolution", 40, 40, **backward)
    trace.operator("sgd_update", 80, 20, stack=trace.stack(*fit, "step mxnet/trainer.py:7"))
    trace.samples(0, 40, trace.stack(*fit, "augment data.py:3")).samples(40, 10, trace.stack(*fit))
    trace.sample(50, 30, trace.stack(*fit, "read data.py:20"), "asleep")
    owners = [{"stack": forward, "layer": "net/conv", "bytes": 3_000_000}, {"bytes": 1_000_000}]
    peak = {"peak_bytes": 4_000_000, "stacks_at_peak": owners}
    trace.stays[100]["args"]["memory"] = {"cpu/0": peak}
    return trace


@pytest.fixture
def open_graph(open_report, tmp_path):
    return lambda trace, *arguments, **options: Graph(
        open_report(trace.write(tmp_path / "profile.json"), *arguments, **options)
    )


def test_a_real_run_has_the_figures_of_its_summary(open_report, tmp_path):
    run = forked(tmp_path, "answers/resnet_training.py", "hybrid", 4, 32)
    summary, graph = summary_of(run.path), Graph(open_report(run.path))
    assert seconds_in(graph.detail) == pytest.approx(summary["operator_ms"] / 1000, rel=0.01)
    expect(graph.section.get_by_role("tree")).to_contain_text("resnet_training.py")
    graph.search.fill("_backward_Convolution")
    total_ms = row(summary["operators"], "_backward_Convolution")["total_ms"]
    assert seconds_in(graph.found) == pytest.approx(total_ms / 1000, rel=0.01)
    graph.choose("Memory")
    peak = units.size(summary["memory"]["cpu/0"]["peak_bytes"])
    expect(graph.detail).to_have_text(f"All: {peak} (100.0%)")


def test_frames_layers_and_operators_are_nested_and_to_scale(open_graph):
    graph = open_graph(fitted())
    nested = ["<module> (train.py:9)", "epoch (lib/fit.py:30)", "forward (model.py:4)"]
    nested += ["__call__", "All of net: 40.0 ms (40.0%); forward 40", "net/conv: 30", "Convolution"]
    tops = [graph.tile(start).bounding_box()["y"] for start in nested]
    assert tops == sorted(set(tops))
    assert [graph.share(start) for start in nested] == [1, 1, 0.4, 0.4, 0.4, 0.3, 0.3]
    expect(graph.detail).to_have_text(
        "All: 100 ms (100.0%); in layers 80.0 ms (80.0%): forward 40.0 ms, backward 40.0 ms"
    )


def test_each_weight_has_its_own_picture(open_graph):
    graph = open_graph(fitted())
    graph.choose("Python time")
    graph.tile("epoch").hover()
    expect(graph.detail).to_contain_text("50.0 ms (100.0%); itself 10.0 ms (20.0%)")
    assert graph.share("augment") == 0.8
    expect(graph.tile("read")).to_have_count(0)
    graph.choose("Wall time")
    assert graph.share("read") == graph.share("(asleep)") == 30 / 80
    graph.choose("Memory")
    assert graph.share("net/conv: 3.0 MB") == 0.75


def test_a_weight_that_the_trace_lacks_says_why(open_graph):
    graph = open_graph(training())
    assert graph.share("? (train.py:6)") == 0.5
    graph.choose("Python time")
    expect(graph.section).to_contain_text("MXPROF_SAMPLE_RATE=0")
    expect(graph.tiles).to_have_count(0)
    graph.choose("Operator time")
    assert graph.share("? (train.py:6)") == 0.5


def test_a_run_of_library_frames_folds_into_its_first(open_graph):
    graph = open_graph(fitted())
    graph.choose("Fold library frames")
    frames = graph.section.locator("[role=treeitem]:is(.user, .library, .mxnet)")
    expect(frames).to_have_text(
        ["<module> train.py:9", "fit lib/fit.py", "forward model.py:4", "__call__ mxnet/block.py"]
    )
    assert graph.share("sgd_update") == 0.2


def test_an_import_shows_only_its_modules(open_graph):
    trace = Builder().process().operator("dot", 0, 1)
    trace.frame(7, "_find_and_load", parent=trace.stack("<module> a.py:1"), line=9)
    trace.head[-1]["args"].update(path="<frozen importlib._bootstrap>", owner="library")
    trace.frame(
        8, "<module>", parent=7, path="/site-packages/pandas/__init__.py", line=2, owner="library"
    )
    graph = open_graph(trace.sample(0, 5, 8))
    graph.choose("Python time")
    expect(graph.tiles).to_have_text(["All", "<module> a.py:1", "<module> pandas/__init__.py"])


@pytest.mark.parametrize("model", ["net", "a_model_whose_name_is_long_enough_to_be_shortened"])
def test_layers_alone_agree_with_the_table(open_graph, model):
    trace, block = Builder().process(), f"{model}/{model}_fire"
    layer = f"{block}/{model}_fire_conv"
    trace.operator("Convolution", 0, 20, layer=layer, stack=trace.stack("f a.py:1"))
    trace.operator("_backward_Convolution", 20, 10, layer=layer, backward=True, src="a.py:2")
    graph = open_graph(trace.operator("Concat", 30, 20, layer=block).operator("sgd", 50, 50))
    table = graph.page.locator("[data-section=layers]")
    convolution, fire = table.locator("td:first-child").all_inner_texts()
    assert table.locator("td.main").all_inner_texts() == ["30.0%", "20.0%"]
    graph.choose("Layers only")
    assert graph.share(f"{convolution}: 30.0 ms (30.0%); forward 20.0 ms, backward 10.0 ms") == 0.3
    graph.tile(f"All of {fire}: 50.0 ms").hover()
    expect(graph.detail).to_contain_text("its own 20.0 ms (20.0%)")
    graph.search.fill(convolution)
    expect(graph.found).to_have_text("Matches: 30.0 ms (30.0%).")


def test_a_zoom_fills_the_width_and_has_ways_out(open_graph):
    graph = open_graph(fitted())
    zoom_out = graph.section.get_by_role("button", name="Zoom out")
    for leave in (
        zoom_out.click,
        graph.tiles.first.click,
        lambda: graph.tiles.first.press("Escape"),
    ):
        expect(zoom_out).to_be_hidden()
        graph.tile("forward").click()
        assert (graph.share("forward"), graph.share("Convolution")) == (1, 0.75)
        expect(graph.tile("sgd_update")).to_have_count(0)
        leave()
        assert graph.share("forward") == 0.4


def test_keys_reach_every_tile_however_narrow(open_graph):
    trace = fitted().operator("tiny", 100, 0.001)
    graph = open_graph(trace)
    expect(graph.tile("tiny")).to_have_count(0)
    graph.section.get_by_label("Layers only").press("Tab")
    for key, reached in [
        ("ArrowDown", "<module>"),
        ("ArrowRight", "tiny"),
        ("ArrowRight", "tiny"),
        ("Enter", "tiny"),
        ("Escape", "tiny"),
        ("ArrowLeft", "<module>"),
        ("End", "Convolution"),
        ("ArrowUp", "net/conv: 30"),
        ("Home", "All:"),
    ]:
        graph.page.keyboard.press(key)
        expect(graph.tile(reached)).to_be_focused()
        expect(graph.detail).to_contain_text(reached)
        expect(graph.section.locator("[role=treeitem][tabindex='0']")).to_have_count(1)
        assert (graph.tile("<module>").count() == 0) == (key == "Enter")


def test_search_adds_up_its_matches_once_and_leads_to_them(open_graph):
    graph = open_graph(fitted().operator("tiny_conv", 100, 0.001))
    graph.search.fill("C?NV")
    expect(graph.found).to_have_text("Matches: 70.0 ms (70.0%).")
    expect(graph.section.locator(".match")).to_have_count(4)
    for reached in ("net/conv: 40.0", "net/conv: 30.0", "tiny_conv"):
        graph.search.press("Enter")
        expect(graph.detail).to_contain_text(reached)
        expect(graph.tile(reached)).to_be_visible()
    graph.search.fill("fit.py")
    expect(graph.found).to_have_text("Matches: 100 ms (100.0%).")
    graph.search.fill("[(\\")
    expect(graph.found).to_have_text("Nothing matches.")


def test_each_phase_has_its_own_graph(open_graph):
    graph = open_graph(with_validation())
    expect(graph.tile("Convolution")).to_be_visible()
    graph.page.locator("#phases .choices").get_by_role("link", name="inference").click()
    expect(graph.tile("Convolution")).to_have_count(0)
    assert graph.share("FullyConnected") == 1


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_on_a_phone_it_fits_is_legible_and_takes_taps(open_graph, scheme):
    graph = open_graph(fitted(), color_scheme=scheme, **PHONE)
    graph.search.fill("Concat")
    assert min(graph.tiles.evaluate_all(CONTRASTS)) >= 4.5
    assert graph.tiles.first.bounding_box()["height"] >= 24
    graph.tile("step").tap()
    assert graph.share("sgd_update") == 1
    expect(graph.detail).to_contain_text("step (mxnet/trainer.py:1): 20.0 ms")
    assert graph.page.evaluate("document.documentElement.scrollWidth") <= 390


def test_names_stay_text(open_graph):
    name, trace = f"</script><!--{AWKWARD_TEXT}", Builder().process()
    trace.frame(1, name, path=name, line=1, owner="user").operator(name, 0, 5, stack=1, layer=name)
    graph = open_graph(trace)
    expect(graph.tiles.last).to_have_text(printable(name))
    expect(graph.page.locator("img")).to_have_count(0)


def test_without_scripts_the_layers_are_still_drawn(open_graph):
    section = open_graph(fitted(), java_script_enabled=False).section
    whole, conv = (section.get_by_text(n, exact=True).bounding_box() for n in ("All", "conv"))
    assert conv["width"] == pytest.approx(0.7 * whole["width"], abs=1)


def test_very_deep_and_very_many_stacks_keep_it_small_and_exact(open_graph):
    trace = Builder().process()
    deep = trace.stack(*["recurse a.py:1"] * 1000)
    trace.operator("deepest", 0, 1000, stack=deep)
    for number in range(20_000):
        stack = trace.stack("main a.py:2", f"f{number % 100} a.py:3", f"g{number} a.py:4")
        trace.operator("dot", 1000 + number, 0.1, stack=stack, layer=f"net/dense{number % 50}")
    graph = open_graph(trace)
    assert len(graph.page.content()) < 1_500_000 and graph.tiles.count() < 2000
    choices = json.loads(graph.section.locator("script").text_content())
    assert len(json.dumps(choices)) < 250_000
    assert graph.share("main (a.py:2): 2,000 ms") == 2 / 3
    graph.search.fill("deepest")
    expect(graph.found).to_contain_text("is in tiles too small to search")
    graph.search.press("Enter")
    expect(graph.tile("deepest: 1,000 ms")).to_be_in_viewport()
    graph.choose("Layers only")
    assert graph.share("net/dense7: 40.0 ms") == 40 / 3000
