"""Networks that no kernel was tuned on. They were picked before the tuning, and timed after it."""

from bench.onnx_rows import zoo_row

CASES = dict.fromkeys(
    ["resnext", "mnasnet", "cspdarknet", "mobilevit", "deit", "efficientnetv2", "hrnet"], "1"
)
CASES |= dict.fromkeys(["mpnet", "e5"], "1x128")

ROWS = [
    zoo_row(name, name, case, target=1.35, network=False, group="untuned networks")
    for name, case in CASES.items()
]
