"""The gate's settings: defaults, then `[tool.mxprof]` in pyproject.toml, then flags."""

# ruff: noqa: RUF009 (`_setting` returns a dataclass field)
from __future__ import annotations

import argparse
import dataclasses
import difflib
import fnmatch
import json
import sys
from pathlib import Path
from typing import Any, Callable, Iterable, Sequence

from .. import quantities
from ..analysis.stacks import split_src
from ..errors import UserError
from ..quantities import Tolerance
from .profile import Origin

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

CAUSES = ("hybridize", "dtype", "batch", "leak")
TIME_KINDS = ("time", "python", "data", "step")
KINDS = (*CAUSES, "work", "operators", "syncs", "allocated", "shapes", "memory", *TIME_KINDS)
MAX_FILE_BYTES = 1024 * 1024


def _suggestion(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word[:100], list(known), n=1)
    return f"did you mean {close[0]}?" if close else f"choose from {', '.join(known)}"


def _one_of(*choices: str) -> Callable[[object], str]:
    def parse(value: object) -> str:
        word = str(value).strip().lower()
        if word not in choices:
            raise ValueError(f"{str(value)[:60]!r} is unknown; {_suggestion(word, choices)}")
        return word

    return parse


def _patterns(value: object) -> tuple[str, ...]:
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, str) and item.strip() for item in items):
        raise ValueError(f'{str(value)[:60]} is not a list of names, such as ["log.py", "*/norm*"]')
    return tuple(str(item).strip() for item in items)


def _kinds(value: object) -> tuple[str, ...]:
    return tuple(_one_of(*KINDS)(word) for item in _patterns(value) for word in item.split(","))


def _setting(default: Any, parse: Callable[[object], Any], metavar: str, purpose: str) -> Any:
    """`default` is as a user would type it."""
    value = default if default in (None, ()) else parse(default)
    purpose += "" if default in (None, ()) else f" (default: {default})"
    metadata = {"parse": parse, "metavar": metavar, "help": purpose.replace("%", "%%")}
    return dataclasses.field(default=value, metadata=metadata)


@dataclasses.dataclass(frozen=True)
class Settings:
    per: str = _setting(
        "step", _one_of("step", "run"), "step|run", "compare one step, or whole runs"
    )
    work_tolerance: float = _setting(
        "1%", quantities.share, "PERCENT", "more FLOPs or bytes moved allowed in a layer"
    )
    ops_tolerance: Tolerance = _setting(
        "0", quantities.count_tolerance, "N|PERCENT", "more operators allowed"
    )
    syncs_tolerance: Tolerance = _setting(
        "0", quantities.count_tolerance, "N|PERCENT", "more syncs allowed"
    )
    alloc_tolerance: Tolerance = _setting(
        "1%", quantities.size_tolerance, "SIZE|PERCENT", "more allocated bytes allowed"
    )
    memory_tolerance: Tolerance = _setting(
        "10%", quantities.size_tolerance, "SIZE|PERCENT", "rise of peak memory allowed"
    )
    memory_floor: float = _setting(
        "100kB", quantities.size, "SIZE", "a smaller rise of peak memory never fails"
    )
    leak_tolerance: float = _setting(
        "1KiB", quantities.size, "SIZE", "more bytes that a step may keep for good"
    )
    startup_tolerance: float | None = _setting(
        None, quantities.share, "PERCENT", "fail on a larger rise of start-up's work or time"
    )
    one_off_tolerance: float | None = _setting(
        None, quantities.share, "PERCENT", "the same for all one-off work, after training too"
    )
    time_tolerance: float = _setting("20%", quantities.share, "PERCENT", "slowdown allowed")
    time_floor: float = _setting(
        "0.2ms", quantities.duration, "TIME", "a smaller slowdown never fails"
    )
    shapes: str = _setting(
        "larger", _one_of("larger", "any"), "larger|any", "which changes of shape fail"
    )
    ignore: tuple[str, ...] = _setting(
        (),
        _patterns,
        "PATTERN",
        "leave out an operator, layer, file or line; * and ? are wildcards",
    )
    skip: tuple[str, ...] = _setting(
        (), _kinds, "KIND", f"report this kind without failing: {', '.join(KINDS)}"
    )
    max_ops: float | None = _setting(None, quantities.count, "N", "budget of operators")
    max_syncs: float | None = _setting(None, quantities.count, "N", "budget of syncs")
    max_alloc: float | None = _setting(None, quantities.size, "SIZE", "budget of allocated bytes")
    max_memory: float | None = _setting(None, quantities.size, "SIZE", "budget of peak memory")
    max_operator_ms: float | None = _setting(
        None, quantities.duration, "TIME", "budget of operator time"
    )
    max_step_ms: float | None = _setting(None, quantities.duration, "TIME", "budget of wall time")

    @property
    def whole_run(self) -> bool:
        return self.per == "run"

    @property
    def has_budget(self) -> bool:
        return any(getattr(self, key) is not None for key in _FIELDS if key.startswith("max_"))

    def ignores(self, site: Origin) -> bool:
        return any(matches(pattern, site) for pattern in self.ignore)


