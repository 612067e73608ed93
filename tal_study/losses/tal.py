"""The Temporal-Adjusted Loss (arXiv 2603.02280), for use in any training loop."""

import math
from collections.abc import Callable
from typing import Any, Literal, Self, get_args

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional as F

from tal_study.losses import tal_batch, tal_math
from tal_study.losses.tal_batch import Reduction
from tal_study.losses.tal_math import Update

_LOG_FLOOR = math.log(1e-12)
_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "lam": (lambda lam: 0 < lam < 1, "above 0 and below 1"),
    "r": (lambda r: 0 < r < math.inf, "above 0"),
    "update": (lambda update: update in ("paper", "released"), "'paper' or 'released'"),
    "reduction": (lambda reduction: reduction in ("mean", "sum", "none"), "'mean', 'sum' or 'none'"),
    "label_smoothing": (lambda smoothing: 0 <= smoothing <= 1, "from 0 to 1"),
}


def _checked(name: str, value: Any) -> Any:
    if name in _RULES and not _RULES[name][0](value):
        raise ValueError(f"{name} must be {_RULES[name][1]}, not {value!r}")
    return value


class TemporalAdjustedLoss(nn.Module):
    """Cross-entropy in which each class's pull as a negative follows its recent positive supervision.

    Call it where `F.cross_entropy` stood. In train mode, with gradients enabled, each call advances Q.
    A variant overrides `weight`, or `remember` and `q_max`, and α is solved for it.
    """

    q: Tensor

    def __init__(
        self,
        num_classes: int,
        lam: float = 0.995,
        r: float = 1.0,
        update: Update = "paper",
        *,
        ignore_index: int = -100,
        reduction: Reduction = "mean",
        label_smoothing: float = 0.0,
        process_group: "distributed.ProcessGroup | Literal['world'] | None" = "world",
    ) -> None:
        super().__init__()
        self._log_alphas: dict[int, float] = {}  # by the number of classes that count
        self._held: Tensor | None = None  # not a buffer, or DistributedDataParallel would overwrite it with rank 0's
        self.lam, self.r, self.update, self.process_group = lam, r, update, process_group
        self.ignore_index, self.reduction, self.label_smoothing = ignore_index, reduction, label_smoothing
        self.register_buffer("q", torch.zeros(0, dtype=torch.float32))
        self.grow(num_classes)

    # What a variant may override.

    def weight(self, x: Tensor) -> Tensor:
        """w for each x = max(Q, 0) / Q_max. It rises from 0."""
        return x if self.r == 1 else x**self.r

    def remember(self, positive: Tensor, negative: Tensor) -> None:
        """The memory kernel: take one step's supervision of each class into `q`, in place."""
        tal_math.advance_q(self.q, positive, negative, self.lam)

    @property
    def q_max(self) -> float:
        """The kernel's sum: where Q settles under a supervision of 1 at every step."""
        return self.lam / (1 - self.lam)

    def solve_log_alpha(self, num_classes: int) -> float:
        """log α, such that α·w = 1 on a balanced stream at rest."""
        if self._inherits("weight"):
            return tal_math.solve_log_alpha(num_classes, self.r, self.update)
        return tal_math.solve_log_alpha_of(self.weight, num_classes, self.update)

    # The loss.

    @property
    def num_classes(self) -> int:
        return self.q.shape[0]

    @property
    def alpha(self) -> float:
        return math.exp(self._log_alpha(self.ignore_index))

    def grow(self, num_classes: int) -> None:
        """Widen to `num_classes` in all. Old classes keep their Q and new ones start at 0."""
        if num_classes < max(self.num_classes, 1):
            raise ValueError(f"num_classes is the new total: at least {max(self.num_classes, 1)}, not {num_classes}")
        self._resize(num_classes)

    def log_weights(self) -> Tensor:
        """log(α·w) for each class: what is added to its logit when it is a negative."""
        return self._log_weights(self._relative_q(), self.ignore_index)

    def forward(
        self,
        logits: Tensor,
        labels: Tensor,
        *,
        ignore_index: int | None = None,
        reduction: Reduction | None = None,
        label_smoothing: float | None = None,
        advance: bool = True,
    ) -> Tensor:
        """With `advance=False` the labels are held back, and join those of the next call that advances Q."""
        ignored = self.ignore_index if ignore_index is None else ignore_index
        reduction = self.reduction if reduction is None else _checked("reduction", reduction)
        smoothing = self.label_smoothing if label_smoothing is None else _checked("label_smoothing", label_smoothing)
        logits, labels, shape = tal_batch.as_rows(logits, labels, ignored)
        if logits.shape[1] != self.num_classes:
            width = logits.shape[1]
            raise ValueError(f"the logits have {width} classes and the loss {self.num_classes}; call grow({width})")
        if self.q.device != logits.device:
            with torch.inference_mode(False):
                self.to(logits.device)
        x = self._relative_q()
        loss, counts = tal_batch.loss_and_counts(
            logits, labels, self._log_weights(x, ignored), ignored, reduction, smoothing
        )
        if self.training and torch.is_grad_enabled():
            if self._held is not None:
                counts, self._held = counts + self._held, None
            if advance:
                self._advance(counts, x, ignored)
            else:
                self._held = counts
        return loss.reshape(shape) if reduction == "none" else loss

    def extra_repr(self) -> str:
        return f"num_classes={self.num_classes}, lam={self.lam}, r={self.r}, update={self.update!r}"

    def _advance(self, counts: Tensor, x: Tensor, ignored: int) -> None:
        if self.process_group is not None and distributed.is_available() and distributed.is_initialized():
            distributed.all_reduce(counts, group=None if self.process_group == "world" else self.process_group)
        share = counts.div_(counts.sum().clamp_(min=1e-30))
        gamma = tal_math.negative_share(self._counted(ignored), self.update)
        absence = 1 - share if gamma == 1 else (1 - share).mul_(gamma)
        self.remember(share, absence.mul_(self.weight(x)))

    def _relative_q(self) -> Tensor:
        if self._inherits("q_max"):
            return tal_math.relative_q(self.q, self.lam)
        return self.q.clamp(min=0).div_(self.q_max)

    def _log_weight(self, x: Tensor) -> Tensor:
        """x^r can underflow where α·x^r does not."""
        return torch.xlogy(self.r, x) if self._inherits("weight") else self.weight(x).log()

    def _log_weights(self, x: Tensor, ignored: int) -> Tensor:
        log_weights = self._log_weight(x).add_(self._log_alpha(ignored)).clamp_(min=_LOG_FLOOR)
        if 0 <= ignored < self.num_classes:
            log_weights[ignored].zero_()  # never a label, so it is a negative just as in cross-entropy
        return log_weights

    def _counted(self, ignored: int) -> int:
        return self.num_classes - (0 <= ignored < self.num_classes)

    def _log_alpha(self, ignored: int) -> float:
        """Solved on first use, since a variant sets its attributes after `__init__` here has run."""
        counted = self._counted(ignored)
        if counted not in self._log_alphas:
            self._log_alphas[counted] = self.solve_log_alpha(counted) if counted > 1 else 0.0
        return self._log_alphas[counted]

    def _inherits(self, name: str) -> bool:
        return getattr(type(self), name) is getattr(TemporalAdjustedLoss, name)

    # Keeping the state right. Every buffer is in the units of Q, with the classes as its last dimension.

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("lam", "r", "update") and name in vars(self):
            self._retune({name: value})
        else:
            super().__setattr__(name, _checked(name, value))
            if not (name.startswith("_") or name == "training" or isinstance(value, Tensor)):
                self._log_alphas = {}

    def _retune(self, settings: dict[str, Any]) -> None:
        """Take other settings, and rescale Q so that each class keeps its α·w."""
        changes = {name: value for name, value in settings.items() if _checked(name, value) != getattr(self, name)}
        if not changes:
            return
        x, q_max = self._relative_q(), self.q_max
        log_weights = self._log_weight(x) + self._log_alpha(self.ignore_index)
        vars(self).update(changes, _log_alphas={})
        scale: Tensor | float = self.q_max / q_max
        if changes.keys() != {"lam"}:
            matching = tal_math.invert(self._log_weight, log_weights - self._log_alpha(self.ignore_index))
            scale = scale * torch.where(x > 0, matching / x, 1).nan_to_num_()
        for state in self.buffers(recurse=False):
            state.mul_(scale)

    @torch.inference_mode(False)  # what inference mode makes cannot be changed in place afterwards
    def _resize(self, num_classes: int) -> None:
        if added := num_classes - self.num_classes:
            for name, state in list(self.named_buffers(recurse=False)):
                setattr(self, name, F.pad(state, (0, added)))
            self._held = None if self._held is None else F.pad(self._held, (0, added))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # Half precision cannot hold Q: bf16 rounds λ = 0.999 to 1.
        before = dict(self.named_buffers(recurse=False))
        super()._apply(fn, recurse)
        if self.q.dtype.itemsize < 4:
            for name, state in before.items():
                setattr(self, name, state.to(self.q.device))
        self._held = None if self._held is None else self._held.to(self.q)
        return self

    def get_extra_state(self) -> Tensor:
        """The settings that give the stored Q its meaning."""
        return torch.tensor([self.lam, self.r, get_args(Update).index(self.update)], dtype=torch.float64, device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        own = {"lam": self.lam, "r": self.r, "update": self.update}
        lam, r, update = state.tolist()
        vars(self).update(lam=_checked("lam", lam), r=r, update=get_args(Update)[round(update)], _log_alphas={})
        self._retune(own)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        if prefix + "q" in state_dict:
            self._held = None
            self._resize(len(state_dict[prefix + "q"]))
            # Release 0.2 stored Q alone.
            state_dict = {prefix + "_extra_state": self.get_extra_state(), **state_dict}
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
