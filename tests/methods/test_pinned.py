"""Every method's loss terms and gradients on a fixed batch in task 3, in float64.

`pinned.json` holds what the code computed when it matched the references to 1e-8. A value that is missing
there is printed by its failing test. Changing one that is there changes results, and so needs a new RECIPE_VERSION.
"""

import json
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from support.training import ARMS, new_method

from tal_study import Task

PINNED = Path(__file__).with_name("pinned.json")
VARIANTS = [
    {"method": "icarl", "loss": "tal", "tal.update": "released", "tal.r": 0.5},
    {"method": "icarl", "loss": "tal", "tal.r": 2, "icarl.weight_align": True},
    {"method": "foster", "loss": "ce", "foster.weight_align": True, "foster.logit_align": False},
    {"method": "memo", "loss": "ce", "memo.train_trunk": False},
    {"method": "der", "loss": "tal", "der.aux_weight": 0, "der.weight_align": False},
]
CASES = {
    " ".join(f"{key}={value}" for key, value in case.items()): case
    for case in [*({"method": method, "loss": loss} for method, loss in ARMS), *VARIANTS]
}


def noise(shape, *name):
    """NumPy's legacy generator is frozen, unlike PyTorch's."""
    return torch.from_numpy(np.random.RandomState(zlib.crc32(repr(name).encode())).standard_normal(tuple(shape)))


def measure(settings):
    method, values = new_method({"protocol": "digits", "tal.lambda": 0.9} | settings), {}
    for index in range(3):
        task = Task(index, 3 * index, 3 * index + 3, (5,) * (3 * index) + (40, 50, 60))
        method.criterion.begin_task(task)
        for phase in method.phases(task):
            method.double().eval().requires_grad_(False).zero_grad()
            torch.nn.ModuleList([*phase.trains, method.criterion]).train().requires_grad_()
            trained = {name: weights for name, weights in method.named_parameters() if weights.requires_grad}
            for name, weights in trained.items():
                spread = weights[0].numel() ** -0.5
                weights.data.copy_(spread * noise(weights.shape, index, phase.name, name))
            labels = (task.total - 1 - torch.arange(12) ** 2 // 7 % (task.total if method.uses_memory else 3)).repeat(
                phase.views
            )
            for step in range(2):
                terms = phase.loss(noise((len(labels), 3, 8, 8), index, step), labels)
            if index == 2:
                sum(terms.values()).backward()
                values |= {f"{phase.name} loss {name}": term.item() for name, term in terms.items()}
                for name, weights in trained.items():
                    # A random projection notices a change in any entry.
                    key = f"{phase.name} gradient {name.partition('.')[0]}"
                    values[key] = values.get(key, 0) + (weights.grad * noise(weights.shape, name)).sum().item()
    return values


@pytest.mark.parametrize("case", CASES)
def test_losses_and_gradients_keep_their_values(case, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "float", torch.Tensor.double)  # networks lift bf16 maps to float32
    measured = measure(CASES[case])
    tolerance = 1e-5 if "balanced" in case else 1e-8  # its frequencies are float32
    assert measured == pytest.approx(json.loads(PINNED.read_text()).get(case, {}), rel=tolerance), json.dumps(measured)
