import codecs
import gc
import gzip
import json
import os
import random
import subprocess
import sys
import tracemalloc
import zlib

import msgspec
import pytest
from synthetic import AWKWARD_TEXT, Builder, compact, row, summary_of, training

from mxprof.trace import Trace, TraceError, source
from mxprof.trace.formats.pairing import WINDOW
from mxprof.trace.formats.parser import MAX_EVENT_BYTES, MAX_NESTING
from mxprof.trace.reader import open_parser

TRACE = training(steps=4, data=2).operator("naïve 名前 🙂", 900, 1)
TEXT = TRACE.text()
PRETTY = json.dumps(TRACE.document(), indent=2, ensure_ascii=False)
SPAN_COUNT = sum(event["ph"] == "X" for event in TRACE.events())

SAVED_AGAIN = {
    "padded": (TEXT + " " * 5000).encode(),
    "NUL-padded": (TEXT + "\0" * 5000).encode(),
    "CRLF": TEXT.replace("\n", "\r\n").encode(),
    "BOM": codecs.BOM_UTF8 + TEXT.encode(),
    "UTF-16": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a mark": PRETTY.encode("utf-16-be"),
    "UTF-32": PRETTY.encode("utf-32"),
    "UTF-32 without a mark": PRETTY.encode("utf-32-le"),
    "after zeros": bytes(8) + PRETTY.encode(),
    "pretty": PRETTY.encode(),
    "one line": json.dumps(TRACE.document()).encode(),
    "header last": compact({"traceEvents": TRACE.events(), "otherData": TRACE.other_data}).encode(),
    "gzip": gzip.compress(TEXT.encode()),
    "gzip of UTF-16": gzip.compress(PRETTY.encode("utf-16")),
    "gzip in two members": gzip.compress(TEXT[:999].encode()) + gzip.compress(TEXT[999:].encode()),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "profile.json"


def read(path, data):
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    trace = Trace(path)
    return trace, [span for batch in trace.batches() for span in batch.spans]


def with_line(line, position=5):
    lines = TEXT.split("\n")
    return "\n".join([*lines[:position], line, *lines[position:]])


@pytest.mark.parametrize("chunk_bytes", [7, source.CHUNK_BYTES])
@pytest.mark.parametrize("form", SAVED_AGAIN)
def test_a_trace_saved_again_reads_the_same(path, form, chunk_bytes, monkeypatch):
    original, spans = read(path, TEXT)
    monkeypatch.setattr(source, "CHUNK_BYTES", chunk_bytes)
    monkeypatch.setattr("mxprof.trace.reader.HEAD_BYTES", 1000)
    again, spans_again = read(path, SAVED_AGAIN[form])
    assert len(spans) == SPAN_COUNT
    assert spans_again == spans
    assert (again.header, again.processes) == (original.header, original.processes)
    assert again.event_count == len(TRACE.events())
    assert not again.torn


def test_a_bare_list_of_events_is_a_trace(path):
    assert len(read(path, json.dumps(TRACE.events()))[1]) == SPAN_COUNT


def test_a_cut_anywhere_keeps_every_whole_event(path):
    spans = read(path, TEXT)[1]
    ends = [TEXT.index(compact(e)) + len(compact(e)) for e in TRACE.events() if e["ph"] == "X"]
    for cut in [*range(TEXT.index("\n"), len(TEXT), 11), len(TEXT) - 1]:
        trace, kept = read(path, TEXT[:cut])
        assert trace.torn
        assert kept == spans[: sum(end <= cut for end in ends)]


def test_a_cut_in_a_pretty_printed_trace_keeps_every_whole_event(path):
    spans = read(path, TEXT)[1]
    for cut in range(PRETTY.index('"traceEvents"') + 20, len(PRETTY), 29):
        trace, kept = read(path, PRETTY[:cut])
        whole_events = PRETTY[:cut].count("\n    }")
        assert trace.torn
        assert kept == spans[: sum(e["ph"] == "X" for e in TRACE.events()[:whole_events])]


@pytest.mark.parametrize("junk", [b"", b"\xff" * 64])
def test_a_torn_gzip_gives_all_that_was_flushed(path, junk):
    lines = TEXT.encode().splitlines(keepends=True)[:30]
    deflater = zlib.compressobj(wbits=31)
    data = deflater.compress(b"".join(lines)) + deflater.flush(zlib.Z_SYNC_FLUSH)
    trace, spans = read(path, data + junk)
    assert trace.torn
    assert len(spans) == sum(b'"ph":"X"' in line for line in lines)


def test_the_remains_of_an_older_tail_are_not_read(path):
    old = Builder().process().totals("operator", "dot", 7, 1)
    remains = ",\n".join(map(compact, old.events()[2:]))
    trace, spans = read(path, TEXT[: TEXT.rindex('{"ph":"X"') + 20] + remains[30:] + "\n]}")
    assert trace.torn
    assert len(spans) == SPAN_COUNT - 1
    assert trace.totals == []


def test_a_file_that_changes_under_the_reader_is_torn_not_damaged(path):
    path.write_text(with_line('{"ph":"X","na'))
    trace = Trace(path, advance=lambda count: os.utime(path, ns=(1, 1)))
    list(trace.batches())
    assert trace.torn


def test_open_spans_are_kept_apart(path):
    hung = Builder().process().operator("dot", 0, 1).operator("dot", 1, 9, unfinished=True)
    trace, spans = read(path, hung.text())
    assert [span.dur for span in spans] == [1000]
    assert [span.dur for span in trace.unfinished] == [9000]


def test_names_keep_every_character(path):
    trace = Builder().process().operator(AWKWARD_TEXT, 0, 1, src=AWKWARD_TEXT)
    for text in (trace.text(), json.dumps(trace.document(), indent=1)):
        (span,) = read(path, text)[1]
        assert span.name == span.args.src == AWKWARD_TEXT.replace("\ud800", r"\ud800")


@pytest.mark.parametrize(
    "written, meant",
    [
        (rb"\ud800A \uDCFF", r"\ud800A \udcff"),
        (rb"\ud800\ud83d\ude42\ude42", r"\ud800🙂\ude42"),
        (rb"\\ud83d\ude42 \\\ud800", r"\ud83d\ude42 \\ud800"),
        (b"\xff\x1b", "\\udcff\x1b"),
    ],
)
@pytest.mark.parametrize("is_pretty", [False, True])
def test_every_string_that_is_read_can_be_encoded(path, is_pretty, written, meant):
    trace = Builder().process().operator("HERE", 0, 1, HERE=["HERE"])
    text = json.dumps(trace.document(), indent=1) if is_pretty else trace.text()
    text = text.encode().replace(b"HERE", written)
    assert meant in [span.name for span in read(path, text)[1]]
    file = source.Source(str(path))
    objects = list(open_parser(file, file.chunks()).objects())
    assert json.dumps(meant, ensure_ascii=False).encode() in msgspec.json.encode(objects)


def test_unknown_phases_and_keys_are_passed_over(path):
    trace, spans = read(path, with_line('{"ph":"O","name":"later","extra":{"a":[1]}},'))
    assert len(spans) == SPAN_COUNT
    assert not trace.torn


def nested(depth):
    return '{"ph":"i","args":' + "[" * (depth - 1) + "]" * (depth - 1) + "}"


def test_nesting_is_read_up_to_the_limit(path):
    assert len(read(path, with_line(nested(MAX_NESTING) + ","))[1]) == SPAN_COUNT


NEWER = Builder(format_version=2).process()
HUGE = '{"ph":"i","name":"' + "x" * MAX_EVENT_BYTES + '"}'
REFUSED = {
    "empty": ("", "is empty"),
    "blank": (" \n", "is empty"),
    "text": ("Epoch 1: loss 0.3\n", "not a trace.*Epoch 1"),
    "binary": (b"\x89PNG\r\n\x1a\n\0\0\0\r", "not a trace"),
    "zip": (b"PK\x03\x04....", "not a trace.*PK"),
    "bad gzip": (b"\x1f\x8b" + b"\xff" * 30, "compressed data is damaged"),
    "other JSON": ('{"nodes": [1, 2]}', 'no "traceEvents"'),
    "not JSON": ('{"nodes": nothing, "here": 1}', "line 1 is not valid JSON"),
    "no events": ('{"traceEvents": [1]}', "no trace event"),
    "another profiler": ('[{"ph":"X","name":"f","ts":0,"dur":1}]', "no MXNet events"),
    "cut in the header": (TEXT[:50], "ends before its first event"),
    "newer": (NEWER.text(), "format version 2.*upgrade"),
    "newer, pretty": (json.dumps(NEWER.document(), indent=1), "format version 2.*upgrade"),
    "damaged": (with_line("garbage"), "line 6 is not a valid event.*mxprof merge"),
    "damaged, pretty": (PRETTY.replace('"dur"', "dur", 1), "not a valid event.*mxprof merge"),
    "two traces": (TEXT + "\n" + TEXT, "more follows it"),
    "wrong type": (with_line('{"ph":"X","name":"f","ts":"0","dur":1},'), "line 6 .*ts"),
    "negative time": (with_line('{"ph":"X","name":"f","ts":0,"dur":-1},'), "out of range"),
    "infinite time": (with_line('{"ph":"X","name":"f","ts":1e999,"dur":1},'), "out of range"),
    "long number": (PRETTY.replace('"dur": ', '"dur": ' + "9" * 5000, 1), "(valid event|format)"),
    "too deep": (with_line(nested(MAX_NESTING + 1) + ","), "64 levels"),
    "far too deep": (with_line(nested(500_000) + ","), "64 levels"),
    "too deep, as a list": (f"[{nested(MAX_NESTING + 1)}]", "64 levels"),
    "only brackets": ("[" * 500_000, "64 levels"),
    "too large": (with_line(HUGE + ","), "larger than 8 MB"),
    "too large, as a list": (f"[{HUGE}]", "larger than 8 MB"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_is_no_trace_is_refused_with_its_cause(path, case):
    data, cause = REFUSED[case]
    with pytest.raises(TraceError, match=f"profile.json: .*{cause}"):
        read(path, data)


@pytest.mark.parametrize("opening", [TEXT[: TEXT.index("\n") + 1], "["])
def test_an_endless_event_is_refused_without_reading_on(path, opening):
    path.write_text(opening + '{"ph":"X","name":"' + "x" * (3 * MAX_EVENT_BYTES))
    counts = []
    with pytest.raises(TraceError, match="larger than"):
        list(Trace(path, counts.append).batches())
    assert sum(counts) < 1.2 * MAX_EVENT_BYTES


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    with pytest.raises(TraceError, match="no such file"):
        list(Trace(tmp_path / "none.json").batches())
    with pytest.raises(TraceError, match="is a folder"):
        list(Trace(tmp_path).batches())


def builtin_event(name, cat, phase, time, pid=0):
    """Laid out as MXNet writes it, with the name not escaped."""
    fields = [f'"name": "{name}"', f'"cat": "{cat}"', f'"ph": "{phase}"']
    fields += [f'"ts": {1_700_000_000_000_000 + time}', f'"pid": {pid}', f'"tid": {2**63 + 5}']
    return "    {\n" + ",\n".join(" " * 8 + field for field in fields) + "\n    }\n"


def test_a_builtin_trace_counts_each_operator_once(path):
    events = ['{"ph": "M", "args": {"name": "cpu/0"}, "pid": 0, "name": "process_name"}']
    for start, name in enumerate(["dot", "dot", "DeleteVariable", "WaitForVar", "ImperativeBulk"]):
        for begin, end, pid in (("B", "E", 0), ("b", "e", 2**63)):
            events.append(builtin_event(name, "operator", begin, start * 1000, pid))
            events.append(builtin_event(name, "operator", end, start * 1000 + 500, pid))
    events += [builtin_event('say "hi" \\', "mine", phase, 9000) for phase in "be"]
    path.write_text('{\n    "traceEvents": [\n' + ",\n".join(events))
    summary = summary_of(path)
    assert [(op["name"], op["count"], op["total_ms"]) for op in summary["operators"]] == [
        ("dot", 2, 1.0)
    ]
    assert row(summary["other_spans"], 'say "hi" \\')["count"] == 1
    assert summary["run"]["source"] == "builtin"
    assert summary["run"]["torn"]
    assert any("1 bulked segment" in note for note in summary["notes"])


def builtin_spans(rounds):
    """Nested, touching and empty spans of few names, as (name, start, end, thread)."""
    yield "task", 1, 100 * rounds + 5, 0
    for start in range(100, 100 * rounds + 1, 100):
        for thread in (1, 2):
            yield "dot", start, start + 10 * thread, thread
            yield "dot", start + 10 * thread, start + 50, thread
            yield "dot", start + 60, start + 60, thread
        yield "task", start - 80, start - 70, 0
        yield "task", start - 90, start - 10, 0


ORDERS = {
    "as written": lambda event: 0,
    "by time": lambda event: event["ts"],
    "by time, begins first": lambda event: (event["ts"], event["ph"]),
    "by time, ends first": lambda event: (event["ts"], event["ph"] in "Bb"),
    "by thread": lambda event: (event["tid"], event["ts"]),
    "by phase": lambda event: event["ph"],
    "backwards": lambda event: -event["ts"],
    "shuffled": lambda event: random.Random(str(event)).random(),
}


def builtin_text(spans, order):
    events = [
        dict(name=name, cat="operator" if tid else "mine", ph=phase, ts=time, tid=2**63 + tid)
        for name, start, end, tid in spans
        for phase, time in zip("BE" if tid else "be", (start, end))
    ]
    return json.dumps({"traceEvents": sorted(events, key=ORDERS[order])})


@pytest.mark.parametrize("rounds", [3, WINDOW // 2])
@pytest.mark.parametrize("order", ORDERS)
def test_a_builtin_trace_has_the_same_spans_in_any_order(path, order, rounds):
    trace, spans = read(path, builtin_text(builtin_spans(rounds), order))
    origin = trace.header.origin_unix_ns / 1000
    found = [(span.name, origin + span.ts, origin + span.ts + span.dur) for span in spans]
    assert sorted(found) == sorted(span[:3] for span in builtin_spans(rounds))


def test_overlapping_builtin_spans_keep_the_ends_that_they_were_written_with(path):
    spans = read(path, builtin_text([("push", 1, 5, 1), ("push", 2, 9, 1)], "as written"))[1]
    assert [span.dur for span in spans] == [4, 7]


@pytest.mark.parametrize("order", ["as written", "by time", "by thread"])
def test_a_builtin_trace_in_a_usual_order_is_not_held_back(path, order):
    path.write_text(builtin_text(builtin_spans(2 * WINDOW), order))
    counts = []
    spans_before_the_end = sum(
        len(batch.spans)
        for batch in Trace(path, counts.append).batches()
        if sum(counts) < path.stat().st_size
    )
    assert spans_before_the_end > 13 * WINDOW  # of 16


ONEDNN_LOG = """\
[12:00:01] src/executor.cc:10: a message of MXNet's
dnnl_verbose,info,oneDNN v2.4.4
dnnl_verbose,create:cache_miss,cpu,convolution,jit:avx2,forward_inference,src_f32,,alg:x,mb1_ic8,4.5
dnnl_verbose,exec,cpu,convolution,jit:avx2,forward_inference,src_f32,,alg:x,mb1_ic8,1.25
loss 0.3 dnnl_verbose,1700000000000.5,exec,cpu,convolution,jit:avx2,undef,src_f32,,,mb1_ic8,0.75
onednn_verbose,exec,cpu,reorder,jit:uni,undef,src_f32,,,8x8x3x3,9.5e-05
mkldnn_verbose,exec,reorder,jit:uni,undef,in:f32_nchw out:f32_nChw8c,num:1,2x16x7x7,0.5
dnnl_verbose,exec,cpu,convolution,jit:av"""


def test_a_onednn_log_is_totalled_by_primitive(path):
    path.write_bytes(gzip.compress(ONEDNN_LOG.replace("\n", "\r\n").encode()))
    columns = ("name", "exec_count", "exec_ms", "create_count", "create_ms")
    assert [tuple(r[column] for column in columns) for r in summary_of(path)["onednn"]] == [
        ("convolution", 2, 2.0, 1, 4.5),
        ("reorder", 2, 0.500095, 0, 0.0),
    ]


@pytest.mark.slow
def test_memory_grows_by_a_fraction_of_the_file(path, monkeypatch):
    monkeypatch.setattr(source, "CHUNK_BYTES", 16 * 1024)
    monkeypatch.setattr("mxprof.analysis.span_table._ROWS_SORTED_AT_ONCE", 500)

    def peak_and_size(steps):
        training(steps=steps).write(path)
        gc.collect()  # empties the free lists, whose reuse is not traced
        tracemalloc.start()
        try:
            assert summary_of(path)["steps"]["count"] == steps
            return tracemalloc.get_traced_memory()[1], path.stat().st_size
        finally:
            tracemalloc.stop()

    peak_and_size(10)  # fills the caches
    (small_peak, small_size), (peak, size) = peak_and_size(1000), peak_and_size(3000)
    assert peak - small_peak < 0.35 * (size - small_size)


def test_reading_imports_nothing_of_the_capture(path):
    TRACE.write(path)
    program = (
        "import sys; from mxprof.commands import main\n"
        "for name in 'summary', 'report', 'merge': assert main([name, 'profile.json']) == 0\n"
        "print(*sys.modules, file=sys.stderr)"
    )
    env = {**os.environ, "MXNET_PROFILER_AUTOSTART": "0"}
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=path.parent, env=env, capture_output=True, check=True
    )
    modules = done.stderr.decode().split()
    assert "mxprof.trace.reader" in modules
    assert not {"mxnet", "numpy", "cffi", "_cffi_backend", "wrapt"} & set(modules)
    assert not [name for name in modules if name.startswith("mxprof") and "native" in name]
