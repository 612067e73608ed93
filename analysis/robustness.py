"""Rebuild the robustness plots and the accuracy over tasks: python analysis/robustness.py DIR..."""

import sys

from tal_study.cli import main

sys.exit(main(["report", *sys.argv[1:], "--sections", "robustness", "tasks"]))
