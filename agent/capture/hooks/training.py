"""The calls that tell training from inference, and end a step."""

from __future__ import annotations

from types import ModuleType

from ..steps import this_thread
from .context import Context
from .patching import Area, patch, patch_c_function
from .proxies import Args, Around, Kwargs


def install(area: Area) -> None:
    steps = area.session.steps

    def update(context: Context, args: Args, kwargs: Kwargs) -> Around:
        yield
        steps.updated()

    def set_recording(context: Context, args: Args, kwargs: Kwargs) -> Around:
        yield
        this_thread.is_recording_gradients = bool(args[0] if args else kwargs["is_recording"])
        if this_thread.is_recording_gradients:
            steps.training_begins()

    def forward(context: Context, args: Args, kwargs: Kwargs) -> Around:
        is_train = args[1] if len(args) > 1 else kwargs.get("is_train")
        if is_train:
            steps.training_begins()
        yield
        if not (is_train or context.is_in_helper or context.place):
            steps.predicted(id(args[0]))

    def predict(context: Context, args: Args, kwargs: Kwargs) -> Around:
        yield
        if not (context.is_in_helper or context.place):
            steps.predicted(getattr(args[0], "value", None) or 0)

    @area.on_import("mxnet.gluon.trainer")
    def trainer(module: ModuleType) -> None:
        patch(module.Trainer, "step", advice=update)
        patch(module.Trainer, "update", advice=update)

    @area.on_import("mxnet.module.module")
    def symbolic_module(module: ModuleType) -> None:
        patch(module.Module, "update", advice=update)

    @area.on_import("mxnet.autograd")
    def autograd(module: ModuleType) -> None:
        patch(module, "set_recording", advice=set_recording)

    @area.on_import("mxnet.executor")
    def executor(module: ModuleType) -> None:
        patch(module.Executor, "forward", advice=forward)

    @area.on_import("mxnet.base")
    def predict_api(module: ModuleType) -> None:
        patch_c_function(module._LIB, "MXPredForward", advice=predict)
