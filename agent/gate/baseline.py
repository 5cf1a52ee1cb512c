"""A profile as a file to commit; docs/ci.md describes the format.

Each row has a line of text to itself, and stands under its source line, so that a change to the
program makes a small change to the file.
"""

import json
import re
from typing import Any, Dict, Iterable, Iterator, List, Optional, Tuple, Union

import msgspec
from msgspec import Struct

from ..errors import UserError
from .profile import Capture, Inputs, Line, Peak, Profile, Rate, Site, Times, split_src

FORMAT = "mxprof-baseline"
FORMAT_VERSION = 1
MAX_BYTES = 64 * 1024 * 1024

_MAX_NUMBER = 1e18
_REMEDY = "write it again with `mxprof baseline`"
_FORMAT_MEMBER = re.compile(rb'"format"\s*:\s*"mxprof-baseline"')
_FIRST_KEY = re.compile(rb'\s*\{\s*"(\w+)"\s*:')
_CONFLICT = re.compile(rb"^(<{7}|>{7}) ", re.MULTILINE)

_Count = Union[float, Rate]


class _Row(Struct, omit_defaults=True, forbid_unknown_fields=True):
    pass


class _Work(_Row):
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
    operators: List[_Work] = []
    syncs: List[_Work] = []
    allocated: List[_Work] = []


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


class _Run(_Row):
    run: str
    step: Optional[float]
    median_step: float
    python: float
    dispatch: float
    data: float
    operator_total: float


class _Times(_Row):
    runs: List[_Run] = []
    operators: List[_Timed] = []
    bodies: List[_Timed] = []
    gaps: List[_Timed] = []
    fetches: List[_Timed] = []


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


def is_baseline(head: bytes) -> bool:
    if _FORMAT_MEMBER.search(head[:1024]):
        return True
    first = _FIRST_KEY.match(head)  # a formatter may have put the keys in any order
    return first is not None and first[1].decode() in _File.__struct_fields__


def text_of(profile: Profile) -> str:
    document = _File(
        FORMAT,
        FORMAT_VERSION,
        profile.capture,
        profile.steps,
        dict(sorted(profile.environment.items())),
        profile.notes,
        profile.layers,
        _lines_of(profile),
        {
            device: _Peak(
                peak.lowest, peak.highest, {s.src: n for s, n in sorted(peak.owners.items())}
            )
            for device, peak in sorted(profile.peaks.items())
        },
        _times_of(profile.times),
    )
    return _laid_out(_rounded(msgspec.to_builtins(document)), "", "") + "\n"


def _lines_of(profile: Profile) -> List[_Line]:
    lines = {src: _Line(src, *line, src in profile.copying) for src, line in profile.lines.items()}
    for table in ("operators", "syncs", "allocated"):
        for site, rate in sorted(getattr(profile, table).items()):
            is_constant = rate == Rate(rate.mean, rate.mean)
            work = _Work(rate.mean if is_constant else rate, site.name, site.layer)
            inputs = profile.shapes.get(site) if table == "operators" else None
            if inputs:
                others = None if inputs.seen is None else tuple(sorted(inputs.seen - inputs.steady))
                work.shapes, work.other_shapes = tuple(sorted(inputs.steady)), others
            getattr(lines.setdefault(site.src, _Line(site.src)), table).append(work)
    return [lines[src] for src in sorted(lines, key=split_src)]


def _times_of(runs: List[Times]) -> _Times:
    def columns(table: str) -> Iterator[Tuple[Any, List[float]]]:
        for key in sorted({key for run in runs for key in getattr(run, table)}):
            yield key, [round(getattr(run, table).get(key, 0.0), 4) for run in runs]

    return _Times(
        [_Run(*(getattr(run, field) for field in _Run.__struct_fields__)) for run in runs],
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
    is_row = isinstance(value, dict) and key in ("operators", "syncs", "allocated", "runs")
    is_row = is_row or (isinstance(value, dict) and key in ("bodies", "gaps", "fetches"))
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
            text.decode(),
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
    if not file.steps or (file.capture.per == "step" and not all(file.steps)):
        raise ValueError("it has no steps")
    profile = Profile(
        [path],
        file.capture,
        file.steps,
        environment=file.environment,
        layers=list(dict.fromkeys(file.layers)),
        notes=file.notes,
        times=_runs_of(file.times),
    )
    for device, peak in file.peak_bytes.items():
        owners = {Site(src=src): size for src, size in peak.owners.items()}
        profile.peaks[device] = Peak(peak.lowest, peak.highest, owners)
    for line in file.lines:
        _add_line(profile, line)
    if not profile.operators:
        raise ValueError("it has no operators")
    return profile


def _add_line(profile: Profile, line: _Line) -> None:
    if line.src:
        profile.lines[line.src] = Line(line.function, line.digest)
    if line.copies_in:
        profile.copying |= {line.src}
    for table in ("operators", "syncs", "allocated"):
        for work in getattr(line, table):
            site, count = Site(work.name, work.layer, line.src), work.count
            getattr(profile, table)[site] = count if isinstance(count, Rate) else Rate(count, count)
            if work.shapes or work.other_shapes != ():
                steady, others = frozenset(work.shapes), work.other_shapes
                profile.shapes[site] = Inputs(
                    steady, None if others is None else steady.union(others)
                )


def _runs_of(times: _Times) -> List[Times]:
    runs = [Times(**msgspec.structs.asdict(run)) for run in times.runs]
    for table in ("operators", "bodies", "gaps", "fetches"):
        for row in getattr(times, table):
            if len(row.ms) != len(runs):
                raise ValueError("a row of times does not have one value for each run")
            keys = {"gaps": (row.src, row.until), "fetches": row.src}
            key = keys.get(table, Site(row.name, row.layer, row.src))
            for run, ms in zip(runs, row.ms):
                getattr(run, table)[key] = ms
    return runs
