"""The processor's model, from the text of /proc/cpuinfo."""

from __future__ import annotations

PATH = "/proc/cpuinfo"
# An Arm processor tells only the numbers of its designer and its design. These are Graviton's.
_ARM_NAMES = {
    ("0x41", "0xd08"): "Arm Cortex-A72",
    ("0x41", "0xd0c"): "Arm Neoverse N1",
    ("0x41", "0xd40"): "Arm Neoverse V1",
    ("0x41", "0xd4f"): "Arm Neoverse V2",
}


def model(text: str) -> str:
    """Of the first core. Empty where the text does not say."""
    lines = (line.partition(":") for line in reversed(text.splitlines()))
    fields = {key.strip(): value.strip() for key, _, value in lines}
    designer, design = fields.get("CPU implementer"), fields.get("CPU part")
    if designer and design:
        return _ARM_NAMES.get((designer, design), f"Arm, implementer {designer}, part {design}")
    return fields.get("model name", "")
