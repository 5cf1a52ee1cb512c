"""Defines the extension ``mxprof._native``. Run it to build that in place, in agent/."""

import os
import re
import shutil
import tempfile
from pathlib import Path

from cffi import FFI

NATIVE = Path(__file__).resolve().parent


def _files(*patterns: str) -> "list[str]":
    found = sorted(path for pattern in patterns for path in NATIVE.rglob(pattern))
    # setuptools insists on relative paths; a build in place runs in another folder.
    return [str(path) if __name__ == "__main__" else os.path.relpath(path) for path in found]


ffibuilder = FFI()
ffibuilder.cdef(re.sub(r"(?m)^#.*$", "", (NATIVE / "api.h").read_text(encoding="utf-8")))
ffibuilder.set_source(
    "mxprof._native",
    '#include "api.h"',
    sources=_files("*.c", "*.cc"),
    depends=_files("*.h"),
    include_dirs=[str(NATIVE)],
    define_macros=[("_GNU_SOURCE", "1")],
    # Operators throw through the tap's frames. Hidden symbols keep ours apart from the program's.
    extra_compile_args=["-O2", "-fexceptions", "-fvisibility=hidden"],
    # Binding now keeps the dynamic linker out of signal handlers.
    extra_link_args=["-Wl,-z,now"],
    libraries=["dl", "pthread", "stdc++"],
    py_limited_api=True,
)

if __name__ == "__main__":
    target = NATIVE.parent / "agent" / "_native.abi3.so"
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(ffibuilder.compile(tmpdir=folder), f"{target}.new")
    # Renaming leaves processes that have the old one loaded unharmed.
    os.replace(f"{target}.new", target)
