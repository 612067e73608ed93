import pytest
import torch
from support.training import SHORT, make_run, scores

from tal_study.training.loop import Epoch


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [("steps", [1, 1, 0.1, 0.01]), ("constant", [1] * 4), ("cosine", [1, 0.853553, 0.5, 0.146447])],
)
def test_schedules(schedule, rates):
    run = make_run(SHORT | {"data.classes": 2, "tasks": 1, "epochs": 4, "schedule": schedule})
    assert [event.lr / 0.05 for event in run if isinstance(event, Epoch)] == pytest.approx(rates, abs=1e-6)


@pytest.mark.parametrize("method", ["replay", "memo"])
def test_the_backbone_moves_at_its_own_rate_and_the_head_at_the_trials(method):
    def one_step(**rates):
        run = make_run(
            SHORT | {"method": method, "data.classes": 2, "tasks": 1, "epochs": 1, "batch_size": 999} | rates
        )
        before = {name: value.clone() for name, value in run.method.named_parameters()}
        scores(run)
        return {name: value - before.get(name, 0) for name, value in run.method.named_parameters()}

    plain, slowed = one_step(), one_step(backbone_lr=0.005)
    for name, moved in plain.items():
        torch.testing.assert_close(slowed[name], moved if name.startswith("head") else moved / 10, atol=1e-6, rtol=1e-3)
