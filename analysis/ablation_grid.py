"""The λ × r table and its heat map: python analysis/ablation_grid.py DIR...

Copy it and change it. `cells` has the report's own means, paired gains and intervals.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt

import tal_study

LOSS, METRIC, ROWS, COLUMNS = "tal", "head_a_mean", "lambda", "r"

cells = tal_study.load(*sys.argv[1:]).cells.query("loss == @LOSS and metric == @METRIC and split == 'test'")
if cells.empty:
    sys.exit(f"No cell of {LOSS} has {METRIC} on the test split.")
out = Path(sys.argv[1], "analysis")
out.mkdir(exist_ok=True)

grids = cells.groupby(["protocol", "method", "variant", "update", "recipe"], dropna=False)
figure, panels = plt.subplots(len(grids), squeeze=False, figsize=(5, 3.6 * len(grids)), layout="constrained")
for axes, ((protocol, method, variant, update, _), grid) in zip(panels[:, 0], grids, strict=True):
    title = f"{method} on {protocol}, update={update} {variant}"
    means, gains = (grid.pivot(index=ROWS, columns=COLUMNS, values=name) for name in ("mean", "gain"))
    print(f"{METRIC}: {title}\n{means.round(2)}\n")

    reach = gains.abs().fillna(0).to_numpy().max() or 1
    image = axes.imshow(gains, cmap="RdBu", vmin=-reach, vmax=reach, aspect="auto")
    figure.colorbar(image, label=f"{METRIC} gain over {grid['reference'].iloc[0]} (points)")
    axes.set_xticks(range(gains.shape[1]), gains.columns)
    axes.set_yticks(range(gains.shape[0]), gains.index)
    axes.set(title=title, xlabel=COLUMNS, ylabel=ROWS)

cells.to_csv(out / "ablation_grid.csv", index=False)
figure.savefig(out / "ablation_grid.png")
print(f"Written to {out}")
