"""A profiling agent for Apache MXNet that needs no code change."""

__version__ = "1.0.0"
__all__ = ["Summary", "UserError", "attach", "summarize"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .api import Summary, summarize
    from .errors import UserError
else:

    def __getattr__(name):
        """Every profiled Python imports this module, so the reader loads on first use."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from . import errors

        if name == "UserError":
            return errors.UserError
        errors.require_reading_python(f"mxprof.{name}")
        from . import api

        return getattr(api, name)

    def __dir__():
        return sorted({*globals(), *__all__})


def attach() -> None:
    """Do what ``MXNET_PROFILER_AUTOSTART=1`` does. Call it before ``import mxnet``."""
    from . import bootstrap

    bootstrap.attach()


def load_ipython_extension(shell: object) -> None:
    """What ``%load_ext mxprof`` calls. It adds the cell magic ``%%mxprof``."""
    from .errors import require_reading_python

    require_reading_python("%load_ext mxprof")
    from .notebook import magic

    magic.install(shell)
