"""`mxprof report`, in a real browser with no network."""

import re
from pathlib import Path

import msgspec
import pytest
from browser import PHONE
from phased_traces import add_loop, killed_in_python, with_validation
from playwright.sync_api import expect
from synthetic import AWKWARD_TEXT, Builder, awkward, summary_of, training

from harness import forked
from mxprof import summarize
from mxprof.reports.escape import printable
from mxprof.reports.phase_summaries import MAX_PHASES
from mxprof.work.machine import Machine, Peak, cache_path


@pytest.fixture(scope="module")
def resnet(tmp_path_factory, cpu_clock):
    folder = tmp_path_factory.mktemp("run")
    return forked(folder, "answers/resnet_training.py", "hybrid", 4, 32, **cpu_clock).path


def names(section):
    return section.locator("tbody:visible tr:first-child td:first-child").all_inner_texts()


def test_a_real_run_has_its_verdict_and_charts(open_report, resnet):
    page = open_report(resnet)
    expect(page.locator("#verdict h2")).to_have_text("Compute-bound")
    expect(page.locator("#step-chart .bar")).to_have_count(3)
    assert page.locator(".memory-chart polygon.highs").bounding_box()["height"] > 100
    expect(page.get_by_role("link", name="Perfetto")).to_be_visible()
    order = ["#verdict", "#findings", "#step-chart", "#flame-graph", "[data-section=operators]"]
    tops = [page.locator(selector).bounding_box()["y"] for selector in order]
    assert tops == sorted(tops)


def test_tables_sort_search_and_unfold(open_report, resnet):
    operators = summary_of(resnet)["operators"]
    section = open_report(resnet).locator("[data-section=operators]")
    assert names(section) == [operator["name"] for operator in operators[:12]]
    section.get_by_role("button", name="Show all").click()
    by_count = [operator["name"] for operator in sorted(operators, key=lambda op: -op["count"])]
    section.get_by_role("button", name="Count").click()
    assert names(section) == by_count
    section.get_by_role("button", name="Count").click()
    assert names(section).index(by_count[-1]) < names(section).index(by_count[0])
    section.get_by_role("searchbox").fill("BACKWARD conv")
    assert names(section) == ["_backward_Convolution"]
    expect(section.locator(".detail:visible")).to_have_count(0)
    section.get_by_label("By input shapes").check()
    expect(section.locator(".detail:visible").first).to_contain_text("4x")
    section.get_by_role("searchbox").fill("nothing like this")
    expect(section.get_by_text("No row matches")).to_be_visible()


def test_users_text_stays_text_and_fits_a_phone(open_report, tmp_path):
    page = open_report(awkward().write(tmp_path / "a&b.json"), **PHONE)
    assert printable(AWKWARD_TEXT) in names(page.locator("[data-section=operators]"))
    expect(page.locator("img")).to_have_count(0)
    expect(page.locator("[data-section=unfinished]")).to_contain_text(printable(AWKWARD_TEXT))
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_the_page_is_whole_without_scripts(open_report, tmp_path):
    trace = training(data=60).write(tmp_path / "profile.json")
    page = open_report(trace, java_script_enabled=False)
    assert "num_workers" in page.locator(".finding").first.inner_text()
    assert len(names(page.locator("[data-section=operators]"))) == 3


def test_a_finding_unfolds_its_stack(open_report, tmp_path):
    trace = training(data=60)
    stack = trace.stack("<module> train.py:3", f"{AWKWARD_TEXT} data.py:8")
    for fetch in [event for event in trace.body if event.get("cat") == "data"]:
        trace.samples(fetch["ts"] / 1000, 60, stack)
    page = open_report(trace.write(tmp_path / "profile.json"), **PHONE)
    frames = page.locator(".finding").first.get_by_role("listitem")
    expect(frames).to_have_count(0)
    page.locator(".finding summary").first.tap()
    expect(frames).to_have_text(["<module> (train.py:3)", f"{printable(AWKWARD_TEXT)} (data.py:8)"])
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_an_empty_trace_makes_a_page(open_report, tmp_path):
    page = open_report(Builder().write(tmp_path / "profile.json"))
    expect(page.locator("#verdict")).to_contain_text("no completed work")


