"""Rebuild the paper's findings: python analysis/findings.py DIR..."""

import sys

from tal_study.cli import main

sys.exit(main(["report", *sys.argv[1:], "--sections", "findings"]))
