"""A profile as a file to commit; docs/ci.md describes the format.

Each row has a line of text to itself, and stands under its source line, so that a change to the
program makes a small change to the file.
"""

import itertools
import json
import re
from typing import Any, Dict, Iterable, Iterator, List, Optional, Tuple, Union

import msgspec
from msgspec import Struct

from ..analysis.iteration_sums import BETWEEN, WHOLE
from ..analysis.thread_steps import INFERENCE, TRAIN
from ..analysis.window import OTHER, STARTUP
from ..errors import UserError
from ..trace.formats.json_text import escape_lone_surrogates
from .profile import (
    COUNTS,
    Capture,
    Inputs,
    Line,
    Origin,
    Peak,
    Profile,
    Rate,
    Times,
    Work,
    split_src,
)

FORMAT = "mxprof-baseline"
FORMAT_VERSION = 2
MAX_BYTES = 64 * 1024 * 1024

_MAX_NUMBER = 1e18
_REMEDY = "write it again with `mxprof baseline`"
_FORMAT_MEMBER = re.compile(rb'"format"\s*:\s*"mxprof-baseline"')
_FIRST_KEY = re.compile(rb'\s*\{\s*"(\w+)"\s*:')
_CONFLICT = re.compile(rb"^(<{7}|>{7}) ", re.MULTILINE)

_Count = Union[float, Rate]


class _Row(Struct, omit_defaults=True, forbid_unknown_fields=True):
    pass


class _Counted(_Row):
    """`shapes` are the steady ones. `other_shapes` is null where there are too many to list."""

    count: _Count
    name: str = ""
    layer: str = ""
    shapes: Tuple[str, ...] = ()
    other_shapes: Optional[Tuple[str, ...]] = ()


class _Line(_Row):
    src: str
    function: str = ""
    digest: str = ""
    copies_in: bool = False
    operators: List[_Counted] = []
    syncs: List[_Counted] = []
    allocated: List[_Counted] = []


class _Peak(_Row):
    lowest: int
    highest: int
    owners: Dict[str, int] = {}


class _Timed(_Row):
    """`ms` has a value for each run. A gap goes from the call at `src` to that at `until`."""

    ms: List[float]
    name: str = ""
    layer: str = ""
    src: str = ""
    until: str = ""


class _RunTimes(_Row):
    run: str
    step: Optional[float]
    median_step: float
    python: float
    dispatch: float
    data: float
    operator_total: float


class _Times(_Row):
    runs: List[_RunTimes] = []
    operators: List[_Timed] = []
    bodies: List[_Timed] = []
    gaps: List[_Timed] = []
    fetches: List[_Timed] = []


class _Phase(_Row):
    """One beside the main phase. Its lines are described in the file's own `lines`."""

    steps: List[int]
    recurs: bool = False
    lines: List[_Line] = []
    times: Optional[_Times] = None


class _File(_Row):
    format: str
    format_version: int
    capture: Capture
    steps: List[int]
    environment: Dict[str, str]
    notes: List[str]
    layers: List[str]
    lines: List[_Line]
    peak_bytes: Dict[str, _Peak]
    times: _Times
    window: str = ""
    phases: Dict[str, _Phase] = {}


def is_baseline(head: bytes) -> bool:
    if _FORMAT_MEMBER.search(head[:1024]):
        return True
    first = _FIRST_KEY.match(head)  # a formatter may have put the keys in any order
    return first is not None and first[1].decode() in _File.__struct_fields__


def text_of(profile: Profile) -> str:
    """The version says how steps were counted, so runs of the first release keep version 1."""
    _, *others = profile.phases.items()
    document = _File(
        FORMAT,
        1 if profile.is_of_first_release else FORMAT_VERSION,
        profile.capture,
        profile.main.steps,
        dict(sorted(profile.environment.items())),
        profile.notes,
        profile.layers,
        _lines_of(profile.main, profile.lines),
        {
            device: _Peak(
                peak.lowest, peak.highest, {s.src: n for s, n in sorted(peak.owners.items())}
            )
            for device, peak in sorted(profile.peaks.items())
        },
        _times_of(profile.main.times),
        profile.window,
        {
            key: _Phase(
                *(work.steps, work.recurs, _lines_of(work, {})),
                _times_of(work.times) if work.times else None,
            )
            for key, work in others
        },
    )
    return _laid_out(_rounded(msgspec.to_builtins(document)), "", "") + "\n"


def _lines_of(work: Work, described: Dict[str, Line]) -> List[_Line]:
    lines = {src: _Line(src, *line) for src, line in described.items()}
    for src in work.copying:
        lines.setdefault(src, _Line(src)).copies_in = True
    for table in COUNTS:
        for site, rate in sorted(getattr(work, table).items()):
            is_constant = rate == Rate(rate.mean, rate.mean)
            row = _Counted(rate.mean if is_constant else rate, site.name, site.layer)
            inputs = work.shapes.get(site) if table == "operators" else None
            if inputs:
                others = None if inputs.seen is None else tuple(sorted(inputs.seen - inputs.steady))
                row.shapes, row.other_shapes = tuple(sorted(inputs.steady)), others
            getattr(lines.setdefault(site.src, _Line(site.src)), table).append(row)
    return [lines[src] for src in sorted(lines, key=split_src)]


