"""wrapt's proxy class, without the rest of wrapt.

`import wrapt` brings in asyncio and importlib.metadata, and takes longer than all of the agent.
"""

from __future__ import annotations

import _thread
import contextlib
import importlib
import importlib.util
import sys
from types import ModuleType
from typing import Any


def _import_core_alone() -> ModuleType:
    """Leaves no trace in sys.modules, so the program's own `import wrapt` is as without us."""
    spec: Any = importlib.util.find_spec("wrapt")
    sys.modules["wrapt"] = importlib.util.module_from_spec(spec)  # its __init__ does not run
    try:
        return importlib.import_module("wrapt.__wrapt__")
    finally:
        for name in [name for name in sys.modules if name.partition(".")[0] == "wrapt"]:
            del sys.modules[name]


def _proxy_class() -> Any:
    core = None
    # Another thread could import wrapt meanwhile, and get the empty package.
    if "wrapt" not in sys.modules and not _thread._count():
        with contextlib.suppress(Exception):  # the core's module is private, and new in 1.16
            core = _import_core_alone()
    core = core or importlib.import_module("wrapt")
    return getattr(core, "BaseObjectProxy", None) or core.ObjectProxy  # renamed in 2.0


ObjectProxy = _proxy_class()
