"""The extension that native/build.py builds. native/api.h declares what `lib` holds."""

from types import CodeType, FrameType
from typing import Any, Callable

ffi: Any
lib: Any

class Span: ...
class Forwarding: ...

class Calling:
    __call__: Any

class Binding:
    __get__: Any

class Iterating:
    __iter__: Any

def make_span(
    category: int, flags: int, name: int, scope: int, src: int, names: dict[Any, int] = ..., /
) -> Span: ...
def set_locator(
    classify: Callable[[FrameType], int],
    describe: Callable[[CodeType, int], int],
    identify: Callable[[FrameType], int] | None,
    report_failure: Callable[[str, Exception], None],
    /,
) -> None: ...
def caller_src() -> int: ...
def stack_key() -> int: ...
def is_capturing() -> bool: ...
def configure_hooks(
    hook_type: type, outermost_context: object, wrapt_globals: object, /
) -> None: ...
def follow_greenlets(getcurrent: Callable[[], object], /) -> None: ...
def follow_libraries() -> None: ...
def time_collection(phase: str, counts: dict[str, int], /) -> None: ...