_FIELDS = {field.name: field for field in dataclasses.fields(Settings)}


def matches(pattern: str, site: Origin) -> bool:
    """A pattern names an operator, or whole parts of a layer's or a file's path."""
    # Brackets are common in names, so they stand for themselves.
    glob = pattern.rstrip("/").replace("[", "[[]")
    paths = (site.layer, site.src, split_src(site.src)[0])
    return any(
        fnmatch.fnmatchcase(f"/{path}/", f"*/{glob.lstrip('/')}/*") for path in paths if path
    ) or (bool(site.name) and fnmatch.fnmatchcase(site.name, glob))


def add_flags(parser: argparse.ArgumentParser, keys: Sequence[str] = tuple(_FIELDS)) -> None:
    group = parser.add_argument_group("settings", "These override [tool.mxprof] in pyproject.toml.")
    group.add_argument(
        "--config", metavar="FILE", help="read this file instead of the nearest pyproject.toml"
    )
    for key in keys:
        field = _FIELDS[key]
        group.add_argument(
            _flag(key),
            metavar=field.metadata["metavar"],
            help=field.metadata["help"],
            action="append" if field.default == () else "store",
        )


def _flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def from_arguments(args: argparse.Namespace) -> Settings:
    path = Path(args.config) if args.config is not None else _nearest_pyproject()
    values = _read_file(path, is_named=args.config is not None) if path else {}
    for key, field in _FIELDS.items():
        if getattr(args, key, None) is not None:
            value = _parsed(key, getattr(args, key), _flag(key))
            values[key] = (*values.get(key, ()), *value) if field.default == () else value
    return Settings(**values)


def _nearest_pyproject() -> Path | None:
    here = Path.cwd()
    for folder in (here, *here.parents):
        if (folder / "pyproject.toml").is_file():
            return folder / "pyproject.toml"
        if (folder / ".git").exists():
            break
    return None


def _read_file(path: Path, is_named: bool) -> dict[str, Any]:
    tools = _read_toml(path).get("tool")
    tools = tools if isinstance(tools, dict) else {}
    if "mxprof" not in tools:
        misspelt = [
            name for name in tools if difflib.get_close_matches(name.lower(), ["mxprof"], 1, 0.8)
        ]
        if misspelt:
            raise UserError(f"{path}: [tool.{misspelt[0]}] is unknown; did you mean [tool.mxprof]?")
        if is_named:
            raise UserError(f"{path} has no [tool.mxprof] table; put the settings under that line")
        return {}
    if not isinstance(tools["mxprof"], dict):
        raise UserError(f"{path}: tool.mxprof is no table; put the settings under [tool.mxprof]")
    values = {}
    for name, value in tools["mxprof"].items():
        key = name.replace("-", "_")
        if key not in _FIELDS:
            raise UserError(
                f"{path}: [tool.mxprof] has the unknown key {name[:100]!r}; "
                f"{_suggestion(key, _FIELDS)}"
            )
        if key in values:
            raise UserError(f"{path}: [tool.mxprof] has {key} in two spellings; remove one")
        values[key] = _parsed(key, value, f"{path}: {name} in [tool.mxprof]")
    return values


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UserError(
            f"cannot read {path}: {error.strerror}; name another with --config"
        ) from None
    if len(data) > MAX_FILE_BYTES:
        raise UserError(f"{path} is over 1 MB, which is the limit; name another with --config")
    try:
        return tomllib.loads(data.decode(json.detect_encoding(data)))
    except UnicodeError:
        raise UserError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise UserError(
            f'{path} is not valid TOML: {error}; correct it (units need quotes: "10%")'
        ) from None


def _parsed(key: str, value: object, place: str) -> Any:
    try:
        return _FIELDS[key].metadata["parse"](value)
    except ValueError as error:
        raise UserError(f"{place}: {error}") from None
