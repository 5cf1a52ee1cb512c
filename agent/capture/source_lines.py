"""Tells native/python/locate.c whose code a frame runs, and what to call its line."""

from __future__ import annotations

import sys
from functools import lru_cache
from types import CodeType, FrameType
from zlib import crc32

from .. import _native
from ..originals import os
from .json_text import to_json
from .messages import report_failure
from .native import encode, intern, lib

_USER, _LIBRARY, _MXNET, _AGENT, _KINDS = range(5)

_PACKAGE_FOLDERS = (f"{os.sep}site-packages{os.sep}", f"{os.sep}dist-packages{os.sep}")
_STANDARD_LIBRARY = os.path.join(os.path.dirname(os.__file__), "")
_SCRIPTS_FOLDER = os.path.dirname(sys.executable or os.sep)
_MAX_FILE_SIZE = 16 * 2**20
_folder = ""


def install(folder: str) -> None:
    """Paths below `folder` become relative, so that two checkouts compare."""
    global _folder
    _folder = os.path.join(folder, "")
    _native.set_locator(_classify, describe, report_failure)


def _classify(frame: FrameType) -> int:
    code = frame.f_code
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    if package == "mxnet":
        return _MXNET + _KINDS * intern(lib.TEXT_SOURCE, _qualified_name(frame))
    if package in ("mxprof", "wrapt"):
        return _AGENT
    path = code.co_filename
    if path == "<string>":
        if any(name.startswith("multiprocessing.") for name in code.co_names):
            return _LIBRARY  # the command that starts a spawned child
        path = str(frame.f_globals.get("__file__"))
    return _LIBRARY if _is_library(path) else _USER


def is_users(frame: FrameType) -> bool:
    return _classify(frame) == _USER


def _is_library(path: str) -> bool:
    return (
        path.startswith((_STANDARD_LIBRARY, "<frozen "))
        or any(folder in path for folder in _PACKAGE_FOLDERS)
        or os.path.dirname(path) == _SCRIPTS_FOLDER  # `pytest`, say
    )


def _qualified_name(frame: FrameType) -> str:
    code = frame.f_code
    if sys.version_info >= (3, 11):
        return code.co_qualname
    for name, value in list(frame.f_globals.items()):
        method = vars(value).get(code.co_name) if issubclass(type(value), type) else None
        if getattr(method, "__code__", None) is code:
            return f"{name}.{code.co_name}"
    return code.co_name


def describe(code: CodeType, line: int) -> int:
    """The text id of `path:line`."""
    path = code.co_filename
    if not path.startswith("<"):
        # Python 3.8 keeps the script's path as it was typed, and the program may have moved since.
        in_run_folder = os.path.join(_folder, path)
        path = os.path.abspath(in_run_folder if os.path.exists(in_run_folder) else path)
    name = f"{path[len(_folder) :] if path.startswith(_folder) else path}:{line}"
    src = intern(lib.TEXT_SOURCE, name)
    note = {"src": name, "function": code.co_name, "digest": _digest(path, line)}
    lib.mxp_describe_text(src, b"mxprof_line", encode(to_json(note)), lib.NO_TEXT)
    return src


def _digest(path: str, line: int) -> str:
    # A notebook's cells are only in linecache. Its functions call what a program may replace.
    cached = getattr(sys.modules.get("linecache"), "cache", {}).get(path, ())
    lines = cached[2] if len(cached) > 2 else _read_lines(path)
    if not 0 < line <= len(lines):
        return ""
    return f"{crc32(lines[line - 1].strip().encode('utf-8', 'replace')):08x}"


@lru_cache(maxsize=4)
def _read_lines(path: str) -> list[str]:
    if not os.path.isfile(path):  # reading a pipe, as in `python <(...)`, could block
        return []
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            data = os.read(descriptor, min(os.fstat(descriptor).st_size, _MAX_FILE_SIZE))
        finally:
            os.close(descriptor)
    except OSError:
        return []
    return [line.decode("utf-8", "replace").lstrip("\ufeff") for line in data.splitlines()]
