"""Rebuild the ablation tables and heat maps: python analysis/ablation_grid.py DIR... [--axes ROWS COLUMNS]"""

import sys

from tal_study.cli import main

sys.exit(main(["report", *sys.argv[1:], "--sections", "ablation"]))
