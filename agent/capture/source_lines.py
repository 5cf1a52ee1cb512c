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

_READ_SIZE, _MAX_LINE_SIZE, _MAX_FILE_SIZE = 2**16, 2**20, 16 * 2**20
_MAX_LINES = 100_000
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


def is_shells(frame: FrameType) -> bool:
    code = frame.f_code
    return bool(lib.mxp_is_shell(_as_bytes(code.co_filename), _as_bytes(code.co_name)))


def _qualified_name(frame: FrameType) -> str:
    code = frame.f_code
    if sys.version_info >= (3, 11):
        return code.co_qualname
    for name, value in list(frame.f_globals.items()):
        method = vars(value).get(code.co_name) if issubclass(type(value), type) else None
        if getattr(method, "__code__", None) is code:
            return f"{name}.{code.co_name}"
    return code.co_name


def place_shown(code: CodeType, line: int) -> tuple[str, int]:
    """The file and the line as a trace has them. A notebook's file is its cell."""
    written = ffi.new("char[]", lib.MAX_PATH_SIZE)
    lines_before = lib.mxp_name_file(_as_bytes(code.co_filename), _as_bytes(code.co_name), written)
    return ffi.string(written).decode("utf-8", "surrogateescape"), line + lines_before


def describe(code: CodeType, line: int) -> int:
    """The text id of `path:line`."""
    path, line_shown = place_shown(code, line)
    name = f"{path}:{line_shown}"
    is_file = not (path.startswith("<") or (path.startswith("In[") and path.endswith("]")))
    path = os.path.join(_folder, path) if is_file else code.co_filename
    src = intern(lib.TEXT_SOURCE, name)
    note = {"function": code.co_name, "digest": _digest(path, line)}
    lib.mxp_describe_text(lib.TEXT_SOURCE, src, encode(to_json(note)), lib.NO_TEXT)
    return src


def _digest(path: str, line: int) -> str:
    # A notebook's cells are only in linecache. Its functions call what a program may replace.
    cached = getattr(sys.modules.get("linecache"), "cache", {}).get(path, ())
    if len(cached) > 2:
        return f"{_checksum(cached[2][line - 1]):08x}" if 0 < line <= len(cached[2]) else ""
    return _checksums_of_file(path)[4 * (line - 1) : 4 * line].hex() if line > 0 else ""


def _checksum(line: str) -> int:
    return crc32(line.strip().encode("utf-8", "replace"))


@lru_cache(maxsize=4)
def _checksums_of_file(path: str) -> bytearray:
    """Four bytes for each line. A generated file may be far too large to hold."""
    checksums, rest = bytearray(), b""
    if not os.path.isfile(path):  # reading a pipe, as in `python <(...)`, could block
        return checksums
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            for _ in range(_MAX_FILE_SIZE // _READ_SIZE):
                data = os.read(descriptor, _READ_SIZE)
                lines = (rest + data).splitlines(keepends=True)
                rest = lines.pop() if data else b""
                for line in lines:
                    text = line.decode("utf-8", "replace").lstrip("\ufeff")
                    checksums += _checksum(text).to_bytes(4, "big")
                if not data or len(checksums) > 4 * _MAX_LINES or len(rest) > _MAX_LINE_SIZE:
                    break
        finally:
            os.close(descriptor)
    except OSError:
        pass
    return checksums
