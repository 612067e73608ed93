import torch
from hypothesis import given
from hypothesis import strategies as st

from tal_study.storage.metrics import summarise
from tal_study.training.memory import herd, nearest_mean_scores, unit


@given(st.integers(3, 25), st.integers(1, 30), st.integers(0, 1000))
def test_herding_follows_its_definition(count, quota, seed):
    raw = torch.randn(count, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
    features, picks = unit(raw), []
    for k in range(1, min(quota, count) + 1):
        distances = (features.mean(0) - (features + features[picks].sum(0)) / k).norm(dim=1)
        distances[picks] = torch.inf
        picks.append(int(distances.argmin()))
    assert herd(raw, quota) == picks


@given(st.integers(0, 1000))
def test_scores_rank_classes_by_distance(seed):
    features, means = torch.randn(2, 6, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
    ranking = nearest_mean_scores(features, means).argsort(descending=True)
    assert torch.equal(ranking, torch.cdist(unit(features), means).argsort())


def test_forgetting_follows_the_real_task_boundaries():
    def task(correct):
        top1 = 10 * sum(correct) / len(correct)
        per_class = {"images": [10] * len(correct), "head_correct": correct}
        return {"classes": len(correct), "accuracy": {"head_top1": top1, "head_top5": 100}, "per_class": per_class}

    summary = summarise([task([10] * 5), task([5] * 5 + [10] * 5)])
    assert summary == {"head_a_mean": 87.5, "head_a_last": 75, "head_top5_mean": 100, "head_forgetting": 50}
