"""A comparison as JUnit XML, with a case for each test of a suite, or for each kind of check."""

from __future__ import annotations

from xml.etree.ElementTree import Element, SubElement, tostring

from ..gate.results import Change, Comparison
from ..gate.settings import KINDS, TIME_KINDS, Settings
from . import entries
from .escape import printable
from .repository import place_of

_NAME = "mxprof"


def junit(comparison: Comparison, settings: Settings, folder: str) -> bytes:
    """`folder` is where the head ran."""
    names = [*comparison.tests, "time"] if comparison.tests else [*KINDS]
    names += [entries.BUDGET] * settings.has_budget
    failures: dict[str, list[Change]] = {name: [] for name in names}
    reported_under = {}
    for entry in entries.entries_of(comparison.regressions):
        name = entry.test or entry.kind
        failures.setdefault(name, []).append(entry)
        for change in entries.with_consequences([entry]):
            reported_under[change.kind] = reported_under[change.test or name] = name
    cases = []
    for name, own in failures.items():
        cases.append(case := _case(name))
        if own:
            _fail(case, own, comparison, folder)
        elif name in reported_under:
            _add(case, "skipped", f"It is reported with the failure of {reported_under[name]}.")
        elif reason := _why_unjudged(name, comparison, settings):
            _add(case, "skipped", reason)
    return _document(cases)


def junit_of_error(message: str) -> bytes:
    case = _case("input")
    _add(case, "error", message)
    return _document([case])


def _why_unjudged(name: str, comparison: Comparison, settings: Settings) -> str | None:
    if name in settings.skip:
        return "The setting `skip` keeps it from failing."
    if name in TIME_KINDS and comparison.time.status in ("inconclusive", "skipped"):
        return f"Time: {comparison.time.status}. {comparison.time.reason}"
    return "There is no base." if name in KINDS and not comparison.base else None


def _case(name: str) -> Element:
    """With a class of its own, a test is not taken for the same one in pytest's report."""
    # `printable` also escapes each character that XML forbids.
    return Element("testcase", classname=_NAME, name=printable(name), time="0")


def _add(case: Element, tag: str, message: str) -> Element:
    """GitLab shows the text, and Jenkins the attribute."""
    element = SubElement(case, tag, message=printable(message))
    element.text = printable(message)
    return element


def _fail(case: Element, found: list[Change], comparison: Comparison, folder: str) -> None:
    """Readers take one failure of a case, so it lists all entries."""
    if place := next(filter(None, (place_of(entry.src, folder) for entry in found)), None):
        case.attrib.update(file=place.file, line=str(place.line))
    failure = _add(case, "failure", entries.plain(found[0].message))
    failure.set("type", found[0].kind)
    lines = [line for entry in found for line in entries.lines(entry)]
    ways_on = (text for way in entries.ways_on(comparison) for text in way if text)
    failure.text = "\n".join([*lines, "", *ways_on])


def _document(cases: list[Element]) -> bytes:
    def count(tag: str) -> str:
        return str(sum(case.find(tag) is not None for case in cases))

    totals = {"tests": str(len(cases)), "failures": count("failure"), "errors": count("error")}
    root = Element("testsuites", totals, name=_NAME, time="0")
    suite = SubElement(root, "testsuite", totals, name=_NAME, skipped=count("skipped"), time="0")
    suite.extend(cases)
    for case in cases:
        case.tail = "\n"
    return bytes(tostring(root, encoding="utf-8", xml_declaration=True)) + b"\n"
