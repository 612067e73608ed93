"""What each trial is given, and how many fit at once."""

import math
from dataclasses import dataclass, replace

from tal_study.studies.study import Study
from tal_study.util.errors import InputError
from tal_study.util.machine import available_cpus
from tal_study.util.wording import counted

# One core launches kernels, and the other compiles and loads each task's images.
_CPUS_BESIDE_A_GPU = 2


@dataclass(frozen=True)
class Node:
    name: str
    cpus: float
    gpus: float
    ray_id: str = ""


@dataclass(frozen=True)
class Allotment:
    cpus: int
    gpus: float
    device: str

    def slots_on(self, node: Node) -> int:
        by_cpus = int(node.cpus // self.cpus)
        # Ray never splits a share across two cards.
        return min(by_cpus, int(node.gpus) * int(1 / self.gpus + 1e-9)) if self.gpus else by_cpus

    def slots(self, nodes: list[Node]) -> int:
        return sum(map(self.slots_on, nodes))

    def __str__(self) -> str:
        cpus = counted(self.cpus, "CPU")
        return f"{cpus} and {self.gpus:g} GPU" if self.gpus else cpus


def this_machine() -> Node:
    import torch

    return Node("this machine", available_cpus(), torch.cuda.device_count())


def allot(study: Study, nodes: list[Node], may_grow: bool = False) -> Allotment:
    device, gpus, cpus = study.fixed.get("device", "auto"), study.options.gpus, study.options.cpus
    if ":" in device:
        raise InputError("device: Ray picks each trial's GPU. Use cuda, and limit the cards with CUDA_VISIBLE_DEVICES")
    with_gpus = [node for node in nodes if node.gpus]
    if gpus is None:
        gpus = float(device == "cuda" or (device == "auto" and bool(with_gpus)))
    if device == "cuda" and not gpus:
        raise InputError("device: cuda needs resources.gpus above 0")
    if cpus is None:
        spare = (int(node.cpus * gpus / node.gpus) for node in with_gpus)
        cpus = max(1, min([_CPUS_BESIDE_A_GPU, *spare])) if gpus else 1
    allotment = Allotment(cpus, gpus, "cuda" if gpus and device != "cpu" else "cpu")
    # An autoscaler may have scaled the kind of node that is asked for down to none.
    is_scaled_to_zero = may_grow and not (with_gpus if gpus else any(node.cpus for node in nodes))
    if not is_scaled_to_zero and not any(node.cpus >= cpus and node.gpus >= gpus for node in nodes):
        largest = max(nodes, key=lambda node: (node.gpus, node.cpus) if gpus else node.cpus)
        key = "resources.gpus" if largest.gpus < gpus else "resources.cpus"
        raise InputError(
            f"{key}: a trial asks for {allotment}, more than any node has "
            f"({largest.name}: {largest.cpus:g} CPUs, {largest.gpus:g} GPUs)"
        )
    if gpus > 1 or 0 < gpus < 0.01:
        raise InputError(f"resources.gpus: a trial uses one GPU or a share of one, from 0.01 to 1, not {gpus:g}")
    return _spread(allotment, with_gpus) if gpus else allotment


def _spread(allotment: Allotment, nodes: list[Node]) -> Allotment:
    """Ray fills one card before the next. Where CPUs run out first, a larger share keeps every card busy."""
    per_card = max((math.ceil(allotment.slots_on(node) / node.gpus) for node in nodes), default=0)
    if per_card and per_card < int(1 / allotment.gpus + 1e-9) and any(node.gpus > 1 for node in nodes):
        return replace(allotment, gpus=math.floor(1e4 / per_card) / 1e4)  # Ray counts in ten-thousandths
    return allotment
