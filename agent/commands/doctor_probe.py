"""The small profiled program that `mxprof doctor` runs. It writes what it saw to a JSON file."""

from __future__ import annotations

import importlib
import json
import sys
from typing import Any


def _probe() -> dict[str, Any]:
    seen: dict[str, Any] = {"started": "mxprof.bootstrap" in sys.modules}
    importlib.import_module("mxprof").attach()
    try:
        mxnet = importlib.import_module("mxnet")
    except Exception as error:
        numpy = getattr(sys.modules.get("numpy"), "__version__", None)
        return {**seen, "import_error": f"{type(error).__name__}: {error}", "numpy": numpy}
    seen["mxnet"] = mxnet.__version__
    mxnet.nd.exp(mxnet.nd.ones(2)).wait_to_read()
    session = importlib.import_module("mxprof.bootstrap").current_session()
    if session:
        session.catch_up()
        areas = importlib.import_module("mxprof.capture.hooks").AREAS
        seen["python_hooks"] = {name: name in session.hooked_areas for name in areas}
        seen["native_hooks"] = session.tap.hooks()
        seen["engine"], seen["missing"] = session.tap.engine, session.missing
        native = importlib.import_module("mxprof.capture.native")
        timed = {(row.category, row.name) for row in native.totals(native.lib.TOTALS_PROCESS)}
        seen["timed"] = ("operator", "exp") in timed
    return seen


if __name__ == "__main__":
    result = _probe()
    with open(sys.argv[1], "w", encoding="utf-8") as file:
        json.dump(result, file)
