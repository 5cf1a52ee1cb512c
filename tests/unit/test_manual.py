"""The manual's reference names all that the code offers, and its links lead somewhere."""

import argparse
import dataclasses
import importlib
import inspect
import re

import msgspec
import pytest
from markdown_it import MarkdownIt

import mxprof
from harness import ROOT
from mxprof import variables
from mxprof.analysis.finding import Finding
from mxprof.capture import config
from mxprof.commands import COMMANDS
from mxprof.gate import settings
from mxprof.reports import sections

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
SETTINGS = {field.name for field in dataclasses.fields(settings.Settings)}


def reference(page, heading=None):
    """With a heading, only the text up to the next one of its level or above."""
    text = (ROOT / "docs/reference" / page).read_text()
    if heading is None:
        return text
    level = len(heading.split()[0])
    return re.split(rf"\n#{{1,{level}}} ", text.split(f"\n{heading}\n")[1])[0]


def row_names(text):
    """What the first cells of the tables have as code."""
    cells = re.findall(r"^\| ([^|]*)\|", text, re.MULTILINE)
    return set(re.findall(r"`([^`]+)`", " ".join(cells)))


def flags_in(text):
    return set(re.findall(r"`(--?[a-z][a-z-]*)", text))


def test_the_variables():
    known = {*config._FIELDS, variables.AUTOSTART, *variables.SET_BY_AGENT, "XDG_CACHE_HOME"}
    assert row_names(reference("commands.md", "## Variables")) == known


@pytest.mark.parametrize("command", COMMANDS)
def test_the_flags_of_a_command(command):
    parser = argparse.ArgumentParser(add_help=False)
    importlib.import_module(f"mxprof.commands.{command}").add_arguments(parser)
    flags = set(parser._option_string_actions)
    text = reference("commands.md", f"### mxprof {command}")
    assert {name.split()[0] for name in row_names(text)} <= flags
    documented = flags_in(text)
    if command in ("diff", "compare"):
        documented |= flags_in(reference("commands.md", "### mxprof diff"))
        documented |= {"--" + key.replace("_", "-") for key in SETTINGS}
    assert flags <= documented


def test_the_tables_of_the_summary():
    text = reference("summary.md", "## The tables").split("\n### ")[0]
    assert row_names(text) == set(sections.BUILDERS)


def test_the_findings():
    code = "".join(path.read_text() for path in (ROOT / "agent/findings").glob("*.py"))
    kinds = re.findall(r'\bFinding\(\s*"([a-z-]+)"', code)
    assert len(kinds) == len(re.findall(r"\bFinding\(", code)), "a kind is not a literal"
    assert row_names(reference("findings.md")) == set(kinds)


def test_the_settings_and_kinds_of_the_gate():
    assert row_names(reference("gate.md", "## Settings")) == SETTINGS
    assert row_names(reference("gate.md", "## What fails")) == {*settings.KINDS, "budget"}


def test_the_keys_of_the_summary():
    documented = row_names(reference("json.md", "## The summary"))
    for struct in (mxprof.Summary, Finding):
        assert {field.encode_name for field in msgspec.structs.fields(struct)} <= documented


def test_the_keywords_of_summarize():
    keywords = set(inspect.signature(mxprof.summarize).parameters) - {"path"}
    assert row_names(reference("python.md", "## Reading a trace in Python")) == keywords


def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def anchors_of(page):
    """As GitHub makes them."""
    tokens = tokens_of(page)
    titles = (b.content for a, b in zip(tokens, tokens[1:]) if a.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_links_of_a_page(page):
    inline = (child for token in tokens_of(page) for child in token.children or ())
    broken = []
    for link in filter(None, (token.attrGet("href") or token.attrGet("src") for token in inline)):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(link)
    assert broken == []
