"""The Temporal-Adjusted Loss (arXiv 2603.02280), for use in any training loop."""

import math
from collections.abc import Callable
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Update = Literal["paper", "released"]
_LOG_FLOOR = math.log(1e-12)


def negative_share(num_classes: int, update: Update) -> float:
    """γ: how strongly an absent class is pulled down."""
    return 1.0 if update == "paper" else 1 / max(num_classes - 1, 1)


def solve_log_alpha(num_classes: int, r: float, update: Update) -> float:
    """log α = −r log x, where γ(1 − 1/C) x^r + x = 1/C. Bisects on log x, since x can be 1e-20."""
    if num_classes == 1:
        return 0.0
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


def relative_q(q: Tensor, lam: float | Tensor) -> Tensor:
    """max(Q, 0) / Q_max, whose r-th power is the weight w."""
    return q.clamp(min=0) * ((1 - lam) / lam)


def advance_q(q: Tensor, share: Tensor, weight: Tensor, lam: float | Tensor, gamma: float | Tensor) -> None:
    """Q ← λ (Q + p − γ (1 − p) w), in place."""
    q.add_(share).sub_(gamma * (1 - share) * weight).mul_(lam)


class TemporalAdjustedLoss(nn.Module):
    """Cross-entropy in which each class's pull as a negative follows its recent positive supervision.

    Call it where `F.cross_entropy` stood, once per step: in train mode each call advances Q.
    """

    q: Tensor

    def __init__(self, num_classes: int, lam: float = 0.995, r: float = 1.0, update: Update = "paper") -> None:
        super().__init__()
        if not 0 < lam < 1:
            raise ValueError(f"lam must be above 0 and below 1, not {lam}")
        if not 0 < r < math.inf:
            raise ValueError(f"r must be above 0, not {r}")
        if update not in ("paper", "released"):
            raise ValueError(f"update must be 'paper' or 'released', not {update!r}")
        self.lam, self.r, self.update = lam, r, update
        self.register_buffer("q", torch.zeros(0, dtype=torch.float32))
        self.grow(num_classes)

    @property
    def num_classes(self) -> int:
        return len(self.q)

    @property
    def q_max(self) -> float:
        return self.lam / (1 - self.lam)

    @property
    def alpha(self) -> float:
        return math.exp(self._log_alpha)

    def grow(self, num_classes: int) -> None:
        """Widen to `num_classes` in all. Old classes keep their Q and new ones start at 0."""
        if num_classes < max(self.num_classes, 1):
            raise ValueError(f"num_classes is the new total: at least {max(self.num_classes, 1)}, not {num_classes}")
        self._set_q(F.pad(self.q, (0, num_classes - self.num_classes)))

    def log_weights(self) -> Tensor:
        """log(α·w) for each class: what is added to its logit when it is a negative."""
        return torch.xlogy(self.r, relative_q(self.q, self.lam)).add_(self._log_alpha).clamp_(min=_LOG_FLOOR)

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        if logits.ndim != 2 or labels.shape != logits.shape[:1] or labels.is_floating_point():
            raise ValueError("expected logits of shape (batch, classes) and integer labels of shape (batch,)")
        if logits.shape[1] != self.num_classes:
            width = logits.shape[1]
            raise ValueError(f"the logits have {width} classes and the loss {self.num_classes}; call grow({width})")
        if self.q.device != logits.device:
            self.q = self.q.to(logits.device)
        is_target = labels[:, None] == torch.arange(self.num_classes, device=labels.device)
        # Adding the float32 shift also lifts half-precision logits to float32.
        loss = F.cross_entropy(logits + torch.where(is_target, 0, self.log_weights()), labels)
        if self.training:
            counts = is_target.sum(0, dtype=self.q.dtype)
            share = counts / counts.sum().clamp_(min=1)  # rows labelled −100 are ignored, as in cross-entropy
            weight = relative_q(self.q, self.lam) ** self.r
            advance_q(self.q, share, weight, self.lam, negative_share(self.num_classes, self.update))
        return loss

    def extra_repr(self) -> str:
        return f"num_classes={self.num_classes}, lam={self.lam}, r={self.r}, update={self.update!r}"

    def _set_q(self, q: Tensor) -> None:
        self.q = q
        self._log_alpha = solve_log_alpha(len(q), self.r, self.update)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # Half precision cannot hold Q: bf16 rounds λ = 0.999 to 1.
        before = self.q
        super()._apply(fn, recurse)
        if self.q.dtype.itemsize < 4:
            self.q = before.to(self.q.device)
        return self

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        if prefix + "q" in state_dict:
            self._set_q(self.q.new_zeros(len(state_dict[prefix + "q"])))
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
