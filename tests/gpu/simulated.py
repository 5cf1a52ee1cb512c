"""Builds the simulated CUDA device in simulator/, and reads its log.

    python tests/gpu/simulated.py FOLDER
    LD_LIBRARY_PATH=FOLDER SIM_LOG=device.log python train.py

MXNet's CUDA wheels run on it unchanged. Kernels take time and compute nothing, so an operator that
reads a computed size back from the device cannot work. simulator/settings.h has the variables.
"""

import argparse
import collections
import fcntl
import hashlib
import importlib.util
import os
import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

SOURCES = Path(__file__).resolve().with_name("simulator")
LIBRARY = "libcuda.so.1"
CUDA_SYMBOL = re.compile(r"__cuda|cu(da|blas|dnn|fft|rand|solver|sparse)?[A-Z]|nccl|nv(rtc|tx|ml)")
# These libraries' calls take a handle first, and launch a kernel unless they are bookkeeping.
TAKES_HANDLE = re.compile(r"cublas|cudnn|curand|cusolver|cusparse")
BOOKKEEPING = re.compile(r"(Create|Destroy|Set|Get|Restore|Derive|Finalize|_bufferSize)(?![a-z])")


def find_libmxnet():
    """This Python's libmxnet.so, or None. Importing a CUDA build would need the simulator."""
    spec = importlib.util.find_spec("mxnet")
    library = spec and spec.origin and Path(spec.origin).with_name("libmxnet.so")
    return library if library and library.exists() else None


def build(folder, libmxnet=None):
    """Fills `folder`, for LD_LIBRARY_PATH, unless it is up to date.

    `libmxnet` is this Python's by default. With none, or a CPU build, the folder has only the
    driver and the runtime.
    """
    folder = Path(folder).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    libmxnet = libmxnet or find_libmxnet()
    wanted, stamp = _identity(libmxnet), folder / "identity"
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text() != wanted:
            stamp.write_text("")
            _compile(folder, _imports(libmxnet) if libmxnet else {})
            # The loader sees that the links are one file, so all sonames share one device.
            for soname in {"libcudart.so.11.0", *(_sonames(libmxnet) if libmxnet else ())}:
                if not os.path.lexists(folder / soname):
                    (folder / soname).symlink_to(LIBRARY)
            stamp.write_text(wanted)
    return folder


def _identity(libmxnet):
    digest = hashlib.sha256()
    for source in [Path(__file__), *sorted(SOURCES.iterdir())]:
        digest.update(source.read_bytes())
    if libmxnet:
        status = os.stat(libmxnet)
        digest.update(f"{os.path.realpath(libmxnet)} {status.st_size} {status.st_mtime}".encode())
    return digest.hexdigest()


def _sonames(libmxnet):
    headers = subprocess.check_output(["readelf", "--dynamic", libmxnet], text=True)
    return re.findall(r"\(NEEDED\).*\[(lib(?:cu(?!rl)|nv|nccl).*)\]", headers)


def _imports(libmxnet):
    """Each CUDA symbol that it needs, with its version or an empty string."""
    command = ["nm", "--dynamic", "--undefined-only", "--with-symbol-versions", libmxnet]
    undefined = re.findall(r" U (\w+)@*(\S*)", subprocess.check_output(command, text=True))
    return {name: version for name, version in undefined if CUDA_SYMBOL.match(name)}


def _stub(name):
    """It is weak, so it counts only where the simulator does not define the call."""
    parameter, result = "", "SUCCESS"
    if TAKES_HANDLE.match(name) and not BOOKKEEPING.search(name):
        parameter, result = "Handle *handle", "launch_with(handle, small_kernel(__func__))"
    elif name.startswith("cufftExec"):
        result = "launch_with(nullptr, small_kernel(__func__))"
    elif name.startswith("cuda"):
        result = "enter_runtime(__func__, NEEDS_INIT)"
    elif re.match(r"cu[A-Z]", name):
        result = "enter_driver(__func__, NEEDS_INIT)"
    return f"API __attribute__((weak)) int {name}({parameter}) {{ return {result}; }}\n"


def _version_script(imports):
    names = collections.defaultdict(str)
    for name, version in imports.items():
        if version:
            names[version] += f"{name}; "
    return "".join(f"{version} {{ {names[version]}}};\n" for version in names) or "{ global: *; };"


def _compile(folder, imports):
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        # As one unit, the standard headers are parsed once.
        includes = (f'#include "{source.name}"\n' for source in sorted(SOURCES.glob("*.cc")))
        Path(scratch, "all.cc").write_text("".join(includes))
        Path(scratch, "stubs.cc").write_text(
            '#include "handles.h"\n' + "".join(map(_stub, imports))
        )
        Path(scratch, "versions").write_text(_version_script(imports))
        flags = ["-std=c++17", "-Og", "-shared", "-fPIC", "-pthread", "-fvisibility=hidden"]
        linking = f"-Wl,-soname,{LIBRARY},--version-script,versions,-z,nodelete,-z,defs"
        command = ["g++", *flags, linking, f"-I{SOURCES}", "all.cc", "stubs.cc", "-o", LIBRARY]
        subprocess.run(command, cwd=scratch, check=True)
        # A process that has the old library loaded keeps it.
        os.replace(Path(scratch, LIBRARY), folder / LIBRARY)


class Kernel(NamedTuple):
    """A kernel or a copy. Times are nanoseconds of CLOCK_MONOTONIC.

    Of the kind `kernel`: gemm, conv_forward, conv_backward_data, conv_backward_filter, autotune and
    memset. Others have the name of the library's call, or their own, mangled if nvcc built them.
    Of the kind `copy`: copy_to_device, copy_to_host, copy_to_peer, copy_on_device, nccl_reduce and
    nccl_broadcast.
    """

    kind: str
    name: str
    device: int
    stream: int
    tid: int
    launch: int
    start: int
    end: int

    @property
    def ms(self):
        return (self.end - self.start) / 1e6


class Log:
    """What a process left in SIM_LOG.

    `kernels` is in the order of launch, and `peak_bytes` is by device. `syncs` counts the calls
    that synchronise, of the runtime and the driver. `calls` counts all of the driver's.
    """

    def __init__(self, path):
        self.kernels = []
        self.peak_bytes = {}
        self.syncs = collections.Counter()
        self.calls = collections.Counter()
        for line in Path(path).read_text().splitlines():
            tag, *fields = line.split("\t")
            if tag == "work":
                self.kernels.append(Kernel(*fields[:2], *map(int, fields[2:])))
            elif tag == "peak":
                self.peak_bytes[int(fields[0])] = int(fields[1])
            else:
                {"sync": self.syncs, "call": self.calls}[tag][fields[0]] = int(fields[1])

    def named(self, name):
        return [kernel for kernel in self.kernels if kernel.name == name]

    def total_ms(self, name):
        return sum(kernel.ms for kernel in self.named(name))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Builds the simulated CUDA device.")
    parser.add_argument("folder")
    parser.add_argument("libmxnet", nargs="?", help="by default, that of this Python")
    print(build(**vars(parser.parse_args())))
