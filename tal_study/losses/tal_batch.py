"""Cross-entropy with weighted negatives, for every form of batch that `F.cross_entropy` takes."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

Reduction = Literal["mean", "sum", "none"]


def as_rows(logits: Tensor, labels: Tensor, ignored: int) -> tuple[Tensor, Tensor, tuple[int, ...]]:
    """Logits as (rows, classes), labels as (rows,) or (rows, classes), and the shape of the unreduced loss."""
    is_soft, given = labels.is_floating_point(), tuple(logits.shape)
    shape = given[:1] + given[2:] if len(given) > 1 else ()
    if not given or labels.shape != (given if is_soft else shape):
        raise ValueError(
            f"logits of shape {given} need integer labels of shape {shape} or probabilities of shape {given}, "
            f"not {labels.dtype} of shape {tuple(labels.shape)}"
        )
    if is_soft and ignored >= 0:
        raise ValueError("ignore_index needs integer labels, as in cross-entropy")
    if len(given) == 1:
        return logits[None], labels[None], shape
    if len(given) > 2:
        logits = logits.movedim(1, -1).flatten(0, -2)
        labels = labels.movedim(1, -1).flatten(0, -2) if is_soft else labels.flatten()
    return logits, labels, shape


def loss_and_counts(
    logits: Tensor, labels: Tensor, log_weights: Tensor, ignored: int, reduction: Reduction, smoothing: float
) -> tuple[Tensor, Tensor]:
    """The loss, and how many rows' worth of positive supervision each class gets from it."""
    if labels.is_floating_point() or smoothing:
        return _soft(logits, labels, log_weights, ignored, reduction, smoothing)
    labels = labels.long()
    columns = labels.clamp(0, logits.shape[1] - 1)  # cross-entropy itself refuses a label that is out of range
    shift = log_weights.expand_as(logits).scatter(1, columns.unsqueeze(1), 0)
    # Adding the float32 shift also lifts half-precision logits to float32.
    loss = F.cross_entropy(logits + shift, labels, ignore_index=ignored, reduction=reduction)
    return loss, torch.zeros_like(log_weights).scatter_add_(0, columns, (labels != ignored).to(log_weights.dtype))


def _soft(
    logits: Tensor, labels: Tensor, log_weights: Tensor, ignored: int, reduction: Reduction, smoothing: float
) -> tuple[Tensor, Tensor]:
    """Like cross-entropy, it is linear in the label: a mixed label gives the same mix of the hard labels' losses."""
    classes, per_label = logits.shape[1], _loss_per_label(logits, log_weights)
    rows: Tensor | int = len(labels)
    if labels.is_floating_point():
        targets = labels.to(per_label.dtype) * (1 - smoothing) + smoothing / classes
    else:
        labels = labels.long().unsqueeze(1)
        is_kept = labels != ignored
        targets = torch.full_like(per_label, smoothing / classes)
        targets = targets.scatter_(1, labels * is_kept, 1 - smoothing + smoothing / classes) * is_kept
        rows = is_kept.sum()
    losses, counts = (targets * per_label).sum(1), targets.detach().sum(0, dtype=log_weights.dtype)
    if 0 <= ignored < classes:
        counts[ignored].zero_()
    if reduction == "none":
        return losses, counts
    return losses.sum() / (rows if reduction == "mean" else 1), counts


def _loss_per_label(logits: Tensor, log_weights: Tensor) -> Tensor:
    """(rows, classes): the loss that each row would have under each label, in O(rows × classes)."""
    shifted = logits + log_weights
    total = shifted.logsumexp(1, keepdim=True)
    # Taking a class's own term out of the total is accurate for all but the largest, whose rest is summed anew.
    top = shifted.argmax(1, keepdim=True)
    rest = shifted.scatter(1, top, torch.finfo(shifted.dtype).min)
    negatives = (total + torch.log1p(-(rest - total).exp())).scatter(1, top, rest.logsumexp(1, keepdim=True))
    return -F.logsigmoid(logits - negatives)
