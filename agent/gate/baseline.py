"""A profile as a file to commit; docs/reference/json.md describes the format.

Each row has a line of text to itself, and stands under its source line, so that a change to the
program makes a small change to the file.
"""

import itertools
import json
import re
from typing import Any, Dict, Iterable, Iterator, List, Optional, Tuple, Union

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ..analysis.iteration_sums import BETWEEN, WHOLE
from ..analysis.stacks import split_src
from ..analysis.thread_steps import INFERENCE, TRAIN
from ..analysis.window import OTHER, STARTUP
from ..errors import UserError
from ..trace.formats.json_text import escape_lone_surrogates
from . import rates
from .profile import (
    COUNTS,
    FORMAT_VERSION,
    LOADERS,
    ORIGIN_TABLES,
    Capture,
    Inputs,
    LateCost,
    Line,
    Load,
    Origin,
    Peak,
    PhaseWork,
    Profile,
    Rate,
    Times,
    lines_used,
)

FORMAT = "mxprof-baseline"
MAX_BYTES = 64 * 1024 * 1024

_MAX_NUMBER = 1e18
_REMEDY = "write it again with `mxprof baseline`"
_FORMAT_MEMBER = re.compile(rb'"format"\s*:\s*"mxprof-baseline"')
_FIRST_KEY = re.compile(rb'\s*\{\s*"(\w+)"\s*:')
_CONFLICT = re.compile(rb"^(<{7}|>{7}) ", re.MULTILINE)


# A pair is `fixed` and `per_size`. Unlike a mean, it is the same whichever inputs a run had.
_Count = Union[float, Rate, Tuple[float, float]]


class _Row(Struct, omit_defaults=True, forbid_unknown_fields=True):
    pass


class _Counted(_Row):
    """`shapes` are the steady ones. `other_shapes` is null where there are too many to list."""

    count: _Count
    name: str = ""
    layer: str = ""
    shapes: Tuple[str, ...] = ()
    other_shapes: Optional[Tuple[str, ...]] = ()
    flops: _Count = 0
    bytes: _Count = 0
    dtype: str = ""


class _Line(_Row):
    src: str
    function: str = ""
    digest: str = ""
    copies_in: bool = False
    changed_late: bool = False
    operators: List[_Counted] = []
    syncs: List[_Counted] = []
    allocated: List[_Counted] = []
    dispatches: List[_Counted] = []
    kept: List[_Counted] = []
    unplaced: List[_Counted] = []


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
    kind: str = ""


class _RunTimes(_Row):
    run: str
    step: Optional[float]
    median_step: float
    python: float
    dispatch: float
    data: float
    operator_total: float
    waiting: float = 0.0
    early_step: float = 0.0
    early_operators: float = 0.0


class _Times(_Row):
    runs: List[_RunTimes] = []
    operators: List[_Timed] = []
    bodies: List[_Timed] = []
    gaps: List[_Timed] = []
    fetches: List[_Timed] = []
    functions: List[_Timed] = []
    late: List[_Timed] = []


class _Phase(_Row):
    """A test, or a phase beside the main one. Its lines are described in the file's own `lines`."""

    steps: List[int]
    recurs: bool = False
    lines: List[_Line] = []
    times: Optional[_Times] = None
    load: Optional[Load] = None
    peak_bytes: Optional[_Peak] = None
    full: bool = False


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
    load: Optional[Load] = None
    held_bytes: Dict[str, _Peak] = {}
    tests: Dict[str, _Phase] = {}
    unmeasured: List[str] = []
    full: bool = False


def is_baseline(head: bytes) -> bool:
    if _FORMAT_MEMBER.search(head[:1024]):
        return True
    first = _FIRST_KEY.match(head)  # a formatter may have put the keys in any order
    return first is not None and first[1].decode() in _File.__struct_fields__


