"""The driver under many short trials, and sending a large cache to a node."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from PIL import Image

from benchmarks.harness import Bench, heading, show
from tal_study.data.cache import cache_home
from tal_study.data.shelf import ensure_entry
from tal_study.storage.folder import StudyFolder
from tal_study.tuning.ray_connection import connected

_TINY = "protocol: images\nbackbone: resnet8\nimage_size: 8\ncrop_ratio: 1\naugment: []\nepochs: 1\ntasks: 1\n"


def driver(bench: Bench, counts: tuple[int, ...] = (1000, 10_000)) -> None:
    columns = ("Trials", "ms per trial", "Driver's CPU, ms per trial", "MiB at the start", "MiB at the end")
    heading("The driver while it trains the shortest of trials", *columns)
    random = np.random.default_rng(0)
    for index in range(8):
        (folder := bench.scratch / "tiny" / str(index % 2)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (8, 8, 3), np.uint8)).save(folder / f"{index}.png")
    (study := bench.scratch / "tiny.yaml").write_text(f"{_TINY}device: cpu\ndata.root: tiny")
    for count in counts:
        words = ["run", study, f"seeds={list(range(count))}", "--out", bench.scratch / f"tiny-{count}"]
        with subprocess.Popen([sys.executable, "-m", "tal_study", *words], stdout=subprocess.PIPE, text=True) as run:
            process, marks, done = psutil.Process(run.pid), [], 0
            for line in run.stdout or ():
                done += line.startswith("done: ")
                if line.startswith("done: ") and done in (count // 10, count):
                    marks.append((time.perf_counter(), sum(process.cpu_times()[:2]), process.memory_info().rss / 2**20))
                if done == count:
                    run.terminate()  # the report has a benchmark of its own
        per_trial = 1000 * np.subtract(marks[1], marks[0])[:2] / (count - count // 10)
        show(count, *map(float, per_trial), marks[0][2], marks[1][2])


def transfer(bench: Bench, megabytes: int = 2048) -> None:
    heading("Sending a cache entry to a worker", "MiB", "Seconds", "Extra MiB, over all processes")

    def fill(folder: Path) -> None:
        with (folder / "images.u8").open("wb") as file:
            file.writelines(np.random.default_rng(part).bytes(2**20) for part in range(megabytes))

    entry = ensure_entry(cache_home() / "transfer" / "data", fill)
    with connected(None):
        import ray

        from tal_study.tuning.desk import Desk
        from tal_study.tuning.relay import serving
        from tal_study.tuning.resources import Allotment
        from tal_study.tuning.worker import Setup

        class Node:
            def fetch(self, setup: Setup, parcels: list[Any]) -> None:
                os.environ["TAL_STUDY_CACHE"] = str(bench.scratch / "other-node")
                setup.fetch(parcels)

        desk, node = Desk(StudyFolder(bench.scratch / "unused")), ray.remote(Node).remote()
        with serving(desk) as relay:
            setup = Setup(relay, Allotment(1, 0, "cpu"), "", None, None)
            relay.call("offer", [])
            ray.get(node.fetch.remote(setup, []))
            before, started, peak = _memory(), time.perf_counter(), [0.0]
            sending = node.fetch.remote(setup, desk.offer([entry]))
            while not ray.wait([sending], timeout=0.5)[0]:
                peak.append(_memory() - before)
            ray.get(sending)
            show(megabytes, time.perf_counter() - started, max(peak))


def _memory() -> float:
    """Shared pages count once."""
    own = psutil.Process()
    return sum(process.memory_full_info().pss for process in (own, *own.children(recursive=True))) / 2**20