def _times_of(runs: List[Times]) -> _Times:
    def columns(table: str) -> Iterator[Tuple[Any, List[float]]]:
        for key in sorted({key for run in runs for key in getattr(run, table)}):
            yield key, [round(getattr(run, table).get(key, 0.0), 4) for run in runs]

    return _Times(
        [
            _RunTimes(*(getattr(run, field) for field in _RunTimes.__struct_fields__))
            for run in runs
        ],
        [_Timed(ms, *site) for site, ms in columns("operators")],
        [_Timed(ms, *site) for site, ms in columns("bodies")],
        [_Timed(ms, src=start, until=end) for (start, end), ms in columns("gaps")],
        [_Timed(ms, src=src) for src, ms in columns("fetches")],
    )


def _rounded(value: Any) -> Any:
    if isinstance(value, float):
        return int(value) if value.is_integer() else round(value, 7)
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    return [_rounded(item) for item in value] if isinstance(value, (list, tuple)) else value


def _laid_out(value: Any, key: str, indent: str) -> str:
    is_row = isinstance(value, dict) and key in (*COUNTS, *_Times.__struct_fields__)
    if is_row or key == "steps" or not value or not isinstance(value, (dict, list)):
        return json.dumps(value)
    inner = indent + " "
    if isinstance(value, list):
        items = [inner + _laid_out(item, key, inner) for item in value]
        return "[\n" + ",\n".join(items) + f"\n{indent}]"
    items = [f"{inner}{json.dumps(k)}: {_laid_out(item, k, inner)}" for k, item in value.items()]
    return "{\n" + ",\n".join(items) + f"\n{indent}}}"


def read(path: str, chunks: Iterable[bytes]) -> Profile:
    text = bytearray()
    for chunk in chunks:
        text += chunk
        if len(text) > MAX_BYTES:
            raise UserError(f"{path}: a baseline has at most {MAX_BYTES >> 20} MB; {_REMEDY}")
    if _CONFLICT.search(text):
        raise UserError(f"{path}: the baseline has the markers of a merge conflict; {_REMEDY}")
    try:
        raw = json.loads(
            escape_lone_surrogates(text.decode()),
            parse_float=_number(float),
            parse_int=_number(int),
            parse_constant=_number(float),
        )
        version = raw.get("format_version") if isinstance(raw, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise UserError(
                f"{path}: the baseline has format version {version}, and this mxprof reads up to "
                f"version {FORMAT_VERSION}; upgrade with `pip install --upgrade mxprof`"
            )
        return _profile_of(path, msgspec.convert(raw, _File))
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise UserError(f"{path}: the baseline is damaged ({error}); {_REMEDY}") from None


def _number(kind: type) -> Any:
    def parse(text: str) -> Any:
        number = kind(text[:400])
        if not 0 <= number < _MAX_NUMBER:
            raise ValueError(f"the number {text[:30]} is out of range")
        return number

    return parse


def _profile_of(path: str, file: _File) -> Profile:
    if file.format != FORMAT or file.format_version < 1:
        raise ValueError("its format is unknown")
    main = file.capture.step_kind if file.capture.per == "step" else WHOLE
    beside = {INFERENCE, BETWEEN, STARTUP, OTHER} - {main} if main != WHOLE else set()
    if main not in (TRAIN, INFERENCE, WHOLE) or not beside.issuperset(file.phases):
        raise ValueError("it has an unknown kind of phase")
    phases = {main: _Phase(file.steps, False, file.lines, file.times), **file.phases}
    if not all(own.steps and (main == WHOLE or all(own.steps)) for own in phases.values()):
        raise ValueError("it has no steps")
    profile = Profile(
        [path],
        file.capture,
        {key: _work_of(phase) for key, phase in phases.items()},
        environment=file.environment,
        lines={line.src: Line(line.function, line.digest) for line in file.lines if line.src},
        layers=list(dict.fromkeys(file.layers)),
        notes=file.notes,
        window=file.window,
        is_of_first_release=file.format_version == 1,
    )
    for device, peak in file.peak_bytes.items():
        owners = {Origin(src=src): size for src, size in peak.owners.items()}
        profile.peaks[device] = Peak(peak.lowest, peak.highest, owners)
    if not profile.main.operators:
        raise ValueError("it has no operators")
    return profile


def _work_of(phase: _Phase) -> Work:
    work = Work(
        phase.steps,
        copying=frozenset(line.src for line in phase.lines if line.copies_in),
        times=_runs_of(phase.times or _Times()),
        recurs=phase.recurs,
    )
    for line, table in itertools.product(phase.lines, COUNTS):
        for row in getattr(line, table):
            site, count = Origin(row.name, row.layer, line.src), row.count
            getattr(work, table)[site] = count if isinstance(count, Rate) else Rate(count, count)
            if row.shapes or row.other_shapes != ():
                steady, others = frozenset(row.shapes), row.other_shapes
                work.shapes[site] = Inputs(steady, None if others is None else steady.union(others))
    return work


def _runs_of(times: _Times) -> List[Times]:
    runs = [Times(**msgspec.structs.asdict(run)) for run in times.runs]
    for table in ("operators", "bodies", "gaps", "fetches"):
        for row in getattr(times, table):
            if len(row.ms) != len(runs):
                raise ValueError("a row of times does not have one value for each run")
            keys = {"gaps": (row.src, row.until), "fetches": row.src}
            key = keys.get(table, Origin(row.name, row.layer, row.src))
            for run, ms in zip(runs, row.ms):
                getattr(run, table)[key] = ms
    return runs