def text_of(profile: Profile) -> str:
    """The version says how runs were measured, so it may be an earlier one."""
    is_current, described = profile.version == FORMAT_VERSION, profile.lines
    phases = {key: _phase_of(work, is_current) for key, work in profile.phases.items()}
    main = PhaseWork(profile.main.steps) if profile.is_suite else profile.main
    # Lines that only a time or the observed peak needed would differ from run to run.
    if is_current:
        used = set(lines_used(replace(profile, peaks={} if profile.held else profile.peaks)))
        described = {src: line for src, line in described.items() if src in used}
    document = _File(
        FORMAT,
        profile.version,
        profile.capture,
        main.steps,
        dict(sorted(profile.environment.items())),
        profile.notes,
        profile.layers,
        _lines_of(main, described, is_current),
        _peaks_of({} if profile.held else profile.peaks),
        _times_of(main.times),
        profile.window,
        {} if profile.is_suite else dict(list(phases.items())[1:]),
        _phase_of(main, is_current).load,
        _peaks_of(profile.held),
        phases if profile.is_suite else {},
        profile.unmeasured,
        main.is_full,
    )
    return _laid_out(_rounded(msgspec.to_builtins(document)), "", "") + "\n"


def _phase_of(work: PhaseWork, is_current: bool) -> _Phase:
    return _Phase(
        work.steps,
        work.recurs,
        _lines_of(work, {}, is_current),
        _times_of(work.times) if work.times else None,
        work.load if is_current and work.load != Load() else None,
        _peak_of(work.peak) if work.peak else None,
        work.is_full,
    )


def _peaks_of(peaks: Dict[str, Peak]) -> Dict[str, _Peak]:
    return {device: _peak_of(peak) for device, peak in sorted(peaks.items())}


def _peak_of(peak: Peak) -> _Peak:
    return _Peak(peak.lowest, peak.highest, {s.src: n for s, n in sorted(peak.owners.items())})


def _count_of(rate: Rate) -> _Count:
    if rate.per_size and not rate.residual:
        return rate.fixed, rate.per_size
    return rate.mean if rate == Rate(rate.mean, rate.mean) else rate


def _lines_of(work: PhaseWork, described: Dict[str, Line], is_current: bool) -> List[_Line]:
    lines = {src: _Line(src, *line) for src, line in described.items()}
    for src in work.copying:
        lines.setdefault(src, _Line(src)).copies_in = True
    for src in work.changed:
        lines.setdefault(src, _Line(src)).changed_late = True
    for table in ORIGIN_TABLES if is_current else COUNTS:
        if table == "allocated" and is_current and work.load.size.erratic:
            continue  # It is not compared, and would differ in each run.
        for site, rate in sorted(getattr(work, table).items()):
            row = _Counted(_count_of(rate), site.name, site.layer)
            inputs = work.shapes.get(site) if table == "operators" else None
            # With no steady shape, the others are only what this run happened to get.
            if inputs and is_current and not inputs.steady:
                row.other_shapes = None
            elif inputs:
                others = None if inputs.seen is None else tuple(sorted(inputs.seen - inputs.steady))
                row.shapes, row.other_shapes = tuple(sorted(inputs.steady)), others
            if is_current and table == "operators":
                row.flops = _count_of(work.flops.get(site, rates.ABSENT)) or 0
                row.bytes = _count_of(work.moved.get(site, rates.ABSENT)) or 0
                row.dtype = work.dtypes.get(site, "")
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
        [_Timed(ms, *site) for site, ms in columns("functions")],
        [_Timed(ms, name, src=src, kind=kind) for (kind, name, src), ms in columns("late")],
    )


def _rounded(value: Any) -> Any:
    if isinstance(value, float):
        return int(value) if value.is_integer() else round(value, 7)
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    return [_rounded(item) for item in value] if isinstance(value, (list, tuple)) else value


def _laid_out(value: Any, key: str, indent: str) -> str:
    is_row = isinstance(value, dict) and key in (*ORIGIN_TABLES, "load", *_Times.__struct_fields__)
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
        _check_signs(raw)
        return _profile_of(path, msgspec.convert(raw, _File))
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise UserError(f"{path}: the baseline is damaged ({error}); {_REMEDY}") from None


def _number(kind: type) -> Any:
    def parse(text: str) -> Any:
        number = kind(text[:400])
        if not abs(number) < _MAX_NUMBER:
            raise ValueError(f"the number {text[:30]} is out of range")
        return number

    return parse


