"""What differs between MXNet's releases, where looking at the module cannot tell."""

from __future__ import annotations

from typing import NamedTuple


class Layout(NamedTuple):
    """As `struct mxp_layout` in native/api.h."""

    start_callback: bool = False
    hidden_storage: bool = False
    ndarray_size: int = 224
    executor_node: int = 0


# By (major, minor). A release that is not here gets its times from MXNet's own profiler.
LAYOUTS = {
    (1, 6): Layout(hidden_storage=True),
    (1, 7): Layout(executor_node=168),
    (1, 8): Layout(executor_node=168),
    (1, 9): Layout(executor_node=168),
    (2, 0): Layout(start_callback=True, ndarray_size=312),
}
