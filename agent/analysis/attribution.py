"""Which frames of a stack a program's owner would look at, and could change."""

from __future__ import annotations

import functools
from typing import Callable, Iterable, NamedTuple

from .stacks import LIBRARY, MXNET, USER, Function, Inherited, Stack, package_of

_PLUMBING_OF_MXNET = ("/ndarray/", "/_ctypes/", "/_ffi/", "/numpy/", "/base.py", "/context.py")
_DATA_OF_MXNET = ("mxnet/gluon/data/", "mxnet/image/", "mxnet/io/", "mxnet/recordio.py")


class Attribution(NamedTuple):
    """Each frame is the innermost of its kind, or None.

    `program` is the user's, or else of a library that has the loop, and `callee` is what it called.
    `library` is the line that tells most of those which `user` hides.
    """

    user: Stack | None = None
    program: Stack | None = None
    callee: Stack | None = None
    library: Stack | None = None
    is_import: bool = False
    is_callback: bool = False  # the loop's library has called the user's code


class Attributions(Inherited[Attribution]):
    """By stack. `find_loops` gives the file and the name of each function that has a loop."""

    def __init__(self, find_loops: Callable[[], Iterable[tuple[str, str]]]) -> None:
        super().__init__(Attribution(), self._of_frame)
        self._find_loops = find_loops

    @functools.cached_property
    def _loops(self) -> set[tuple[str, str]]:
        return set(self._find_loops())

    @functools.cached_property
    def _packages(self) -> set[str | None]:
        return {package_of(path) for path, _ in self._loops} - {None}

    def _of_frame(self, outer: Attribution, frame: Stack) -> Attribution:
        function, above = frame.function, outer.program and outer.program.function.owner
        if function.owner == USER:
            is_callback = outer.is_callback or above in (LIBRARY, MXNET)
            return Attribution(frame, frame, is_callback=is_callback)
        if not function.owner:
            return outer
        if function.is_bootstrap:
            return Attribution()  # the frames above a forked worker's are its parent's
        if (function.path, function.name) in self._loops:
            return Attribution(outer.user, frame, library=frame)
        if outer.is_import:
            return outer
        if function.path.startswith("<frozen importlib"):
            return outer._replace(callee=outer.callee or frame, is_import=True)
        is_library = function.owner == LIBRARY
        if is_library and not outer.is_callback and package_of(function.path) in self._packages:
            return Attribution(outer.user, frame, library=frame)
        if function.owner == MXNET and any(part in function.path for part in _DATA_OF_MXNET):
            # Its loaders have one entry, and which part of them works is what tells.
            return outer._replace(callee=frame, library=frame if above == MXNET else outer.library)
        # Under Module.fit, the call that its loop makes tells more than NDArray's plumbing.
        is_step_of_fit = above == MXNET and not outer.callee
        is_telling = is_step_of_fit or (
            is_library and above != LIBRARY and not is_plumbing(function)
        )
        if outer.callee and not is_telling:
            return outer
        library = frame if is_telling else outer.library
        return outer._replace(callee=outer.callee or frame, library=library)


def is_plumbing(function: Function) -> bool:
    """Whether it is one that all programs use alike, so that its caller tells more."""
    if function.is_generated:
        return True
    if function.owner == MXNET:
        return any(part in function.path for part in _PLUMBING_OF_MXNET)
    is_numpy = package_of(function.path) == "numpy"
    return not function.owner or function.is_standard or is_numpy


def actor(stack: Stack, attribution: Attribution) -> Stack:
    """The frame that answers for the time. In a loader's worker, none may be the program's."""
    return attribution.program or past_plumbing(stack)


def past_plumbing(stack: Stack) -> Stack:
    return next((frame for frame in stack.own_frames() if not is_plumbing(frame.function)), stack)
