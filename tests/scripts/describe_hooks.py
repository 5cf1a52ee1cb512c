"""Prints, as JSON, all that a program can ask of each object that the agent hooks.

Without an argument it finds the hooks itself. Otherwise it takes their places from that file, which
is its own output from a profiled run.
"""

import collections.abc
import contextlib
import copy
import ctypes
import gc
import inspect
import json
import os
import pickle
import re
import sys
import typing
import weakref

import cloudpickle
import mxnet as mx
import numpy

CAN_ASK = sys.version_info >= (3, 8)  # 3.7 refuses isinstance with typing's protocols
PROTOCOLS = [
    *(getattr(collections.abc, name) for name in collections.abc.__all__),
    *(getattr(typing, name) for name in dir(typing) if name.startswith("Supports") and CAN_ASK),
    os.PathLike,
    contextlib.AbstractContextManager,
    contextlib.AbstractAsyncContextManager,
]
INSPECTIONS = [
    *(name for name in dir(inspect) if name.startswith("is") and name != "iskeyword"),
    *("signature", "getfullargspec", "getdoc", "getfile", "getmodule"),
]
NAMES = [
    *(f"__{name}__" for name in "wrapped self func len iter next get call enter getitem".split()),  # noqa: SIM905
    *("__copy__", "__deepcopy__", "__bool__", "__getattr__", "_self_parts", "next"),
]


def loader(**options):
    return mx.gluon.data.DataLoader(numpy.ones((4, 2)), batch_size=2, **options)


# Hooks that are made as the program runs.
RESULTS = {
    "plain iterator": iter(loader()),
    # A worker that prefetched would add functions to _LIB while that is searched.
    "pooled iterator": iter(loader(num_workers=1, thread_pool=True, prefetch=0)),
    "decorator": mx.operator.register("Name"),
}


def holders():
    modules = {name: module for name, module in sys.modules.items() if inspect.ismodule(module)}
    for name, module in modules.items():
        yield (name, ""), module
        for key, value in list(vars(module).items()):
            is_defined_here = isinstance(value, type) and value.__module__ == name
            if is_defined_here or value is mx.base._LIB:
                yield (name, key), value


def find_places():
    """Every hook must have a place, or be reached through one."""
    from mxprof.capture.hooks.proxies import is_proxy, original_of

    places, placed = [], {}
    for (module, key), holder in holders():
        for name, value in vars(holder).items():
            value = value.__func__ if type(value) is staticmethod else value
            if is_proxy(value) and id(value) not in placed:
                places.append([module, key, name])
                placed[id(value)] = value
    cells = [
        cell.cell_contents for cell in getattr(mx.profiler, "scope", holders).__closure__ or ()
    ]
    inner = [*map(original_of, placed.values()), *RESULTS.values(), *cells]
    placed.update({id(value): value for value in inner})
    unplaced = [value for value in gc.get_objects() if is_proxy(value) and id(value) not in placed]
    # A CustomOp's class is hooked only where MXNet keeps it, in a closure.
    assert all(isinstance(value, type) for value in unplaced), unplaced
    return places


def outcome(function, *arguments):
    try:
        return re.sub("0x[0-9a-f]+", "", repr(function(*arguments)))
    except Exception as error:
        return type(error).__name__


def keeps_attribute(value, name):
    before = getattr(value, name, None)
    setattr(value, name, "changed")
    is_kept = getattr(value, name) == "changed"
    setattr(value, name, before) if before is not None else delattr(value, name)
    return is_kept


def describe(value):
    copiers = {
        "copy": copy.copy,
        "deepcopy": copy.deepcopy,
        "pickle": lambda x: pickle.loads(pickle.dumps(x)),
        "cloudpickle": lambda x: pickle.loads(cloudpickle.dumps(x)),
        "unwrap": inspect.unwrap,
        "weakref": lambda x: weakref.ref(x)(),
    }
    return {
        "hasattr": [name for name in sorted({*dir(value), *NAMES}) if hasattr(value, name)],
        "isinstance": [kind.__name__ for kind in PROTOCOLS if isinstance(value, kind)],
        "text": [outcome(show, value) for show in (str, repr, format, bool, callable, len, dir)],
        "identity": [value == value, outcome(lambda: value in {value}), value.__class__.__name__],
        "bytes": outcome(pickle.dumps, value),
        **{name: outcome(getattr(inspect, name), value) for name in INSPECTIONS},
        **{name: outcome(lambda f: f(value) is value, f) for name, f in copiers.items()},
    }


def describe_place(module, key, name):
    holder = getattr(sys.modules[module], key) if key else sys.modules[module]
    value = getattr(holder, name)
    found = describe(value)
    found["setattr"] = [outcome(keeps_attribute, value, name) for name in ("note", "__doc__")]
    # What happens to a function that is stored on a class, and so to a method.
    base = type("Base", (), {"member": value})
    heir = type("Heir", (base,), {})
    instance = heir()
    method = instance.member
    found["inherited"] = heir.member is base.member is value
    found["bound"] = [
        type(method).__name__,
        getattr(method, "__func__", None) is value,
        method == instance.member,
        outcome(lambda: weakref.WeakMethod(method)() == method),
        outcome(inspect.signature, method),
    ]
    if holder is mx.base._LIB:
        found["pointer"] = ctypes.cast(value, ctypes.c_void_p).value is not None
    return found


if sys.argv[1:]:
    with open(sys.argv[1]) as file:
        places = json.load(file)["places"]
else:
    places = find_places()
answers = {" ".join(place): describe_place(*place) for place in places}
answers.update({name: describe(value) for name, value in RESULTS.items()})
print(json.dumps({"places": places, "answers": answers}))
