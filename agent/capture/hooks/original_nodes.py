"""Finds the node that each node of a fused or quantized graph stands for.

MXNet names such nodes by a counter, as `sg_mkldnn_conv_bn_act_7`, but keeps the nodes that they
replace as a subgraph.
"""

from __future__ import annotations

import sys
from ctypes import CFUNCTYPE, byref, c_char_p, c_int, c_void_p
from typing import Any, Dict, Iterator

from ..json_text import from_json

_Node = Dict[str, Any]

_CONTROL_FLOW = ("_foreach", "_while_loop", "_cond")  # Their subgraphs are the program's own.
_MAIN_OPERATORS = ("convolution", "fullyconnected", "dot", "matmul", "rnn")
_CONVERTS_INPUT = ("_contrib_quantize", "_contrib_quantize_v2", "_contrib_quantize_asym")
_CONVERTS_OUTPUT = ("_contrib_requantize", "_contrib_dequantize")
_NO_LAYERS = ("null", "amp_cast", "amp_multicast")
_QUANTIZED = "quantized_"
# Looking a function up as the library's attribute would call built-ins that may be replaced.
_SaveToJson = CFUNCTYPE(c_int, c_void_p, c_void_p)


def original_names(symbol: Any) -> list[tuple[str, str]]:
    """Each operator's name and its original's. A conversion goes with the operator it serves."""
    nodes = _nodes_of(symbol)  # Inputs come before their readers.
    originals: dict[int, str] = {}
    unread: set[int] = set()
    for index, node in enumerate(nodes):
        if node["op"] in _NO_LAYERS:
            continue
        inputs = [entry[0] for entry in node["inputs"]]
        if node["op"] in _CONVERTS_OUTPUT and inputs[0] in originals:
            originals[index] = originals[inputs[0]]
        else:
            originals[index] = _original_name(node)
        for conversion in unread.intersection(inputs):
            originals[conversion] = originals[index]
            unread.remove(conversion)
        if node["op"] in _CONVERTS_INPUT:
            unread.add(index)
    return [(nodes[index]["name"], original) for index, original in originals.items()]


def _nodes_of(symbol: Any) -> list[_Node]:
    """Not by `tojson`, which since MXNet 1.9 leaks a copy of the graph."""
    base, text = sys.modules["mxnet.base"], c_char_p()
    base.check_call(_SaveToJson(("MXSymbolSaveToJSON", base._LIB))(symbol.handle, byref(text)))
    return list(from_json((text.value or b"").decode())["nodes"])


def _original_name(node: _Node) -> str:
    parts = list(_parts(node)) or [node]
    main = [part for part in parts if any(word in part["op"].lower() for word in _MAIN_OPERATORS)]
    chosen = (main or parts)[0]
    name: str = chosen["name"]
    is_quantized = _QUANTIZED in chosen["op"] and name.startswith(_QUANTIZED)
    return name[len(_QUANTIZED) :] if is_quantized else name


def _parts(node: _Node) -> Iterator[_Node]:
    """The operators that were fused into this one, or else itself."""
    if node.get("subgraphs") and not node["op"].endswith(_CONTROL_FLOW):
        for inner in node["subgraphs"][0]["nodes"]:
            yield from _parts(inner)
    elif node["op"] != "null":
        yield node
