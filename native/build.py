"""Defines the extension ``mxprof._native``. Run it to build that in place, in agent/."""

import os
import platform
import re
import shutil
import tempfile
from pathlib import Path

from cffi import FFI

NATIVE = Path(__file__).resolve().parent
# Operators throw through the tap's frames. Hidden symbols keep ours apart from the program's.
FLAGS = ["-O2", "-fexceptions", "-fvisibility=hidden", "-fsigned-char"]
# Otherwise a glibc before 2.32 gives our thread-local variables the scarce room that libgomp needs
# in order to load. Only GCC has the choice.
if platform.machine() == "aarch64" and "clang" not in os.environ.get("CC", ""):
    FLAGS.append("-mtls-dialect=trad")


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
    extra_compile_args=FLAGS,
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
