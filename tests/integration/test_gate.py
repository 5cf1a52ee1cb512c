"""The gate on real runs, and the commands of docs/ci.md."""

import json
import os
import re
import shlex
import sys

import pytest

from harness import ROOT, SCRIPTS, attached, mxprof, program_env, run_command

SCRIPT = "gated_training.py"
PAGE = (ROOT / "docs" / "ci.md").read_text()


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return attached(tmp_path_factory.mktemp("base"), SCRIPT, "10")


def diff(base, head, status, *flags):
    done = mxprof(head.folder, "diff", base.path, head.path, "--format", "json", *flags)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stderr if status == 2 else json.loads(done.stdout)


def of_kind(found, kind):
    return [change for change in found["regressions"] if change["kind"] == kind]


def test_a_longer_run_with_moved_lines_in_another_folder_passes(base, tmp_path):
    head = attached(tmp_path, "import os\n\n" + (SCRIPTS / SCRIPT).read_text(), "23")
    found = diff(base, head, 0)
    assert (found["changes"], found["head"]["steps"]) == ([], [22])


def test_a_sync_a_layer_and_memory_are_named(base, tmp_path):
    head = attached(tmp_path, SCRIPT, "12", "sync", "layer", "memory")
    found = diff(base, head, 1)
    (sync,) = of_kind(found, "syncs")
    assert (sync["src"], sync["base"], sync["head"]) == (head.src("# peek"), 0, 1)
    layer = of_kind(found, "operators")[0]
    assert (layer["name"], layer["base"], layer["head"]) == ("hybridsequential0/dense2", 0, 2)
    (peak,) = of_kind(found, "memory")
    assert peak["src"] == head.src("# held")
    assert peak["head"] - peak["base"] == pytest.approx(4e6, rel=0.1)


def test_a_wider_layer_is_named(base, tmp_path):
    found = diff(base, attached(tmp_path, SCRIPT, "10", "wider"), 1)
    (shapes,) = [c for c in of_kind(found, "shapes") if c["name"] == "hybridsequential0/dense0"]
    assert (shapes["base"], shapes["head"]) == ("(32x128, 64x128, 64)", "(32x128, 96x128, 96)")


def test_another_capture_is_refused(base, tmp_path):
    head = attached(tmp_path, SCRIPT, "10", MXNET_PROFILER_MODE="1")
    assert "MXNET_PROFILER_MODE" in diff(base, head, 2)


def test_a_killed_run_is_refused(base, tmp_path):
    script = (SCRIPTS / SCRIPT).read_text() + "import os\nos.kill(os.getpid(), 15)\n"
    assert "unfinished" in diff(base, attached(tmp_path, script, status=-15), 2)


class Project:
    """A repository with a train.py, and a shell that finds this Python and its mxprof."""

    def __init__(self, folder):
        self.folder, tools = folder / "project", folder / "bin"
        self.folder.mkdir()
        tools.mkdir()
        for name, arguments in (("python", ""), ("mxprof", "-m mxprof")):
            program = f'#!/bin/sh\nexec {shlex.quote(sys.executable)} {arguments} "$@"\n'
            (tools / name).write_text(program)
            (tools / name).chmod(0o755)
        self._path = f"{tools}{os.pathsep}{os.environ['PATH']}"
        self.write("[]")
        commit = "git -c user.name=a -c user.email=a@example.org -c commit.gpgsign=false commit"
        assert self.run(["git init -q .", "git add train.py", f"{commit} -m base"]).returncode == 0

    def write(self, planted):
        text = (SCRIPTS / SCRIPT).read_text().replace("sys.argv[2:]", planted)
        (self.folder / "train.py").write_text(text.replace("else 10,", "else 6,"))

    def src(self, marker):
        lines = (self.folder / "train.py").read_text().splitlines()
        return f"train.py:{next(n for n, line in enumerate(lines, 1) if marker in line)}"

    def run(self, commands, **variables):
        env = program_env(PATH=self._path, GIT_DIR=None, GIT_INDEX_FILE=None, **variables)
        return run_command(self.folder, ["sh", "-ec", "\n".join(commands)], env)


def blocks(heading, language):
    section = PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(rf"```{language}\n(.*?)```", section, re.DOTALL)


def after_installing(commands):
    """This environment has the packages already."""
    assert commands[0].startswith("pip install")
    return commands[1:]


def test_the_github_recipe_catches_a_sync_and_plain_python(tmp_path):
    (workflow,) = blocks("GitHub Actions", "yaml")
    steps = re.findall(r"- run: >?(.*(?:\n {10}.*)*)", workflow)
    commands = after_installing([" ".join(step.split()) for step in steps])
    project, summary = Project(tmp_path), tmp_path / "summary.md"
    project.write('["sync", "python"]')
    runner = {"GITHUB_ACTIONS": "true", "GITHUB_WORKSPACE": project.folder}
    done = project.run(commands, BASE_SHA="HEAD", GITHUB_STEP_SUMMARY=summary, **runner)
    assert done.returncode == 1, done.stderr
    assert summary.read_text().startswith("## mxprof. Failed")
    assert f"| syncs | asnumpy at {project.src('# peek')}: 0 -\\> 1" in summary.read_text()
    # On a very noisy machine the pause is named as a doubt, and not as a regression.
    assert f"Python between {project.src('# before the pause')} and" in summary.read_text()
    # The sync fails at the first look, so no more runs follow.
    assert len(list((project.folder / "traces").iterdir())) == 6
    file, line = project.src("# peek").split(":")
    assert f"\n::error file={file},line={line},title=mxprof%3A syncs::asnumpy" in done.stderr


def test_the_gitlab_recipe_passes_its_baseline_and_fails_a_sync(tmp_path):
    (job,), (accept,) = blocks("GitLab CI", "yaml"), blocks("GitLab CI", "sh")
    commands = after_installing(re.findall(r"^    - (.*)", job, re.MULTILINE))
    project = Project(tmp_path)
    for script in ([accept], commands):
        done = project.run(script)
        assert done.returncode == 0, done.stdout + done.stderr
    assert (project.folder / "mxprof-baseline.json").stat().st_size < 10_000
    project.write('["sync"]')
    done = project.run(commands)
    assert done.returncode == 1, done.stderr
    assert f"asnumpy at {project.src('# peek')}" in done.stdout


def test_the_example_settings_are_accepted(base, tmp_path):
    (settings,) = blocks("Settings", "toml")
    (tmp_path / "pyproject.toml").write_text(settings)
    done = mxprof(tmp_path, "diff", "--head", base.path)
    assert done.returncode == 1, done.stderr
    assert "1.222 syncs a step, and max_syncs is 1" in done.stdout
