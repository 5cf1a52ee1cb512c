"""The sdist and the wheel hold what they should."""

import tarfile
import zipfile


def files_under(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def test_one_wheel_serves_every_python_from_3_7(wheel):
    assert wheel.name.endswith("-cp37-abi3-linux_x86_64.whl")


def test_the_wheel_holds_the_whole_agent_and_nothing_else(wheel, repository):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    metadata = {name for name in names if ".dist-info/" in name}
    assert names - metadata == {
        "mxprof.pth",
        "mxprof/_native.abi3.so",
        "mxprof/sitecustomize/sitecustomize.py",
        *(f"mxprof/{name}" for name in files_under(repository / "agent")),
    }
    assert any(name.endswith("/LICENSE") for name in metadata)


def test_the_sdist_holds_sources_tests_and_docs(sdist, repository):
    with tarfile.open(sdist) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    for folder in ("agent", "native", "sitecustomize", "tests", "docs"):
        assert {f"{folder}/{name}" for name in files_under(repository / folder)} <= names
    assert {path.name for path in repository.glob("*.md")} <= names
