"""The times of big operators: mxprof with bulking on, against the built-in with bulking off."""

from __future__ import annotations

import argparse
import collections
import json
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import measuring

BULKING_OFF = {
    f"MXNET_EXEC_BULK_EXEC_{name}": "0" for name in ("TRAIN", "INFERENCE", "MAX_NODE_TRAIN")
}
RESNET = """
from mxnet import autograd, gluon, nd
net = gluon.model_zoo.vision.resnet18_v1()
net.initialize()
net.hybridize()
for _ in range(4):
    with autograd.record():
        out = net(nd.ones((4, 3, 112, 112)))
    out.backward()
    nd.waitall()
"""
PROGRAMS = {"ResNet-18": ["-c", RESNET], "Tutorial": [measuring.WORKLOADS, "tutorial", "0.4"]}
BIG_SHARE = 0.05
BUILT_IN_EVENT = re.compile(r'"name": "(.*)",\s+"cat": "operator",\s+"ph": "([BE])",\s+"ts": (\d+)')


def totals_ms(program: list[str], is_ours: bool) -> collections.Counter[str]:
    variables = measuring.ON if is_ours else {**measuring.built_in(3), **BULKING_OFF}
    with tempfile.TemporaryDirectory() as folder:
        env = measuring.environment({**variables, "MXPROF_QUIET": "1"})
        subprocess.run([sys.executable, *program], cwd=folder, env=env, check=True)
        text = Path(folder, "profile.json").read_text()
    totals: collections.Counter[str] = collections.Counter()
    if is_ours:
        for event in json.loads(text)["traceEvents"]:
            if event.get("cat") == "operator":
                totals[event["name"]] += event["dur"]
    else:
        for name, phase, moment in BUILT_IN_EVENT.findall(text):
            totals[name] += int(moment) if phase == "E" else -int(moment)
    return collections.Counter({name: us / 1000 for name, us in totals.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=9)
    count = parser.parse_args().pairs
    measuring.print_heading("Model", "Operator", "Built-in", "mxprof, as a ratio")
    for title, program in PROGRAMS.items():
        pairs = measuring.in_pairs(
            count, lambda p=program: totals_ms(p, False), lambda p=program: totals_ms(p, True)
        )
        overall = sum((theirs for theirs, _ in pairs), collections.Counter())
        for name, total in overall.most_common():
            if total >= BIG_SHARE * sum(overall.values()):
                usual = statistics.median(theirs[name] for theirs, _ in pairs)
                ratios = [ours[name] / theirs[name] for theirs, ours in pairs]
                ratio = measuring.median_with_interval(ratios, 2, "x")
                measuring.print_row(title, f"`{name}`", f"{usual:,.0f} ms", ratio)


if __name__ == "__main__":
    main()
