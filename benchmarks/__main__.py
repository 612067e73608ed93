"""Time the product beside a conventional loop in the same run, and print Markdown tables."""

import argparse
import os
import platform
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks.harness import Bench

# Imported on demand, since `gpu` must run where Ray, MLflow and the rest are not installed.
HOMES = {
    **dict.fromkeys(("steps", "photos", "bf16", "loss", "trial", "memory"), "training"),
    **dict.fromkeys(("startup", "cache", "study", "store"), "interfaces"),
    **dict.fromkeys(("heads", "extraction", "predict"), "frozen"),
    **dict.fromkeys(("driver", "transfer"), "cluster"),
    "gpu": "gpu",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(HOMES)} (default: all but gpu)")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--jobs", type=int, default=1, help="one-thread processes at once, as in a sweep on CPUs")
    args = parser.parse_args()
    if unknown := set(args.names) - HOMES.keys():
        parser.error(f"unknown benchmark {min(unknown)}")
    hardware = torch.cuda.get_device_name() if args.device == "cuda" else f"the CPU ({platform.machine()}), no GPU"
    print(f"torch {torch.__version__} on {hardware}, {args.jobs} at once")
    with TemporaryDirectory() as scratch:
        os.environ["TAL_STUDY_CACHE"] = str(Path(scratch, "cache"))
        for name in args.names or [name for name in HOMES if name != "gpu"]:
            getattr(import_module(f"benchmarks.{HOMES[name]}"), name)(Bench(Path(scratch), args.device, args.jobs))


if __name__ == "__main__":
    main()
