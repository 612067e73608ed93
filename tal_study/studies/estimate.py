"""What a study will cost in time and disk: from its finished trials, or else from a few timed steps."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from statistics import fmean
from typing import Any

import torch

from tal_study.storage.stored_trial import StoredTrial
from tal_study.trials.planner import Planner, Trial
from tal_study.trials.plugins import BASES
from tal_study.trials.rehearsal import Cost, rehearse

_LONGEST_REHEARSAL_S = 20
_WORTH_BF16_S = 1800
_OVERHEAD_S = 0.3  # of a trial's files, and of handing it to a worker


def shape_of(settings: dict[str, Any], loss_keys: list[str]) -> str:
    """Equal for trials that take about as long: rates, weights and the loss do not matter."""
    idle = ("seed", "loss", "order_seed", "split", *loss_keys)
    return repr({key: value for key, value in settings.items() if key not in idle and not isinstance(value, float)})


def ran_on(trial: StoredTrial, device: str) -> bool:
    """Whether every attempt is known to have had that kind of device. A GPU's time says nothing of a CPU's."""
    return {attempt["device"].startswith("cpu") for attempt in trial.attempts} == {device == "cpu"}


def describe_cost(
    work: list[tuple[Trial, float]],
    finished: Callable[[], Iterable[StoredTrial]],
    planner: Planner,
    slots: int,
    local_threads: int | None,
) -> str:
    """`work` has how many whole trials like each are left. Steps are timed only where `local_threads` would train."""
    amounts: dict[str, float] = defaultdict(float)
    samples: dict[str, Trial] = {}
    for trial, amount in work:
        shape = shape_of(trial.settings, trial.plan.loss_keys)
        amounts[shape] += amount
        samples[shape] = trial  # the last, since controls come first and are the fewer
    costs = _observed(finished(), amounts.keys()) if work else {}
    deadline = time.process_time() + _LONGEST_REHEARSAL_S
    for shape, trial in samples.items():
        if shape not in costs and local_threads and time.process_time() < deadline and _can_rehearse(trial, planner):
            costs[shape] = rehearse(_stand_in(trial, planner), planner.schema, local_threads)
    if not costs:
        return "Cost: known once a trial has finished" if work else ""

    seconds = sum((cost.seconds + _OVERHEAD_S) * amounts[shape] for shape, cost in costs.items())
    seconds /= max(1, min(slots, sum(amounts.values())))
    disk = sum(cost.stored_bytes * amounts[shape] for shape, cost in costs.items())
    line = f"Cost: {'about' if len(costs) == len(amounts) else 'more than'} {_span(seconds)} and {_size(disk)} of disk"
    trial = samples[max(costs, key=lambda shape: costs[shape].seconds * amounts[shape])]
    if local_threads and seconds > _WORTH_BF16_S and _gains_from_bf16(trial) and _can_rehearse(trial, planner):
        both = (_stand_in(trial, planner, precision=precision) for precision in ("fp32", "bf16"))
        fp32, bf16 = (rehearse(own, planner.schema, local_threads, tasks_timed=1).seconds for own in both)
        line += f". With precision=bf16, which changes results a little: about {_span(seconds * bf16 / fp32)}"
    return line


def _observed(trials: Iterable[StoredTrial], shapes: Iterable[str]) -> dict[str, Cost]:
    found: dict[str, list[StoredTrial]] = {shape: [] for shape in shapes}
    for trial in trials:
        if trial.status == "done":
            found.get(shape_of(_with_tuples(trial.settings), trial.plan.loss_keys), []).append(trial)
    return {
        shape: Cost(fmean(t.result["seconds"] for t in own), sum(file.stat().st_size for file in own[0].path.iterdir()))
        for shape, own in found.items()
        if own
    }


def _with_tuples(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in settings.items()}


def _can_rehearse(trial: Trial, planner: Planner) -> bool:
    """A user's code trains only in a trial, and a plan extracts no features."""
    plugins = (planner.schema.plugin(kind, trial.settings[kind]) for kind in BASES if kind != "loss")
    return not any(plugin.is_users for plugin in plugins) and not planner.lacks_features(trial)


def _stand_in(trial: Trial, planner: Planner, **changes: str) -> Trial:
    """On cached features the loss is a fifth of a step, so only a user's own is replaced."""
    if planner.schema.plugin("loss", trial.settings["loss"]).is_users:
        changes["loss"] = "ce"
    return replace(trial, plan=replace(trial.plan, settings=trial.settings | changes))


def _gains_from_bf16(trial: Trial) -> bool:
    features = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
    has_bf16 = any(is_there for name, is_there in features.items() if name.endswith("bf16"))
    return has_bf16 and trial.settings["precision"] == "fp32" and not trial.plan.frozen_features


def _span(seconds: float) -> str:
    size, unit = next(
        ((s, u) for s, u in ((86400, "days"), (3600, "hours"), (60, "minutes")) if seconds >= 2 * s), (1, "s")
    )
    return f"{float(f'{seconds / size:.2g}'):,g} {unit}"


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{max(1, round(count / 1e6))} MB"
