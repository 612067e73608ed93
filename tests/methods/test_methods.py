from copy import deepcopy

import pytest
import torch
from support.training import ARMS, SHORT, SHORT_CORRECTIONS, make_run, planned, same_state, scores
from torch import nn

from tal_study.data.stream import Task
from tal_study.methods.foster import class_weights
from tal_study.methods.method import Phase
from tal_study.networks.heads import align_weights, linear
from tal_study.settings.config import RunConfig
from tal_study.training.events import TaskResult
from tal_study.training.frozen_outputs import FrozenOutputs
from tal_study.training.loop import learning_rate
from tal_study.training.step import Step
from tal_study.trials.planner import make_method

EVERY_AUGMENTATION = "resized_crop,crop,flip,brightness,autoaugment_cifar10,cutout"


# PyTorch has no meta kernel for the fused update, which changes no shape.
_META_KERNELS = torch.library.Library("aten", "IMPL")
_META_KERNELS.impl("_fused_sgd_.tensor_lr", lambda *_, **__: None, "Meta")


def watch_phases(run):
    """Check, around every phase, that only what it trains changes and how often the criterion is called."""
    fit, calls = run.trainer.fit, []
    run.method.criterion.register_forward_hook(lambda module, *_: calls.append(module.training))

    def watched(task, phase, images, labels):
        moving = [*phase.trains, run.method.criterion]
        modules = dict(run.method.named_modules())
        trained = {name for name, module in modules.items() if any(module in list(m.modules()) for m in moving)}
        before = deepcopy(run.method.state_dict())
        calls.clear()
        fitted = fit(task, phase, images, labels)
        list(fitted)
        steps = (phase.epochs or run.config.epochs) * -(-len(images) // run.config.batch_size)
        assert calls == [True] * steps * (phase.name not in ("compress", "correct") and run.method.uses_criterion)
        for key, value in run.method.state_dict().items():
            owner = key.rpartition(".")[0]
            if owner not in trained:
                assert torch.equal(value, before[key]), f"{key} is frozen in {phase.name}"
            elif key.endswith("running_mean") and phase.holds_statistics:
                assert torch.equal(value, before[key]), f"{key} is held in {phase.name}"
            elif key.endswith(("weight", "running_mean")):
                assert not torch.equal(value, before[key]), f"{key} trains in {phase.name}"
        return fitted

    run.trainer.fit = watched


@pytest.mark.parametrize(("method", "loss"), ARMS)
def test_it_learns_keeps_frozen_parts_steps_without_the_host_and_resumes_exactly(method, loss, monkeypatch):
    settings = SHORT | {"method": method, "loss": loss, "epochs": 3, "batch_size": 24, "tal.lambda": 0.9}
    settings |= SHORT_CORRECTIONS
    unbroken, records, checkpoints = make_run(settings), [], []
    watch_phases(unbroken)
    for event in unbroken:
        if isinstance(event, TaskResult):
            records.append((event.record["accuracy"], event.record["per_class"]))
            checkpoints.append(deepcopy(unbroken.state_dict()))
    assert records[0][0]["head_top1"] > 90
    assert method == "finetune" or records[-1][0]["nme_top1"] > 60  # chance is 17

    resumed = make_run(settings)
    resumed.load_state_dict(checkpoints[1])
    assert scores(resumed) == records[2:]
    assert same_state(resumed.method, unbroken.method)

    monkeypatch.setattr(FrozenOutputs, "_agrees", lambda *_: True)  # read once, before any capture
    blind = make_run(settings | {"augment": "flip" if loss == "balanced" else EVERY_AUGMENTATION}, device="meta")
    for task in map(blind.stream.task, range(2)):
        images, labels = blind.load(task)
        for phase in blind.begin(task):
            step = Step(blind.method, phase, blind.trainer.pipeline, images, labels, blind.config, 1e-4)
            draws = torch.empty(4, phase.views, sum(step.pipeline.widths), device="meta")
            for _ in range(2):  # the second one reads the frozen networks' tables
                step(torch.empty(4, dtype=torch.long, device="meta"), draws)
            step.release()
            assert step.totals.is_meta
            assert len(step.totals) == len(step.names) > 0


RESNET18 = {"backbone": "resnet18", "resnet18.stem": "cifar"}
SINGLE = [464_154, 464_804, 465_454, 470_004]
GROWING = [464_154, 466_799, 470_009, 528_319]


@pytest.mark.parametrize(
    ("method", "extra", "totals", "trainable"),
    [
        *((method, {}, SINGLE, SINGLE) for method in ("icarl", "wa", "eeil", "replay", "finetune")),
        ("der", {}, [464_154, 930_303, 1_397_017, 4_699_855], GROWING),
        ("memo", {}, [464_154, 818_287, 1_172_985, 3_691_711], GROWING),
        ("foster", {}, [464_154, 931_538, 934_128, 952_258], [464_154, 467_384, 469_324, 482_904]),
        ("tagfex", {}, [1_026_602, 1_518_297, 1_985_011, 5_287_849], [1_026_602, 1_054_793, 1_058_003, 1_116_313]),
        ("icarl", RESNET18, *[[11_173_962, 11_179_092, 11_184_222, 11_220_132]] * 2),
        (
            "der",
            RESNET18,
            [11_173_962, 22_363_807, 33_558_249, 112_206_063],
            [11_173_962, 11_194_975, 11_220_585, 11_686_575],
        ),
        (
            "tagfex",
            RESNET18,
            [25_491_594, 38_261_993, 49_456_435, 128_104_249],
            [25_491_594, 27_093_161, 27_118_771, 27_584_761],
        ),
    ],
)
def test_parameter_counts_equal_the_references_in_tasks_1_2_3_and_10(method, extra, totals, trainable):
    trial, _, planner = planned({"protocol": "digits", "backbone": "resnet32", "method": method, **extra})
    network, counted = make_method(planner.schema, trial.settings), []
    for index in range(10):
        phases = network.phases(Task(index, 10 * index, 10 * index + 10, (20,) * (10 * index + 10)))
        trains = next(phases).trains
        # While FOSTER boosts, its student is the same network as its frozen half.
        twice = network.backbone.parameters() if method == "foster" and index else ()
        total = sum(p.numel() for p in network.parameters()) - sum(p.numel() for p in twice)
        counted.append((total, sum(p.numel() for p in nn.ModuleList(trains).parameters())))
        for _ in phases:
            pass
    assert counted[:3] + counted[9:] == list(zip(totals, trainable, strict=True))


def test_weight_alignment_scales_the_new_rows_only():
    head = linear(4, 5)
    old = head.weight[:3].clone()
    align_weights(head, 3)
    assert torch.equal(head.weight[:3], old)
    torch.testing.assert_close(head.weight[3:].norm(dim=1).mean(), old.norm(dim=1).mean())


def test_fosters_class_weights_equal_the_references():
    weights = class_weights((22,) * 90 + (500,) * 10, 0.97)
    assert [weights[0].item(), weights[-1].item()] == pytest.approx([1.0539, 0.5147], abs=1e-4)


def test_tagfex_has_no_merge_or_transfer_loss_on_a_batch_of_old_classes():
    run = make_run(SHORT | {"method": "tagfex"})
    (phase,) = [phase for index in range(2) for phase in run.begin(run.stream.task(index))][1:]
    terms = phase.loss(torch.randn(4, 3, 8, 8), torch.tensor([0, 1, 0, 1]))
    assert (terms["merge"].item(), terms["transfer"].item()) == (0, 0)


def test_the_learning_rate_follows_the_authors_steps():
    def rates(task):
        return [learning_rate(RunConfig(), Task(task, 0, 1, (1,)), Phase("", None, []), e) for e in (59, 60, 79, 80)]

    assert rates(0) == pytest.approx([0.1, 0.01, 0.01, 0.01])
    assert rates(1) == pytest.approx([0.1, 0.1, 0.1, 0.01])


def test_a_seed_fixes_weights_and_batches_whatever_the_loss():
    def first_batch(**changes):
        run, seen = make_run(SHORT | {"augment": "crop,flip"} | changes), []
        weights = deepcopy(run.method.backbone)
        run.method.backbone.register_forward_hook(lambda _, inputs, __: seen.append(inputs[0]))
        next(iter(run))
        return weights, seen[0]

    tal, ce, other = first_batch(loss="tal"), first_batch(loss="ce"), first_batch(seed=1)
    assert same_state(tal[0], ce[0]) and torch.equal(tal[1], ce[1])
    assert not same_state(tal[0], other[0]) and not torch.equal(tal[1], other[1])


def test_bf16_learns_and_keeps_q_in_float32():
    run = make_run(SHORT | {"precision": "bf16", "tasks": 2, "data.classes": 4, "epochs": 3})
    assert scores(run)[-1][0]["nme_top1"] > 70
    assert run.method.criterion.loss.q.dtype == torch.float32
