"""`mxprof report`, in a real browser with no network."""

import pytest
from browser import find_browser
from playwright.sync_api import expect, sync_playwright
from synthetic import AWKWARD_TEXT, Builder, awkward, summary_of, training

from harness import TIMEOUT, forked
from mxprof.commands import main
from mxprof.reports.escape import printable


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=TIMEOUT * 1000)
    with sync_playwright() as playwright:
        chromium = find_browser(playwright)
        assert chromium, "these tests need Chromium. `make test` installs it"
        yield playwright.chromium.launch(executable_path=chromium, timeout=TIMEOUT * 1000)


@pytest.fixture(scope="module")
def resnet(tmp_path_factory, cpu_clock):
    folder = tmp_path_factory.mktemp("run")
    return forked(folder, "answers/resnet_training.py", "hybrid", 4, 32, **cpu_clock).path


@pytest.fixture
def open_report(browser, tmp_path):
    """Also checks that the page asks for nothing but itself, and logs no error."""
    report, requests, complaints = tmp_path / "report.html", [], []

    def open_page(trace, **options):
        assert main(["report", str(trace), "-o", str(report)]) == 0
        page = browser.new_page(offline=True, **options)
        page.set_default_timeout(TIMEOUT * 1000)
        page.on("request", lambda request: requests.append(request.url))
        for event in ("pageerror", "console", "dialog"):
            page.on(event, lambda detail: complaints.append(str(detail)))
        page.goto(report.as_uri())
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert (requests, complaints) == ([report.as_uri()], [])


def names(section):
    return section.locator("tbody:visible tr:first-child td:first-child").all_inner_texts()


def test_a_real_run_has_its_verdict_and_charts(open_report, resnet):
    page = open_report(resnet)
    expect(page.locator("#verdict h2")).to_have_text("Compute-bound")
    expect(page.locator("#step-chart .bar")).to_have_count(3)
    assert page.locator(".memory-chart .highs").bounding_box()["height"] > 100
    expect(page.get_by_role("link", name="Perfetto")).to_be_visible()
    order = ["#verdict", "#findings", "#step-chart", "#layer-tree", "[data-section=operators]"]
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


def test_the_layer_tree_is_to_scale_and_zooms(open_report, tmp_path):
    page = open_report(training().write(tmp_path / "profile.json"))
    whole, conv, dense = (
        page.locator(".icicle").get_by_role("button", name=name)
        for name in ("All layers", "conv0", "dense0")
    )
    width = whole.bounding_box()["width"]
    assert conv.bounding_box()["width"] == pytest.approx(0.75 * width, abs=1)
    dense.click()
    assert dense.bounding_box()["width"] == pytest.approx(width, abs=1)
    expect(conv).to_be_hidden()
    expect(page.locator("#layer-detail")).to_contain_text("net/dense0: 40.0 ms (25.0%)")
    whole.click()
    expect(conv).to_be_visible()


def test_users_text_stays_text_and_fits_a_phone(open_report, tmp_path):
    page = open_report(
        awkward().write(tmp_path / "a&b.json"), viewport={"width": 390, "height": 800}
    )
    assert printable(AWKWARD_TEXT) in names(page.locator("[data-section=operators]"))
    expect(page.locator("img")).to_have_count(0)
    expect(page.locator("[data-section=unfinished]")).to_contain_text(printable(AWKWARD_TEXT))
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_the_page_is_whole_without_scripts(open_report, tmp_path):
    trace = training(data=60).write(tmp_path / "profile.json")
    page = open_report(trace, java_script_enabled=False)
    assert "num_workers" in page.locator(".finding").first.inner_text()
    assert len(names(page.locator("[data-section=operators]"))) == 3


def test_an_empty_trace_makes_a_page(open_report, tmp_path):
    page = open_report(Builder().write(tmp_path / "profile.json"))
    expect(page.locator("#verdict")).to_contain_text("no completed work")
