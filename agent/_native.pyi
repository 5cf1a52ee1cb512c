"""The extension that native/build.py builds. native/api.h declares what `lib` holds."""

from types import CodeType, FrameType
from typing import Any, Callable, Mapping

ffi: Any
lib: Any

def make_wrapper(
    category: int, flags: int, name: int, scope: int, src: int, names: Mapping[Any, int] | None, /
) -> Callable[..., Any]: ...
def set_locator(
    classify: Callable[[FrameType], int],
    describe: Callable[[CodeType, int], int],
    report_failure: Callable[[str, Exception], None],
    /,
) -> None: ...
