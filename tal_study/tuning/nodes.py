"""Get the cluster's nodes ready for a study, and check that they can run it."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tal_study import __version__
from tal_study.data.cache import cache_home
from tal_study.trials.planner import Trial
from tal_study.trials.schema import Schema
from tal_study.tuning import ray_connection
from tal_study.tuning.resources import Allotment
from tal_study.tuning.worker import Setup, find_problem
from tal_study.util.errors import InputError


@contextmanager
def worker_setup(folder: Path, scratch: Path, schema: Schema, allotment: Allotment) -> Iterator[Setup]:
    """`scratch` is on the folder's file system, and is emptied before and removed after."""
    # A fresh name, so that seeing it proves that a node sees this very folder.
    code = scratch / f"code-{uuid4().hex[:8]}"
    try:
        shutil.rmtree(scratch, ignore_errors=True)
        code.mkdir(parents=True)
        for path in {path for plugin in schema.plugins.values() for path in plugin.local}:
            if path.is_dir():
                shutil.copytree(path, code / path.name, ignore=shutil.ignore_patterns("__pycache__", ".*"))
            else:
                shutil.copy(path, code)
        cache = str(cache_home()) if os.environ.get("TAL_STUDY_CACHE") else None
        yield Setup(folder, code, cache, allotment.cpus, allotment.device)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def check_nodes(setup: Setup, allotment: Allotment, samples: list[Trial]) -> None:
    check = ray.remote(num_cpus=0, max_calls=1, max_retries=0)(find_problem)
    usable = [node for node in ray_connection.nodes() if allotment.slots_on(node)]
    pinned = (check.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node.ray_id, False)) for node in usable)
    answers = [task.remote(setup, __version__, samples) for task in pinned]
    for node, answer in zip(usable, answers, strict=True):
        try:
            problem = ray.get(answer)
        except (ray.exceptions.RayTaskError, ray.exceptions.RaySystemError) as error:
            problem = str(error).strip().splitlines()[-1]
        except ray.exceptions.RayError:  # a node that died meanwhile gets no trials
            continue
        if problem:
            raise InputError(f"node {node.name} cannot run this study: {problem}")
