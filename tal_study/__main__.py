import sys

from tal_study.cli import program

sys.exit(program())
