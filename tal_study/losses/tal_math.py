"""How Q moves, and the α that brings it to rest at cross-entropy."""

import math
from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor

Update = Literal["paper", "released"]
Curve = Callable[[Tensor], Tensor]
_HALVINGS = 64


def negative_share(num_classes: int, update: Update) -> float:
    """γ: how strongly an absent class is pulled down."""
    return 1.0 if update == "paper" else 1 / max(num_classes - 1, 1)


def solve_log_alpha(num_classes: int, r: float, update: Update) -> float:
    """log α = −r log x, where γ(1 − 1/C) x^r + x = 1/C. Bisects on log x, since x can be 1e-20."""
    share = 1 / num_classes
    kappa = negative_share(num_classes, update) * (1 - share)
    # At `low` each term is at most half of 1/C; at `high` x alone is all of it.
    low, high = min(math.log(share / 2), math.log(share / 2 / kappa) / r), math.log(share)
    while low < (middle := (low + high) / 2) < high:
        if kappa * math.exp(r * middle) + math.exp(middle) > share:
            high = middle
        else:
            low = middle
    return -r * middle


def solve_log_alpha_of(weight: Curve, num_classes: int, update: Update) -> float:
    """log α = −log w(x), where γ(1 − 1/C) w(x) + x = 1/C, for any w that rises from 0."""
    share = torch.tensor([1 / num_classes], dtype=torch.float64, device="cpu")
    kappa = negative_share(num_classes, update) * (1 - share)

    def balance(x: Tensor) -> Tensor:
        return kappa * weight(x) + x

    resting = invert(balance, share)
    if not (weight(resting) > 0 and torch.isclose(balance(resting), share)):
        raise ValueError(
            f"weight(x) gives a balanced stream of {num_classes} classes no resting point, so α is not defined. "
            "Make it rise steadily from weight(0) = 0, or override solve_log_alpha"
        )
    return -math.log(weight(resting))


def invert(rising: Curve, values: Tensor) -> Tensor:
    """The x in (0, 1] at which `rising` reaches each of `values`, or the nearer end."""
    low, high = torch.full_like(values, math.log(torch.finfo(values.dtype).tiny)), torch.zeros_like(values)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        is_reached = rising(middle.exp()) >= values
        low, high = torch.where(is_reached, low, middle), torch.where(is_reached, middle, high)
    return high.exp()


def relative_q(q: Tensor, lam: float | Tensor) -> Tensor:
    """max(Q, 0) / Q_max, whose r-th power is the weight w."""
    return q.clamp(min=0).mul_((1 - lam) / lam)


def advance_q(q: Tensor, positive: Tensor, negative: Tensor, lam: float | Tensor) -> None:
    """Q ← λ (Q + positive − negative), in place."""
    q.add_(positive).sub_(negative).mul_(lam)