def test_a_phase_can_be_chosen_and_has_its_own_figures(open_report, tmp_path):
    page = open_report(with_validation().write(tmp_path / "profile.json"))
    choices, verdict = page.locator("#phases .choices"), page.locator("#verdict h2")
    operators = page.locator("[data-section=operators]")
    assert names(operators) == ["Convolution", "FullyConnected"]
    expect(page.locator(".finding.is-warning")).to_contain_text("inference at train.py:20")

    choices.get_by_role("link", name="inference").click()
    expect(verdict).to_have_text("Input-bound")
    expect(choices.locator("[aria-current=true]")).to_contain_text("inference")
    expect(page.locator("#step-chart .bar")).to_have_count(7)
    expect(page.locator(".finding")).to_contain_text("num_workers")
    assert names(operators) == ["FullyConnected"]

    page.locator(".strip .train").first.click()
    expect(verdict).to_have_text("Compute-bound")
    expect(page.locator("#step-chart .bar")).to_have_count(9)
    expect(page.locator(".finding.is-warning")).to_have_count(0)
    assert names(operators) == ["Convolution"]

    page.go_back()
    expect(verdict).to_have_text("Input-bound")
    page.reload()
    expect(verdict).to_have_text("Input-bound")
    choices.get_by_role("link", name="startup").press("Enter")
    expect(page.locator("[data-section=phases]")).to_contain_text("load parameters")
    choices.get_by_role("link", name="Whole run").click()
    expect(operators.locator("tbody")).to_have_count(2)


def test_of_many_phases_the_longest_can_be_chosen_and_the_page_says_so(open_report, tmp_path):
    trace = Builder().process()
    now = add_loop(trace, 0, [1] * 3)
    for number in range(15):
        now = add_loop(trace, now, [5 + number] * 3, "inference", 100 + number, first=3 * number)
    page = open_report(trace.write(tmp_path / "profile.json"))
    expect(page.locator("#phases .choices a")).to_have_count(1 + MAX_PHASES)
    expect(page.locator("#phases .choices")).to_contain_text("train at train.py:10")
    expect(page.locator("#phases")).to_contain_text("--phase KIND@LINE shows any other")


def test_a_window_is_named_and_holds_for_each_phase(open_report, tmp_path):
    page = open_report(with_validation().write(tmp_path / "profile.json"), "--time", "0.627:")
    expect(page.locator("#window")).to_contain_text("--time 0.627:")
    page.locator("#phases .choices").get_by_role("link", name="inference").click()
    expect(page.locator("#verdict")).to_contain_text("4 inference steps")


def test_one_slow_step_among_thousands_is_kept_and_can_be_read(open_report, tmp_path):
    trace = Builder().process()
    add_loop(trace, 0, [1] * 500 + [14] * 26 + [1] * 1474 + [150] + [1] * 999)
    chart = open_report(trace.write(tmp_path / "profile.json"), **PHONE).locator("#step-chart")
    slider, readout = chart.get_by_role("slider"), chart.locator(".readout")
    expect(chart).to_contain_text("The slowest is step 2,000, at 150 ms.")
    box = slider.bounding_box()
    tallest = chart.locator(".maximum").evaluate_all(
        "bars => bars.map(bar => bar.getBoundingClientRect().toJSON())"
        ".sort((a, b) => b.height - a.height)[0]"
    )
    assert tallest["height"] == pytest.approx(box["height"] / 1.05, abs=1)
    assert (tallest["x"] - box["x"]) / box["width"] == pytest.approx(2 / 3, abs=0.02)

    slider.press("Home")
    expect(readout).to_contain_text("Steps 1 to 13: mean 1.00 ms")
    slider.press("ArrowRight")
    expect(slider).to_have_attribute("aria-valuetext", re.compile("^Steps 14 to 26"))
    slider.tap(position={"x": tallest["x"] - box["x"] + 6, "y": 100})
    expect(readout).to_contain_text("step 2,000 took 150 ms")


def test_a_servers_chart_has_latencies_without_the_idle_time(open_report, tmp_path):
    trace = Builder().process()
    add_loop(trace, 0, [5] * 10, "inference", asleep=100)
    page = open_report(trace.write(tmp_path / "profile.json"))
    expect(page.locator("#verdict dl")).to_contain_text("Median latency5.00 ms")
    expect(page.locator("#step-chart .readout")).to_contain_text("Request 1: 5.00 ms")
    expect(page.locator("#step-chart .idle")).to_have_count(0)


