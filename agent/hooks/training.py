"""The calls that tell training from inference, and end a step."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from mxprof.hooks.patching import Area, Args, Call, Kwargs, patch
from mxprof.hooks.thread_state import this_thread


def install(area: Area) -> None:
    steps = area.session.steps

    def update(wrapped: Call, instance: Any, args: Args, kwargs: Kwargs) -> Any:
        result = wrapped(*args, **kwargs)
        steps.updated()
        return result

    def set_recording(wrapped: Call, instance: Any, args: Args, kwargs: Kwargs) -> Any:
        result = wrapped(*args, **kwargs)
        this_thread.is_recording_gradients = bool(args[0] if args else kwargs["is_recording"])
        if this_thread.is_recording_gradients:
            steps.training_begins()
        return result

    def forward(wrapped: Call, executor: Any, args: Args, kwargs: Kwargs) -> Any:
        is_train = args[0] if args else kwargs.get("is_train")
        if is_train:
            steps.training_begins()
        result = wrapped(*args, **kwargs)
        if not (is_train or this_thread.is_aside or this_thread.place):
            steps.predicted(id(executor))
        return result

    @area.on_import("mxnet.gluon.trainer")
    def trainer(module: ModuleType) -> None:
        patch(module.Trainer, "step", update)
        patch(module.Trainer, "update", update)

    @area.on_import("mxnet.module.module")
    def symbolic_module(module: ModuleType) -> None:
        patch(module.Module, "update", update)

    @area.on_import("mxnet.autograd")
    def autograd(module: ModuleType) -> None:
        patch(module, "set_recording", set_recording)

    @area.on_import("mxnet.executor")
    def executor(module: ModuleType) -> None:
        patch(module.Executor, "forward", forward)
