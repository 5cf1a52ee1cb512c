"""The calls that tell training from inference, and end a step."""

from __future__ import annotations

from types import ModuleType

from ..steps import this_thread
from .bound_symbols import name_of_module
from .context import Context
from .patching import Area, patch, patch_c_function, patch_everywhere
from .proxies import Args, Around, Kwargs


def install(area: Area) -> None:
    steps = area.session.steps

    def make_optimizer(context: Context, args: Args, kwargs: Kwargs) -> None:
        steps.has_optimizer = True

    def update(context: Context, args: Args, kwargs: Kwargs) -> Around:
        yield
        steps.updated(id(args[0]))

    def update_module(context: Context, args: Args, kwargs: Kwargs) -> Around:
        """Each bucket is a module of its own, and they share one optimizer."""
        yield
        steps.updated(id(vars(args[0]).get("_optimizer")))

    def backward(context: Context, args: Args, kwargs: Kwargs) -> Around | None:
        return None if steps.has_optimizer or context.is_in_helper else differentiate()

    def differentiate() -> Around:
        yield
        steps.differentiated()

    def set_recording(context: Context, args: Args, kwargs: Kwargs) -> Around:
        was_recording = yield
        this_thread.is_recording_gradients = bool(args[0] if args else kwargs["is_recording"])
        if this_thread.is_recording_gradients and not (was_recording or context.is_in_helper):
            steps.training_begins()

    def set_training(context: Context, args: Args, kwargs: Kwargs) -> None:
        this_thread.is_in_train_mode = bool(args[0] if args else kwargs["train_mode"])

    def forward(context: Context, args: Args, kwargs: Kwargs) -> Around:
        if not (context.is_in_helper or context.place):
            is_train = args[1] if len(args) > 1 else kwargs.get("is_train")
            if is_train:
                steps.training_begins()
            yield
            if not is_train:
                steps.predicted(id(args[0]), 0)

    def forward_module(context: Context, args: Args, kwargs: Kwargs) -> Around:
        """A module is one model, however many buckets, devices and executors it has."""
        if not (context.is_in_helper or context.place):
            module = args[0]
            is_train = args[2] if len(args) > 2 else kwargs.get("is_train")
            is_train = vars(module).get("for_training") if is_train is None else is_train
            if is_train:
                steps.training_begins()
            yield None, context.in_helper(), args
            if is_train:
                steps.trains_model(name_of_module(module))
            else:
                steps.predicted(id(module), name_of_module(module))

    def predict(context: Context, args: Args, kwargs: Kwargs) -> Around:
        yield
        if not (context.is_in_helper or context.place):
            steps.predicted(getattr(args[0], "value", None) or 0, 0)

    @area.on_import("mxnet.gluon.trainer")
    def trainer(module: ModuleType) -> None:
        patch(module.Trainer, "_init_optimizer", advice=make_optimizer)
        patch(module.Trainer, "step", advice=update)
        patch(module.Trainer, "update", advice=update)

    @area.on_import("mxnet.module.module")
    def symbolic_module(module: ModuleType) -> None:
        patch(module.Module, "init_optimizer", advice=make_optimizer)
        patch(module.Module, "update", advice=update_module)

    @area.on_import("mxnet.module")
    def all_modules(module: ModuleType) -> None:
        for kind in (module.Module, module.BucketingModule, module.SequentialModule):
            patch(kind, "forward", advice=forward_module)

    @area.on_import("mxnet.ndarray.ndarray")
    def array(module: ModuleType) -> None:
        patch(module.NDArray, "backward", advice=backward)

    @area.on_import("mxnet.autograd")
    def autograd(module: ModuleType) -> None:
        patch(module, "set_recording", advice=set_recording)
        patch(module, "set_training", advice=set_training)
        for name in ("backward", "grad"):
            patch_everywhere(module, name, advice=backward)

    @area.on_import("mxnet.executor")
    def executor(module: ModuleType) -> None:
        patch(module.Executor, "forward", advice=forward)
        patch(module.Executor, "backward", advice=backward)

    @area.on_import("mxnet.base")
    def predict_api(module: ModuleType) -> None:
        patch_c_function(module._LIB, "MXPredForward", advice=predict)
