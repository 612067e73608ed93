"""What a method can choose for a phase."""

from copy import deepcopy

import pytest
import torch
from support.training import SHORT, make_run
from torch import nn

from tal_study import Phase
from tal_study.training.events import Epoch
from tal_study.training.optimisers import OPTIMISERS


@pytest.mark.parametrize(
    ("name", "stock"),
    [
        ("sgd", lambda weights: torch.optim.SGD(weights, 0.1, 0.8, weight_decay=0.01)),
        ("adamw", lambda weights: torch.optim.AdamW(weights, 0.1, (0.8, 0.999), weight_decay=0.01)),
    ],
)
def test_optimisers_step_as_pytorchs_own_do(name, stock):
    layer = nn.Linear(3, 2)
    twin = deepcopy(layer)
    ours, theirs = OPTIMISERS[name](list(layer.parameters()), 0.8, 0.01), stock(twin.parameters())
    ours.lr.fill_(0.1)
    for inputs in torch.randn(4, 5, 3):
        (layer(inputs).square().sum() + twin(inputs).square().sum()).backward()
        ours.update()
        theirs.step()
        theirs.zero_grad()
    torch.testing.assert_close(layer.state_dict(), twin.state_dict())


def test_a_phase_chooses_its_images_length_and_rate():
    run, seen = make_run(SHORT | {"method": "replay", "tasks": 1}), []
    method = run.method

    def loss(images, labels):
        seen.extend(labels.tolist())
        return method.classify(images, labels)

    def phases(task):
        method.grow(task)
        few = lambda images: torch.cat([images.herded(1, 3), images.herded(4, 2)])  # noqa: E731
        yield Phase("few", loss, [method.head], images=few, epochs=4, lr=0.5, lr_steps=(0.5,), optimiser="adamw")

    method.phases = phases
    assert [event.lr for event in run if isinstance(event, Epoch)] == pytest.approx([0.5, 0.5, 0.05, 0.05])
    assert sorted(seen) == [1] * 12 + [4] * 8


@pytest.mark.parametrize("method", ["icarl", "foster", "der", "memo"])
def test_a_layer_that_the_user_froze_stays_frozen_and_the_rest_trains(method):
    run = make_run(SHORT | {"method": method, "epochs": 1})
    owner = run.method if method == "memo" else getattr(run.method, "backbone", None) or run.method.branches[0]
    owner.trunk[0].requires_grad_(False)
    before = deepcopy(owner.trunk)
    list(run)
    trunks = [module.trunk for module in run.method.modules() if isinstance(getattr(module, "trunk", 0), nn.Sequential)]
    for trunk in trunks:
        torch.testing.assert_close(trunk[0].state_dict(), before[0].state_dict(), rtol=0, atol=0)
        assert not torch.equal(trunk[2][0].first[0].weight, before[2][0].first[0].weight)
    assert trunks