def _check_signs(value: Any, key: str = "") -> None:
    """Only a line's two terms may be negative."""
    if isinstance(value, dict):
        for name, item in value.items():
            _check_signs(item, name)
    elif isinstance(value, list) and key not in ("count", "flops", "bytes"):
        for item in value:
            _check_signs(item)
    elif isinstance(value, (int, float)) and value < 0 and key not in ("fixed", "per_size"):
        raise ValueError(f"the number {value} is out of range")


def _profile_of(path: str, file: _File) -> Profile:
    if file.format != FORMAT or file.format_version < 1:
        raise ValueError("its format is unknown")
    main = file.capture.step_kind if file.capture.per == "step" else WHOLE
    beside = (
        {INFERENCE, BETWEEN, STARTUP, OTHER, *LOADERS.values()} - {main} if main != WHOLE else set()
    )
    if main not in (TRAIN, INFERENCE, WHOLE) or not beside.issuperset(file.phases):
        raise ValueError("it has an unknown kind of phase")
    phases = {
        main: _Phase(file.steps, False, file.lines, file.times, file.load, full=file.full),
        **file.phases,
    }
    if file.capture.per == "test":
        phases, main = file.tests, ""
    if not {INFERENCE, BETWEEN, OTHER, *LOADERS.values()}.issuperset(file.unmeasured):
        raise ValueError("it has an unknown kind of phase")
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
        unmeasured=file.unmeasured,
        version=file.format_version,
        peaks={device: _read_peak(peak) for device, peak in file.peak_bytes.items()},
        held={device: _read_peak(peak) for device, peak in file.held_bytes.items()},
    )
    if not any(work.operators for key, work in profile.phases.items() if main in ("", key)):
        raise ValueError("it has no operators")
    return profile


def _read_peak(peak: _Peak) -> Peak:
    return Peak(peak.lowest, peak.highest, {Origin(src=s): n for s, n in peak.owners.items()})


def _work_of(phase: _Phase) -> PhaseWork:
    work = PhaseWork(
        phase.steps,
        copying=frozenset(line.src for line in phase.lines if line.copies_in),
        is_full=phase.full,
        changed=frozenset(line.src for line in phase.lines if line.changed_late),
        times=_runs_of(phase.times or _Times()),
        recurs=phase.recurs,
        load=phase.load or Load(),
        peak=_read_peak(phase.peak_bytes) if phase.peak_bytes else None,
    )
    if not (work.load.calls and work.load.batches):
        raise ValueError("a step has no batch")

    def rate_of(count: _Count) -> Rate:
        if isinstance(count, tuple):
            return rates.of_sizes(*count, work.load.size)
        return count if isinstance(count, Rate) else Rate(count, count)

    for line, table in itertools.product(phase.lines, ORIGIN_TABLES):
        for row in getattr(line, table):
            site = Origin(row.name, row.layer, line.src)
            getattr(work, table)[site] = rate_of(row.count)
            if row.shapes or row.other_shapes != ():
                steady, others = frozenset(row.shapes), row.other_shapes
                work.shapes[site] = Inputs(steady, None if others is None else steady.union(others))
            for amounts, count in ((work.flops, row.flops), (work.moved, row.bytes)):
                if count:
                    amounts[site] = rate_of(count)
            if row.dtype:
                work.dtypes[site] = row.dtype
    return work


def _runs_of(times: _Times) -> List[Times]:
    runs = [Times(**msgspec.structs.asdict(run)) for run in times.runs]
    for table in ("operators", "bodies", "gaps", "fetches", "functions", "late"):
        for row in getattr(times, table):
            if len(row.ms) != len(runs):
                raise ValueError("a row of times does not have one value for each run")
            keys: Dict[str, Any] = {"gaps": (row.src, row.until), "fetches": row.src}
            keys["late"] = LateCost(row.kind, row.name, row.src)
            key = keys.get(table, Origin(row.name, row.layer, row.src))
            for run, ms in zip(runs, row.ms):
                getattr(run, table)[key] = ms
    return runs
