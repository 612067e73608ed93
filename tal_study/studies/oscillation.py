"""Predict which cells send Q below zero, by simulating it on the last task's class frequencies."""

import torch

from tal_study.data.stream import Task
from tal_study.losses.tal_math import Update, advance_q, negative_share, relative_q

_STEPS = 1000
_COPIES = 8


def oscillates(task: Task, batch_size: int, cells: list[tuple[float, float, Update]]) -> list[bool]:
    """For each (λ, r, update). Classes evolve independently, so a few copies of the rarest stand for all."""
    lam, r, gamma = torch.tensor(
        [(lam, r, negative_share(task.total, update)) for lam, r, update in cells], dtype=torch.float64
    ).T[..., None]
    size = min(batch_size, sum(task.counts))
    rarest = torch.full((_STEPS, _COPIES), min(task.counts) / sum(task.counts), dtype=torch.float64)
    shares = torch.binomial(torch.full_like(rarest, size), rarest, torch.Generator().manual_seed(0)) / size
    q = torch.zeros(len(cells), _COPIES, dtype=torch.float64)
    lowest = torch.zeros_like(q)
    for step, share in enumerate(shares):
        advance_q(q, share, gamma * (1 - share) * relative_q(q, lam) ** r, lam)
        if step >= _STEPS // 2:  # the start from zero is not the last task's
            lowest.clamp_(max=q)
    return (lowest < 0).any(1).tolist()
