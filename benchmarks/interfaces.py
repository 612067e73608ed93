"""Everything around training: start-up, the image cache, whole studies and large study folders."""

from pathlib import Path

import numpy as np
from PIL import Image
from torchvision.transforms import CenterCrop, Resize

import tal_study
from benchmarks.harness import Bench, command, heading, show, timed
from benchmarks.synthetic import fabricate
from tal_study.data.cache import prepare
from tal_study.settings.config import RunConfig
from tal_study.storage.folder import StudyFolder
from tal_study.tracking.sync import tracking


def startup(bench: Bench) -> None:
    heading("Start-up, best of three", "Command", "Seconds")
    dry_run = ("run", "lambda_r", f"data.root={bench.cifar()}", "--dry-run", "--out", bench.scratch / "none")
    for name, words in {"--help": ["--help"], "list": ["list"], "run lambda_r --dry-run": dry_run}.items():
        show(name, min(command(*words) for _ in range(3)))


def cache(bench: Bench) -> None:
    heading("Decoding 500 × 375 JPEGs to 256 pixels", "Images", "One PIL pass (s)", "Cache (s)", "Ratio", "Again (s)")
    for count in (300, 3000):
        _cache_row(bench.photos(count))


def _cache_row(paths: list[Path]) -> None:
    config = RunConfig(data_name="food101", data_root=str(paths[0].parents[1]), image_size=224, crop_ratio=0.875)
    plain = timed(lambda: [CenterCrop(256)(Resize(256)(Image.open(path).convert("RGB"))).size for path in paths])
    first, again = (timed(lambda: prepare(config)) for _ in range(2))
    show(len(paths), plain, first, plain / first, again)


def study(bench: Bench) -> None:
    heading("The quickstart study", "Trials", "Wall time (s)", "Sum over trials (s)", "Rerun (s)")
    out = bench.scratch / "quickstart"
    first, again = (command("run", "quickstart", "--out", out) for _ in range(2))
    trials = tal_study.load(out).trials
    show(len(trials), first, float(trials["seconds"].sum()), again)


def store(bench: Bench) -> None:
    columns = ("Trials", "Cells", "MLflow fill", "First run", "Resume", "status", "Sync, nothing new", "report", "load")
    heading("Study folders of made-up results, in seconds. The first run writes the report and optuna.db", *columns)
    for lambdas, rs, seeds in ((3, 3, 3), (9, 11, 10), (27, 37, 10)):
        _store_row(bench.scratch / f"store-{lambdas}", lambdas, rs, seeds)


def _store_row(out: Path, lambdas: int, rs: int, seeds: int) -> None:
    axes = {"tal.lambda": 1 - np.geomspace(0.1, 1e-4, lambdas), "tal.r": np.geomspace(0.2, 5, rs)}
    words = [f"{key}={values.round(6).tolist()}" for key, values in axes.items()] + [f"seeds={list(range(seeds))}"]
    random = np.random.default_rng(0)
    fabricate("quickstart", words, out, lambda _: random.normal(60, 2))
    fill = timed(lambda: _sync(out))
    first, resume = (command("run", "quickstart", *words, "--out", out) for _ in range(2))
    times = [
        command("status", out),
        timed(lambda: _sync(out)),
        command("report", out),
        timed(lambda: tal_study.load(out)),
    ]
    show((lambdas * rs + 1) * seeds, lambdas * rs + 1, fill, first, resume, *times)


def _sync(path: Path) -> None:
    folder = StudyFolder.open(path)
    with tracking(folder, None, None, print) as tracker:
        tracker.finish(folder.trials())
