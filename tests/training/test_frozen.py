import pytest
import torch
from support.training import SHORT, make_run
from torch import nn

from tal_study import Frozen
from tal_study.networks.resnets import ResNet8
from tal_study.settings.config import RunConfig
from tal_study.training.augment import Pipeline
from tal_study.training.frozen_outputs import FrozenOutputs
from tal_study.training.step import Step


def test_a_frozen_copy_computes_what_its_source_does_in_eval_mode():
    backbone, images = ResNet8(), torch.randn(6, 3, 16, 16)
    backbone(images)
    frozen = Frozen(backbone)
    assert not any(isinstance(module, nn.BatchNorm2d) for module in frozen.module.modules())
    torch.testing.assert_close(frozen(images), backbone.eval()(images), atol=1e-4, rtol=1e-4)


def losses_in_task_3(settings, tabulated):
    run, losses, tables = make_run(settings), [], 0
    for index in range(2):
        list(run.begin(run.stream.task(index)))
    images, labels = run.load(run.stream.task(2))
    for phase in run.begin(run.stream.task(2)):
        step = Step(run.method, phase, run.trainer.pipeline, images, labels, run.config, 0)
        step.frozen_outputs.pays &= tabulated
        for size in (16, 16, 5, 1):
            step(torch.randperm(len(images))[:size], torch.rand(size, phase.views, sum(step.pipeline.widths)))
            losses.append(step.totals.clone())
        step.release()
        tables += len(step.frozen_outputs.tables)
    return losses, tables


@pytest.mark.parametrize(("augment", "is_finite"), [("", True), ("flip", True), ("crop,flip", False)])
@pytest.mark.parametrize(("method", "networks"), [("icarl", 1), ("der", 2), ("foster", 3), ("tagfex", 3), ("memo", 0)])
def test_tables_give_the_losses_of_running_the_frozen_networks(method, networks, augment, is_finite):
    settings = SHORT | {"method": method, "augment": augment, "epochs": 3, "crop_ratio": 0.75}
    (looked_up, tables), (computed, _) = (losses_in_task_3(settings, tabulated) for tabulated in (True, False))
    assert tables == (networks if is_finite else 0)
    torch.testing.assert_close(looked_up, computed, rtol=1e-5, atol=1e-4)


CHANGES = {
    "mixed": lambda batch: (batch + batch.roll(1, 0)) / 2,
    "changed in place": lambda batch: batch.mul_(2),
    "differentiated": lambda batch: batch.requires_grad_(),
}


def first_step(frozen, change=lambda batch: batch):
    config = RunConfig(image_size=8)
    images, pipeline = torch.randint(256, (10, 8, 8, 3), dtype=torch.uint8), Pipeline(config)
    outputs, rows = FrozenOutputs(pipeline, images, config), torch.arange(4)
    batch = pipeline(images[rows])
    with outputs.serving(batch, rows, torch.zeros(4, 0)):
        frozen(batch)
        changed = change(batch)
        return len(outputs.tables), changed, frozen(changed)


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_batch_that_a_method_has_changed_is_not_looked_up(change):
    frozen = Frozen(ResNet8())
    tables, changed, features = first_step(frozen, change)
    assert tables == 1
    assert torch.equal(features, frozen(changed))
    assert features.requires_grad == changed.requires_grad


def test_a_network_that_uses_the_statistics_of_its_batch_is_not_looked_up():
    frozen = Frozen(nn.Sequential(nn.Flatten(), nn.BatchNorm1d(192, track_running_stats=False)))
    tables, batch, features = first_step(frozen)
    assert tables == 0 and torch.equal(features, frozen(batch))
