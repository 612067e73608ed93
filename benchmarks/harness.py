"""What the benchmarks share: fresh processes, made-up images and printing."""

import pickle
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

METHODS = ("icarl", "der", "foster", "memo", "tagfex")


@dataclass(frozen=True)
class Bench:
    scratch: Path
    device: str
    jobs: int  # processes at once

    def apart(self, function: Callable[..., Any], calls: Iterable[tuple[Any, ...]], jobs: int = 0) -> Iterator[Any]:
        """Each call in a process of its own, since the product tunes its process's allocator."""
        with ProcessPoolExecutor(jobs or self.jobs, get_context("spawn"), max_tasks_per_child=1) as pool:
            yield from pool.map(function, *zip(*calls, strict=True))

    def cifar(self, per_class: int = 500) -> Path:
        """A stand-in with CIFAR-100's shapes. Each class has a colour of its own, so that it can be learnt."""
        root = self.scratch / f"cifar-{per_class}"
        if not root.exists():
            root.mkdir()
            random = np.random.default_rng(0)
            colours = random.integers(0, 128, (100, 3, 1), np.uint8)
            for split, count in (("train", per_class), ("test", per_class // 5)):
                labels = np.arange(100).repeat(count)
                pixels = colours[labels] + random.integers(0, 128, (len(labels), 3, 1024), np.uint8)
                stored = {"data": pixels.reshape(len(labels), -1), "fine_labels": labels.tolist()}
                (root / split).write_bytes(pickle.dumps(stored))
        return root

    def photos(self, count: int) -> list[Path]:
        """JPEGs of ImageNet's usual size and weight, in ten class folders."""
        paths = [self.scratch / f"photos-{count}" / str(index % 10) / f"{index}.jpg" for index in range(count)]
        random = np.random.default_rng(0)
        for path in (path for path in paths if not path.exists()):
            path.parent.mkdir(parents=True, exist_ok=True)
            coarse = Image.fromarray(random.integers(0, 256, (94, 125, 3), np.uint8))
            coarse.resize((500, 375), Image.Resampling.BICUBIC).save(path, quality=92)
        return paths


def timed(function: Callable[[], object]) -> float:
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def command(*words: object) -> float:
    """The seconds that `tal-study` takes, start-up included."""
    line = [sys.executable, "-m", "tal_study", *map(str, words)]
    return timed(lambda: subprocess.run(line, check=True, stdout=subprocess.DEVNULL))


def show(*cells: object) -> None:
    texts = (f"{cell:,.2f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)


def heading(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    show(*columns)
    show(*["---"] * len(columns))