@pytest.mark.parametrize("is_torn", [False, True])
def test_a_job_that_was_killed_gets_its_last_call_and_nothing_green(open_report, tmp_path, is_torn):
    trace = killed_in_python().memory(5120, 1000)
    path = trace.write(tmp_path / "profile.json")
    if is_torn:
        path.write_text(trace.text().partition('"mxprof_process"')[0])
    page = open_report(path)
    last_call = page.locator("[data-section=unfinished] td")
    assert last_call.all_inner_texts() == ["asnumpy", "train.py:12", "100", "5,000"]
    expect(page.locator(".advice")).to_be_visible()
    expect(page.locator(".no-findings")).to_have_count(0)
    page.locator("#phases .choices").get_by_role("link", name="train").click()
    expect(page.locator("#verdict h2")).to_have_text("Compute-bound")
    expect(page.locator(".no-findings")).to_have_count(0)


def test_only_a_healthy_verdict_is_green_and_any_other_has_advice(open_report, tmp_path):
    page = open_report(training().write(tmp_path / "profile.json"))
    expect(page.locator(".no-findings")).to_be_visible()
    page = open_report(training(communication=200).write(tmp_path / "profile.json"))
    expect(page.locator("#verdict h2")).to_have_text("Communication-bound")
    expect(page.locator(".advice")).to_contain_text("ranks")
    expect(page.locator(".no-findings")).to_have_count(0)


def test_on_a_phone_every_figure_is_in_view_and_labels_are_legible(open_report, resnet):
    page = open_report(resnet, **PHONE)
    edges = page.locator("td:visible, .tick").evaluate_all(
        "cells => cells.flatMap(cell => { const box = cell.getBoundingClientRect();"
        " return [box.left, box.right]; })"
    )
    assert 0 <= min(edges) < max(edges) <= 390
    assert page.locator(".scroll").evaluate_all(
        "all => all.every(e => e.scrollWidth <= e.clientWidth)"
    )
    for table in page.locator("[data-section]").all():
        name, figure = (table.locator(cell).first.bounding_box() for cell in ("td", "td.main"))
        assert name["y"] == figure["y"]
    heights = page.locator(".tick").evaluate_all(
        "all => all.map(e => e.getBoundingClientRect().height)"
    )
    assert min(heights) >= 12


def test_on_a_phone_a_line_number_stays_whole(open_report, tmp_path):
    trace = Builder().process()
    for length in range(12):
        trace.operator("dot", 10 * length, 5, src=f"{'package/' * 2}{'x' * length}_model.py:12345")
    page = open_report(trace.write(tmp_path / "profile.json"), **PHONE)
    lines = page.locator("[data-section=lines] .line")
    expect(lines).to_have_text([re.compile(r"_model.py:12345$")] * 12)
    assert lines.evaluate_all("all => all.map(e => e.getClientRects().length)") == [1] * 12


@pytest.mark.parametrize(
    ("words", "found"),
    [
        ("f*ted", ["FullyConnected"]),
        ("_C?nv", ["_backward_Convolution"]),
        ("*", ["_backward_Convolution", "Convolution", "FullyConnected"]),
        ("c.nv", []),
        ("[(\\", []),
        ("8x64", []),  # The shapes are folded away.
    ],
)
def test_search_has_wildcards_and_looks_only_at_what_is_shown(open_report, tmp_path, words, found):
    page = open_report(training().write(tmp_path / "profile.json"))
    section = page.locator("[data-section=operators]")
    section.get_by_role("searchbox").fill(words)
    assert names(section) == found


def test_after_back_the_search_still_holds(open_report, tmp_path):
    page = open_report(training().write(tmp_path / "profile.json"))
    section = page.locator("[data-section=operators]")
    section.get_by_label("By input shapes").check()
    section.get_by_role("searchbox").fill("8x64")
    page.goto("about:blank")
    page.go_back()
    expect(section.get_by_role("searchbox")).to_have_value("8x64")
    expect(section.locator("tbody:visible")).to_have_count(1)
    expect(section.locator(".detail:visible")).to_contain_text("8x64")


def test_the_memory_chart_has_a_legend_and_leads_to_who_held_the_peak(open_report, resnet):
    page = open_report(resnet)
    expect(page.locator(".memory-chart .legend li")).to_contain_text(["Highest", "Lowest", "Peak"])
    owners = page.locator("[data-section=memory]").first
    expect(owners).not_to_be_in_viewport()
    page.get_by_role("link", name="Who held the peak").click()
    expect(owners).to_be_in_viewport()
    expect(owners).to_contain_text("resnet_training.py")


