"""Timings of the product beside a conventional loop. Run `python -m benchmarks --help`."""
