"""Recall and precision by the task in which a class arrived: python analysis/findings.py DIR...

Copy it and change it. `classes` has the counts behind the report's per-class tables.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt

import tal_study

CLASSIFIER = "head"

tables = tal_study.load(*sys.argv[1:])
best = tables.cells.query(f"best and metric == '{CLASSIFIER}_a_mean'")[["cell", "name", "variant"]]
classes = tables.classes.query("classifier == @CLASSIFIER").merge(best, on="cell")
if classes.empty:
    sys.exit("No trial is done yet.")
out = Path(sys.argv[1], "analysis")
out.mkdir(exist_ok=True)

recipes = classes.groupby(["protocol", "method", "variant", "recipe"])
figure, rows = plt.subplots(len(recipes), 2, squeeze=False, figsize=(9, 3.4 * len(recipes)), layout="constrained")
for row, ((protocol, method, variant, _), own) in zip(rows, recipes, strict=True):
    shared = own.groupby("seed")["cell"].transform("nunique") == own["cell"].nunique()
    counts = own[shared].groupby(["name", "task"])[["correct", "images", "predicted"]].sum()
    for axes, (rate, out_of) in zip(row, {"recall": "images", "precision": "predicted"}.items(), strict=True):
        for name, line in (100 * counts["correct"] / counts[out_of]).groupby("name"):
            axes.plot(line.droplevel("name"), marker="o", label=name, clip_on=False)
        axes.set(title=f"{method} on {protocol} {variant}", xlabel="task of arrival", ylabel=f"{rate} (%)")
        axes.set(xticks=own["task"].unique(), ylim=(0, 100))
    row[0].legend(title="of a grid, the best on test")

figure.savefig(out / "findings.png")
print(f"Written to {out}")
