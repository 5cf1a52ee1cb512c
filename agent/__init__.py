"""A profiling agent for Apache MXNet that needs no code change."""

__version__ = "0.1.0"


def attach() -> None:
    """Do what ``MXNET_PROFILER_AUTOSTART=1`` does. Call it before ``import mxnet``."""
    from . import bootstrap

    bootstrap.attach()
