"""The page of a comparison, in a real browser."""

import re

import pytest
from gate_runs import LAYERS, slower, training_run
from playwright.sync_api import expect
from synthetic import AWKWARD_TEXT, Builder

from harness import TIMEOUT, attached
from mxprof.commands import main
from mxprof.reports.escape import printable


@pytest.fixture
def open_page(browser, tmp_path, capfd, monkeypatch):
    """Also checks that the page logs no error."""
    monkeypatch.chdir(tmp_path)
    page, complaints = browser.new_page(offline=True), []
    page.set_default_timeout(TIMEOUT * 1000)
    for event in ("pageerror", "console", "dialog"):
        page.on(event, lambda detail: complaints.append(str(detail)))

    def open_result(*arguments):
        capfd.readouterr()
        assert main([*map(str, arguments), "--format", "html"]) in (0, 1)
        (tmp_path / "page.html").write_text(capfd.readouterr().out)
        page.goto((tmp_path / "page.html").as_uri())
        return page

    yield open_result
    page.context.close()
    assert not complaints


def tile(page, name):
    return page.get_by_role("treeitem", name=re.compile("^" + re.sub(r"\W", ".", name) + ": "))


def check(page, name, shade, figures):
    expect(tile(page, name)).to_have_class(shade)
    assert f": {figures}" in tile(page, name).get_attribute("aria-label")


def scripted(script, shift, **ms_in):
    trace = Builder().process()
    for place, (function, ms) in enumerate(ms_in.items()):
        stack = trace.stack(f"<module> {script}:{9 + shift}", f"{function} {shift}/net.py:{shift}")
        trace.operator("dot", 100 * place, ms, stack=stack).samples(100 * place, ms / 2, stack)
    return trace


def test_moved_frames_match_and_what_is_gone_can_be_seen(open_page, tmp_path):
    scripted("old.py", 1, kept=20, grown=10, shrunk=12, gone=8).write(tmp_path / "a")
    scripted("new.py", 7, kept=20, grown=30, shrunk=10, added=4).write(tmp_path / "b")
    page = open_page("diff", "a", "b")
    check(page, "<module> (new.py)", "slower", "base 50.0 ms, head 64.0 ms (+14.0 ms, +28.0%)")
    check(page, "kept (net.py)", "alike", "base 20.0 ms, head 20.0 ms")
    check(page, "grown (net.py)", "much-slower", "base 10.0 ms, head 30.0 ms")
    check(page, "shrunk (net.py)", "faster", "base 12.0 ms, head 10.0 ms (-2.00 ms, -16.7%)")
    check(page, "added (net.py)", "much-slower", "base 0 ms, head 4.00 ms (+4.00 ms, new)")
    expect(tile(page, "gone (net.py)")).to_have_count(0)
    page.get_by_role("radio", name="Base").click()
    check(page, "gone (net.py)", "much-faster", "base 8.00 ms, head 0 ms (-8.00 ms, gone)")
    widths = [tile(page, name).bounding_box()["width"] for name in ("gone (net.py)", "All")]
    assert widths[0] / widths[1] == pytest.approx(8 / 50, abs=0.003)
    page.get_by_label("Python time").click()
    check(page, "grown (net.py)", "much-slower", "base 5.00 ms, head 15.0 ms")


@pytest.mark.parametrize("window", [[], ["--steps=0:4"], ["--time=0.1:0.15"]])
def test_figures_are_for_a_step_and_the_mean_of_the_runs(open_page, tmp_path, window):
    training_run(steps=8).write(tmp_path / "a")
    for name, factor in (("b", 2), ("c", 3)):
        training_run(steps=20, layers=slower("dense1", factor)).write(tmp_path / name)
    page = open_page("diff", "--base", "a", "--head", "b", "c", *window)
    check(page, "net/dense1", "much-slower", "base 2.00 ms, head 5.00 ms")
    check(page, "net/conv1", "alike", "base 6.00 ms, head 6.00 ms")


def test_a_baseline_gives_layers_or_says_why_not(open_page, tmp_path):
    training_run().write(tmp_path / "a")
    training_run(layers=(*LAYERS, (AWKWARD_TEXT, 4, 5.0))).write(tmp_path / "b")
    main(["baseline", "a"])
    page = open_page("diff", "mxprof-baseline.json", "b")
    check(page, "All", "slower", "base 15.0 ms, head 20.0 ms")
    for part in (page.get_by_role("tree"), page.get_by_label("Regressions")):
        expect(part).to_contain_text(printable(AWKWARD_TEXT)[:30])
    expect(page.locator("#verdict code")).to_have_text("mxprof baseline -o mxprof-baseline.json b")
    page.get_by_label("Wall time").click()
    expect(page.locator(".caption")).to_contain_text("a baseline has no stacks")
    main(["baseline", "a", "--no-times"])
    page = open_page("diff", "mxprof-baseline.json", "b")
    expect(page.locator("#view")).to_contain_text(
        "no flame graph: in the base, the baseline has no"
    )


def test_compare_draws_real_runs_that_it_has_deleted(open_page, tmp_path_factory):
    base, head = (
        attached(tmp_path_factory.mktemp("run"), "gated_training.py", *arguments).path
        for arguments in (["9"], ["4", "python", "wider"])
    )
    copy = 'cp {} "$MXPROF_OUTPUT"'.format
    page = open_page("compare", "--base", copy(base), "--head", copy(head), "-n1")
    expect(page.locator("#verdict h2")).to_contain_text("Failed")
    expect(page.locator(".consequence").first).to_be_visible()
    page.get_by_label("Wall time").click()
    expect(tile(page, "All")).to_have_class("much-slower")
