"""The gain against λ, a line per r: python analysis/robustness.py DIR...

Copy it and change it. Bars are the report's paired 95% intervals.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt

import tal_study

LOSS, METRIC, LINES = "tal", "head_a_mean", "r"

cells = tal_study.load(*sys.argv[1:]).cells.query("loss == @LOSS and metric == @METRIC and split == 'test'")
if not cells["gain_n"].any():
    sys.exit(f"No cell of {LOSS} has a gain in {METRIC} on the test split.")
out = Path(sys.argv[1], "analysis")
out.mkdir(exist_ok=True)

grids = cells.groupby(["protocol", "method", "variant", "update", "recipe"], dropna=False)
figure, panels = plt.subplots(len(grids), squeeze=False, figsize=(6, 3.4 * len(grids)), layout="constrained")
for axes, ((protocol, method, variant, update, _), grid) in zip(panels[:, 0], grids, strict=True):
    for value, line in grid.sort_values("lambda").groupby(LINES):
        steps, margin = 1 / (1 - line["lambda"]), (line["gain_high"] - line["gain"]).fillna(0)
        axes.errorbar(steps, line["gain"], margin, marker="o", capsize=3, label=f"{LINES}={value}")
    axes.axhline(0, color="grey", linestyle="--", label=grid["reference"].iloc[0])
    axes.set(xscale="log", xlabel="1 / (1 − λ), in steps", ylabel=f"{METRIC} gain (points)")
    axes.set_title(f"{method} on {protocol}, update={update} {variant}")
    axes.legend()
    print(f"{axes.get_title()}: {(grid['gain_low'] > 0).sum()} of {len(grid)} uncorrected intervals lie above 0")

figure.savefig(out / "robustness.png")
print(f"Written to {out}")
