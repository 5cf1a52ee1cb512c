"""Starts the agent where mxprof.pth is not read. Put this file's folder on PYTHONPATH.

Python imports only the first sitecustomize on its path, so this one also runs the next.
"""

import os
import sys


def start_agent() -> None:
    try:
        import mxprof.bootstrap
    except ImportError as error:
        print(
            f"mxprof: warning: {sys.executable} cannot import the agent ({error}). "
            "Add the folder that holds the mxprof package to PYTHONPATH",
            file=sys.stderr,
        )
    else:
        mxprof.bootstrap.start()


def run_shadowed_module() -> None:
    """Import sitecustomize again with this folder off the path, and leave that one in place."""
    here = os.path.dirname(os.path.realpath(__file__))
    hidden = [(at, entry) for at, entry in enumerate(sys.path) if os.path.realpath(entry) == here]
    for at, _ in reversed(hidden):
        del sys.path[at]
    this_module = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this_module)
        for at, entry in hidden:
            sys.path.insert(at, entry)


if __name__ == "sitecustomize":
    try:
        if os.environ.get("MXNET_PROFILER_AUTOSTART"):
            start_agent()
    finally:
        run_shadowed_module()