def test_a_phase_that_no_window_chooses_has_its_verdict_and_no_tables(open_report, tmp_path):
    # `--phase other` would choose the work at the named line too.
    trace = Builder().process(last_ts=400_000)
    trace.wait(add_loop(trace, 0, [20] * 3), 90, "a.py:2", ("dot", "a.py:1", 90))
    add_loop(trace, 150, [20] * 3, first=3, line=30)
    page = open_report(trace.write(tmp_path / "profile.json"))
    page.locator("#phases .choices").get_by_role("link", name="python-bound").last.click()
    expect(page.locator("#verdict")).to_contain_text("no tables of its own")
    expect(page.locator("#verdict h2")).to_have_text("Python-bound")
    expect(page.locator("[data-section=operators]")).to_have_count(0)


@pytest.mark.parametrize("is_measured", [False, True])
def test_the_roofline_on_a_phone(open_report, tmp_path, monkeypatch, is_measured):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    processor = AWKWARD_TEXT.replace("\ud800", "")
    if is_measured:
        kept = Path(cache_path(processor))
        kept.parent.mkdir()
        kept.write_bytes(
            msgspec.json.encode(Machine(processor, [Peak(1, 100, 10), Peak(8, 700, 50)]))
        )
    trace = Builder().process()
    trace.infos[trace.pid]["processor"] = processor
    square = {"shape": [100, 100], "dtype": "float32"}
    trace.signature(1, inputs=[square] * 2, outputs=[square])
    for name, start, ms in (("dot", 0, 2), ("elemwise_add", 2, 1)):
        trace.operator(name, start, ms, signature=1, shapes=[[100, 100]] * 2)
    chart = open_report(trace.write(tmp_path / "t.json"), **PHONE).locator("#roofline")
    expect(chart.locator("polyline")).to_have_count(2 * is_measured)
    assert ("mxprof machine" in chart.inner_text()) != is_measured
    assert ("<img src=x" in chart.inner_text()) != is_measured
    readout = chart.locator(".readout")
    expect(readout).to_have_text(
        "dot on 100x100, 100x100: 2.00 ms in 1 run, at 1.0 GFLOP/s and 0.06 GB/s."
    )
    chart.locator(".dots i").last.tap()
    expect(readout).to_contain_text("elemwise_add")
    chart.get_by_role("slider").press("Home")
    expect(readout).to_contain_text("dot on")
    assert chart.evaluate("card => card.scrollWidth <= card.clientWidth")


def test_a_gpus_pool_is_a_line_above_its_live_bytes(open_report, tmp_path):
    trace = training().operator("dot", 30, 10, device="gpu/0")
    for name, cat, size in (("Memory", "Device Storage", 4e6), ("Pool", "Device Pool", 9e6)):
        counter = {"ph": "C", "cat": cat, "name": f"{name}: gpu/0", "pid": 100}
        trace.body += [{**counter, "ts": ts, "args": {"bytes": size}} for ts in (0, 90_000)]
    page = open_report(trace.write(tmp_path / "profile.json"))
    expect(page.locator(".memory-chart polyline.pool").first).to_have_css("fill", "none")
    expect(page.locator("#verdict").first).to_contain_text("gpu/0 busy")


def test_a_summary_in_a_notebook_keeps_to_itself_and_takes_the_pages_colour(browser, tmp_path):
    fragment = summarize(awkward().write(tmp_path / "a&b.json"))._repr_html_()
    own = "<details open><summary>a</summary><table><tr><td class=line>b</table></details>"
    styles = """() => [...document.querySelectorAll('html, body, #own, #own *')].map(element => {
        const style = getComputedStyle(element);
        return [...style].filter(name => !/size|height|width|origin/.test(name))
            .map(name => style.getPropertyValue(name)).join();
    })"""
    page = browser.new_page(offline=True)
    host = f'<body style="background:#111;color:#eee"><div id="own">{own}</div>'
    page.set_content(host)
    before = page.evaluate(styles)
    page.set_content(host + fragment)
    assert page.evaluate(styles) == before
    assert page.locator("img, script").count() == 0
    cell = page.locator(".mxprof-summary td", has_text=printable(AWKWARD_TEXT)).first
    expect(cell).to_have_css("color", "rgb(238, 238, 238)")
    page.close()
