"""The two things that setup.cfg cannot say: an optional extension, and a start-up file."""

import base64
import hashlib
import platform
import sys
import sysconfig
import zipfile
from pathlib import Path

from setuptools import setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py
from setuptools.command.editable_wheel import editable_wheel

# Python reads .pth files only at the top of site-packages, outside any package.
STARTUP_FILE = Path("sitecustomize", "mxprof.pth")


def capture_is_supported() -> bool:
    return (
        (sys.platform, platform.libc_ver()[0]) == ("linux", "glibc")
        and platform.machine() in ("x86_64", "aarch64")
        and sys.maxsize > 2**32
        and sys.implementation.name == "cpython"
        and not sysconfig.get_config_var("Py_GIL_DISABLED")  # such builds have no stable ABI
    )


def add_to_wheel(wheel: Path, file: Path) -> None:
    """Put `file` at the top of `wheel`, and in the record by which it is uninstalled."""
    with zipfile.ZipFile(wheel) as archive:
        members = [(member, archive.read(member)) for member in archive.infolist()]
    added = file.read_bytes()
    digest = base64.urlsafe_b64encode(hashlib.sha256(added).digest()).rstrip(b"=").decode()
    record_line = f"{file.name},sha256={digest},{len(added)}\n".encode()
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.write(file, file.name)
        for member, content in members:
            is_record = member.filename.endswith(".dist-info/RECORD")
            archive.writestr(member, record_line + content if is_record else content)


class BuildCaptureIfPossible(build_ext):
    """Reading traces needs no compiler, so a failed build must not fail the install."""

    def finalize_options(self) -> None:
        super().finalize_options()
        for extension in self.extensions or ():
            extension.optional = True


class BuildWithStartupFile(build_py):
    def run(self) -> None:
        super().run()
        if not self.editable_mode:
            self.copy_file(str(STARTUP_FILE), str(Path(self.build_lib, STARTUP_FILE.name)))


class EditableWheelWithStartupFile(editable_wheel):
    """An editable wheel takes nothing from the build folder, so the file is added afterwards."""

    def run(self) -> None:
        super().run()
        assert self.dist_dir is not None
        for wheel in Path(self.dist_dir).glob("mxprof-*.editable-*.whl"):
            add_to_wheel(wheel, STARTUP_FILE)


COMMANDS = {
    "build_ext": BuildCaptureIfPossible,
    "build_py": BuildWithStartupFile,
    "editable_wheel": EditableWheelWithStartupFile,
}

if capture_is_supported():
    setup(
        cmdclass=COMMANDS,
        cffi_modules=["native/build.py:ffibuilder"],
        options={"bdist_wheel": {"py_limited_api": "cp37"}},
    )
else:
    setup(cmdclass=COMMANDS)
