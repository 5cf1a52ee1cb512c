"""Tells native/python/locate.c whose code a frame runs, and what to call its function and line."""

from __future__ import annotations

import sys
from functools import lru_cache
from types import CodeType, FrameType, FunctionType, ModuleType
from zlib import crc32

from .. import _native
from ..originals import os
from .json_text import to_json
from .messages import report_failure
from .native import encode, ffi, intern, lib

_MAX_FILE_SIZE = 16 * 2**20
_folder = ""


def install(folder: str, mxnet_base: ModuleType, with_stacks: bool) -> None:
    global _folder
    _folder = folder
    folders = {
        lib.FOLDER_RUN: folder,
        lib.FOLDER_AGENT: os.path.dirname(os.path.dirname(__file__)),
        lib.FOLDER_MXNET: os.path.dirname(str(mxnet_base.__file__)),
        lib.FOLDER_STANDARD_LIBRARY: os.path.dirname(os.__file__),
        lib.FOLDER_SCRIPTS: os.path.dirname(sys.executable or ""),
    }
    for kind, path in folders.items():
        lib.mxp_set_folder(kind, _as_bytes(os.path.join(path, "")))
    main = getattr(sys.modules.get("__main__"), "__dict__", {})
    # What `python -c` or a prompt runs is the user's, unless it only starts a spawned child.
    starter = main.get("spawn_main", main.get("main"))
    if not (
        type(starter) is FunctionType and str(starter.__module__).startswith("multiprocessing.")
    ):
        lib.mxp_set_owner_of_globals(id(main), lib.OWNER_USER)
    _native.set_locator(_classify, describe, _identify if with_stacks else None, report_failure)


def _as_bytes(text: str) -> bytes:
    """As the sampler reads it."""
    return text.encode("utf-8", "surrogateescape")


def _identify(frame: FrameType) -> int:
    code = frame.f_code
    names = _as_bytes(code.co_name), _as_bytes(code.co_filename)
    return int(lib.mxp_function(*names, code.co_firstlineno, code.co_flags, id(frame.f_globals)))


def _classify(frame: FrameType) -> int:
    code = frame.f_code
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    if package == "mxnet":
        return int(
            lib.OWNER_MXNET + lib.OWNER_KINDS * intern(lib.TEXT_SOURCE, _qualified_name(frame))
        )
    if package in ("mxprof", "wrapt"):
        return int(lib.OWNER_AGENT)
    path = code.co_filename
    if path.startswith("<"):  # compiled from a string, as NumPy's wrappers and a prompt's lines are
        if any(name.startswith("multiprocessing.") for name in code.co_names):
            return int(lib.OWNER_LIBRARY)  # the command that starts a spawned child
        if package != "__main__" and "__file__" not in frame.f_globals:
            return int(lib.OWNER_LIBRARY)
        path = str(frame.f_globals.get("__file__"))
    return int(lib.OWNER_LIBRARY if lib.mxp_is_library(_as_bytes(path)) else lib.OWNER_USER)


def is_users(frame: FrameType) -> bool:
    return bool(_classify(frame) == lib.OWNER_USER)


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
    written = ffi.new("char[]", lib.MAX_PATH_SIZE)
    lib.mxp_name_file(_as_bytes(code.co_filename), written)
    path = ffi.string(written).decode("utf-8", "surrogateescape")
    name = f"{path}:{line}"
    if not path.startswith("<"):
        path = os.path.join(_folder, path)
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
