"""Rebuild the main table: python analysis/main_table.py DIR..."""

import sys

from tal_study.cli import main

sys.exit(main(["report", *sys.argv[1:], "--sections", "main"]))
