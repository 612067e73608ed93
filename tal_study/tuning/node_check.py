"""Check, before training, that the cluster's nodes can run a study. Nodes that join later check themselves."""

from pathlib import Path
from tempfile import TemporaryDirectory

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tal_study.trials.device import cards_problem
from tal_study.trials.planner import Trial, make_method
from tal_study.tuning import ray_connection
from tal_study.tuning.desk import Parcel
from tal_study.tuning.worker import Setup
from tal_study.util.errors import InputError


def _find_problem(setup: Setup, samples: list[Trial], parcels: list[Parcel]) -> str | None:
    if problem := setup.problem() or (cards_problem() if setup.allotment.device == "cuda" else None):
        return problem
    try:
        held = setup.fetch(parcels)
        for sample in samples if setup.bundle else ():
            with TemporaryDirectory() as scratch:
                trial, schema = setup.bundle.unpack(Path(scratch), sample)  # type: ignore[union-attr]
                make_method(schema, trial.settings)
        del held
    except (InputError, OSError) as error:
        return str(error)
    return None


def check_nodes(setup: Setup, samples: list[Trial], parcels: list[Parcel]) -> None:
    check = ray.remote(num_cpus=0, max_calls=1, max_retries=0)(_find_problem)
    usable = [node for node in ray_connection.nodes() if setup.allotment.slots_on(node)]
    pinned = (check.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node.ray_id, False)) for node in usable)
    answers = [task.remote(setup, samples, parcels) for task in pinned]
    for node, answer in zip(usable, answers, strict=True):
        try:
            problem = ray.get(answer)
        except (ray.exceptions.RayTaskError, ray.exceptions.RaySystemError) as error:
            problem = str(error).strip().splitlines()[-1]
        except ray.exceptions.RayError:  # a node that died meanwhile gets no trials
            continue
        if problem:
            raise InputError(f"node {node.name} cannot run this study: {problem}")
