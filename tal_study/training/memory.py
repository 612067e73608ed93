"""Herding and the nearest-mean classifier."""

import torch
from torch import Tensor


def unit(features: Tensor) -> Tensor:
    return features / (features.norm(dim=-1, keepdim=True) + 1e-8)


def herd(features: Tensor, quota: int) -> list[int]:
    """Pick rows one by one, so that the mean of the picks stays nearest to the mean of all."""
    features = unit(features.cpu().double())
    mean, lengths = features.mean(0), features.square().sum(1)
    missing = torch.zeros_like(mean)  # k·μ − S: what the k-th pick would ideally be
    picks = []
    for _ in range(min(quota, len(features))):
        missing += mean
        # ‖missing − f‖², less the part that is the same for every f
        pick = int((lengths - 2 * (features @ missing)).argmin())
        picks.append(pick)
        lengths[pick] = torch.inf
        missing -= features[pick]
    return picks


def class_mean(features: Tensor) -> Tensor:
    return unit(unit(features).mean(0))


def nearest_mean_scores(features: Tensor, means: Tensor) -> Tensor:
    """Scores that rank the classes as their distances do, nearest highest."""
    return 2 * unit(features) @ means.T - means.square().sum(1)
