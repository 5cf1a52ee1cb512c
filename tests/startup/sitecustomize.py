"""Keeps the bytecode of the operator functions that MXNet generates, as .pyc files do for modules.

Compiling those 2,500 functions is almost half of every `import mxnet`. The harness puts this folder
on the PYTHONPATH of the programs that it runs. Code is found by its whole source, so none is stale.
"""

import marshal
import os
import sys
from importlib.machinery import PathFinder, SourceFileLoader

# The modules that generate functions, and the call in each function that takes the address.
GENERATORS = {
    "mxnet.ndarray.register": "_imperative_invoke(",
    "mxnet.symbol.register": "_symbol_creator(",
}
PLACEHOLDER = 2**64
CACHE = os.path.join(sys.prefix, f"mxnet-generated.{sys.implementation.cache_tag}.marshal")
CODE_OF_3_7 = (
    *("argcount", "kwonlyargcount", "nlocals", "stacksize", "flags", "code", "consts", "names"),
    *("varnames", "filename", "name", "firstlineno", "lnotab", "freevars", "cellvars"),
)
compiled = {}


def save():
    with open(f"{CACHE}.{os.getpid()}", "wb") as file:
        marshal.dump(compiled, file)
    os.replace(file.name, CACHE)


def with_handle(code, handle):
    constants = list(code.co_consts)
    for index, value in enumerate(constants):
        if value == PLACEHOLDER:
            constants[index] = handle
        elif type(value) is type(code):
            constants[index] = with_handle(value, handle)
    if hasattr(code, "replace"):
        return code.replace(co_consts=tuple(constants))
    parts = {name: getattr(code, f"co_{name}") for name in CODE_OF_3_7}
    return type(code)(*{**parts, "consts": tuple(constants)}.values())


def compile_once(source, call):
    """The source holds the operator's address, which differs from run to run."""
    before, _, rest = source.rpartition(call)
    handle, _, after = rest.partition(",")
    template = f"{before}{call}{PLACEHOLDER},{after}"
    if template not in compiled:
        compiled[template] = compile(template, "<string>", "exec")
    return with_handle(compiled[template], int(handle))


class Loader(SourceFileLoader):
    def exec_module(self, module):
        def cached_exec(source, _, names):
            exec(compile_once(source, GENERATORS[self.name]), vars(module), names)

        if not compiled and os.path.exists(CACHE):
            with open(CACHE, "rb") as file:
                compiled.update(marshal.loads(file.read()))
        module.exec = cached_exec
        super().exec_module(module)


class Finder:
    def find_spec(self, name, path=None, target=None):
        spec = PathFinder.find_spec(name, path) if name in GENERATORS else None
        if spec:
            spec.loader = Loader(name, spec.origin)
        return spec


sys.meta_path.insert(sys.meta_path.index(PathFinder), Finder())
