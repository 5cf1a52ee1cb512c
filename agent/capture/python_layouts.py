"""Where each CPython keeps its threads, frames and code, in bytes, on a 64-bit machine.

The sampler cannot call Python, and a hook has no time to. So both read its structures themselves.
"""

from __future__ import annotations

import sys
from types import CodeType, FrameType
from typing import Any

from .native import ffi, lib

_3_7: dict[str, Any] = {
    "interpreter_threads": 8,
    "thread_pthread": 176,
    "thread_frame": 24,
    "frame_size": 112,  # as far as it is read
    "frame_caller": 24,
    "frame_code": 32,
    "frame_globals": 48,
    "frame_instruction": 104,
    "frame_is_generators": (96, 8),  # the offset and the size of a member that is then not 0
    "frame_may_be_root": (0, 8),  # the count of references: a freed frame's chain ends anywhere
    "code_size": 144,
    "code_flags": 32,
    "code_first_line": 36,
    "code_filename": 96,
    "code_name": 104,
    "code_line_table": 112,
    "instruction_size": 1,  # the unit of `frame_instruction`
    "line_table_format": lib.LINE_STARTS,
}
_3_8 = {
    **_3_7,
    "code_size": 176,
    "code_flags": 36,
    "code_first_line": 40,
    "code_filename": 104,
    "code_name": 112,
    "code_line_table": 120,
}
_3_10 = {
    **_3_8,
    "frame_instruction": 96,
    "frame_is_generators": (88, 8),
    "instruction_size": 2,
    "line_table_format": lib.LINE_RANGES,
}
_3_11 = {
    "interpreter_threads": 16,
    "thread_pthread": 152,
    "thread_frame": 56,  # it leads to a C frame, and that to the frame
    "cframe_frame": 8,
    "frame_size": 72,  # without its locals and its stack, which follow
    "frame_caller": 48,
    "frame_code": 32,
    "frame_globals": 8,
    "frame_instruction": 56,  # an address in the code object's bytecode
    "frame_stack_top": 64,  # negative while it runs, or is in native code
    "frame_is_generators": (69, 1),
    "frame_may_be_root": (68, 1),  # C code called it
    "code_size": 184,
    "code_flags": 48,
    "code_first_line": 72,
    "code_filename": 112,
    "code_name": 120,
    "code_line_table": 136,
    "code_bytecode": 184,
    "code_local_count": 76,
    "code_stack_size": 68,
    "instruction_size": 1,
    "line_table_format": lib.LINE_LOCATIONS,
}

# By the version and the size of a frame object. A build with other structures has other sizes.
LAYOUTS = {
    (3, 7, 368): _3_7,
    (3, 8, 368): _3_8,
    (3, 9, 368): _3_8,
    (3, 10, 360): _3_10,
    (3, 11, 120): _3_11,
}


def install() -> bool:
    """False on a Python that is not known."""
    layout = LAYOUTS.get((*sys.version_info[:2], FrameType.__basicsize__))
    if not layout or layout["code_size"] != CodeType.__basicsize__:
        return False
    types = {"code_type": id(CodeType), "string_type": id(str), "bytes_type": id(bytes)}
    lib.mxp_set_python_layout(ffi.new("struct mxp_python_layout *", {**layout, **types}))
    return True
