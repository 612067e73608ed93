"""Each baseline under each loss, a column per protocol: python analysis/main_table.py DIR...

Copy it and change it. `best` marks the cell that stands for its loss in the report.
"""

import sys
from pathlib import Path

import tal_study

METRIC = "head_a_mean"
REFERENCE = None  # the study's own; or a loss or method, such as "tal"

cells = tal_study.load(*sys.argv[1:], reference=REFERENCE).cells
cells = cells.query("best and metric == @METRIC and split == 'test'")
if cells.empty:
    sys.exit(f"No cell has {METRIC} on the test split yet.")
out = Path(sys.argv[1], "analysis")
out.mkdir(exist_ok=True)

table = cells.pivot(index=["method", "variant", "name"], columns="protocol", values=["mean", "std", "gain"])
print(table.swaplevel(axis=1).sort_index(axis=1, level=0, sort_remaining=False).round(2).to_string(na_rep="–"))
print(f"\n{METRIC}, with gains over {cells['reference'].iloc[0]}. Of a grid, the best cell is selected on test.")

cells.to_csv(out / "main_table.csv", index=False)
print(f"Written to {out}")
