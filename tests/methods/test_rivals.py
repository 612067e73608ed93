"""What BiC, WA and EEIL do beyond the tests that all methods share."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import images
from support.training import SHORT, SHORT_CORRECTIONS, TINY_IMAGES, make_run, planned, scores
from torch.nn import functional as F

from tal_study import InputError, Task, train
from tal_study.data.held_out import HeldOutStream
from tal_study.data.stream import TaskStream
from tal_study.settings.config import RunConfig

QUICK = SHORT | SHORT_CORRECTIONS | {"epochs": 1}


def stream_of(sizes, **memory):
    """Two classes to a task, with `sizes` training images."""
    rows = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    dataset = SimpleNamespace(classes=sizes, rows_by_class=rows, train_count=sum(sizes), fingerprint="")
    return TaskStream(dataset, RunConfig(tasks=len(sizes) // 2, order_seed=None, **memory))


def watched(run):
    """Each phase's name, task, images, labels and the criterion's buffers, as the run goes."""
    fit, seen = run.trainer.fit, []

    def watching(task, phase, images, labels):
        buffers = {name: value.clone() for name, value in run.method.criterion.named_buffers()}
        seen.append(SimpleNamespace(name=phase.name, task=task, images=images, labels=labels, buffers=buffers))
        return fit(task, phase, images, labels)

    run.trainer.fit = watching
    return seen


@given(st.lists(st.integers(2, 90), min_size=6, max_size=6), st.integers(2, 60), st.booleans(), st.floats(0.01, 0.5))
def test_a_hold_out_is_balanced_fits_in_the_memory_and_is_never_trained_on(sizes, quota, is_total, share):
    whole = stream_of(sizes, **({"memory_total": 6 * quota} if is_total else {"memory_per_class": quota}))
    stream = HeldOutStream(whole, share)
    trained = set(np.concatenate(stream.train_rows))
    for task in map(stream.task, range(3)):
        held = stream.held_out_rows(task)
        (count,) = set(map(len, held))
        assert count >= 1 and min(task.counts) >= 1
        assert count + stream.quota(task.total) <= whole.quota(task.total)
        assert trained.isdisjoint(np.concatenate(held))


@pytest.mark.parametrize(("quota", "held"), [(2, 1), (5, 1), (20, 2), (70, 7), (71, 8)])
def test_a_tenth_of_the_quota_is_held_out(quota, held):
    stream = HeldOutStream(stream_of([100] * 4, memory_per_class=quota), 0.1)
    assert stream.task(1).counts == (quota - held,) * 2 + (100 - held,) * 2


def test_bic_refuses_a_memory_or_a_class_with_no_image_to_spare(tmp_path):
    with pytest.raises(InputError, match="1 per class leaves it no exemplar"):
        planned(SHORT | {"method": "bic", "memory.per_class": 1})
    images.split_folders(tmp_path / "photos", list("ab"), train=1, test=1)
    with pytest.raises(InputError, match="has only 1"):
        planned(TINY_IMAGES | {"method": "bic", "data.root": "photos"})


def test_bic_corrects_on_images_that_its_network_never_saw():
    run = make_run(QUICK | {"method": "bic", "loss": "balanced"})
    seen = watched(run)
    list(run)
    trained, held = (
        {image.numpy().tobytes() for phase in seen if phase.name == name for image in phase.images}
        for name in ("train", "correct")
    )
    assert len(held) == 6 and trained.isdisjoint(held)
    assert [len(rows) for rows in run.exemplars] == [4] * 6


def test_bics_corrections_each_keep_to_their_own_classes():
    run = make_run(QUICK | {"method": "bic", "loss": "ce"})
    list(run)
    corrections, batch = run.method.corrections, torch.randn(3, 3, 8, 8)
    scale = torch.cat([torch.ones(1), *(each.scale for each in corrections)]).repeat_interleave(2)
    shift = torch.cat([torch.zeros(1), *(each.shift for each in corrections)]).repeat_interleave(2)
    logits, features = run.method(batch)
    assert shift[2:].all()
    torch.testing.assert_close(logits, scale * run.method.head(features) + shift)
    torch.testing.assert_close(run.method.uncorrected(batch)[:, :4], logits[:, :4], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("method", ["bic", "eeil"])
def test_the_correction_raises_accuracy(method):
    accuracy, _ = scores(make_run(SHORT | {"method": method, "loss": "ce", "epochs": 4, "bic.epochs": 50}))[-1]
    assert accuracy["head_top1"] > accuracy["uncorrected_top1"] + 5
    assert accuracy["adjusted_top1"] == accuracy["head_top1"]  # the last phase's images are balanced


@pytest.mark.parametrize("method", ["bic", "eeil"])
def test_a_loss_has_the_counts_of_each_phases_images(method):
    run = make_run(QUICK | {"method": method, "loss": "balanced"})
    seen = watched(run)
    list(run)
    assert len(seen) == 5
    for phase in seen:
        shares = phase.labels.bincount() / len(phase.labels)
        torch.testing.assert_close(phase.buffers["log_frequency"].exp(), shares)
    assert seen[-1].labels.bincount().tolist() == [{"bic": 1, "eeil": 5}[method]] * 6


def test_tal_keeps_its_state_from_one_phase_to_the_next():
    criterion = make_run(SHORT).method.criterion
    criterion.begin_task(Task(0, 0, 2, (9, 1)))
    criterion(torch.zeros(4, 2), torch.tensor([0, 0, 0, 1]))
    criterion.lowest_q[1] = -1
    before = {name: values.tolist() for name, values in criterion.per_class().items()}
    criterion.begin_task(Task(0, 0, 2, (1, 1)))
    assert {name: values.tolist() for name, values in criterion.per_class().items()} == before


def test_wa_weighs_its_terms_by_the_old_classes_share_and_aligns_the_head():
    run = make_run(QUICK | {"method": "wa", "loss": "ce"})
    list(run)
    lengths = run.method.head.weight.norm(dim=1)
    torch.testing.assert_close(lengths[4:].mean(), lengths[:4].mean())
    logits, labels = torch.zeros(1, 6), torch.tensor([0])
    terms = run.method.taught_loss(logits, labels, logits[:, :4])
    assert [term.item() for term in terms.values()] == pytest.approx([np.log(6) / 3, 2 * np.log(4) / 3])


@pytest.mark.parametrize("taught_tasks", [2, 3])
def test_eeil_distils_each_task_that_its_teacher_knows_apart(taught_tasks):
    run = make_run(SHORT | {"method": "eeil", "loss": "ce"})
    for index in range(3):
        list(run.begin(run.stream.task(index)))
    logits, taught = torch.randn(2, 5, 6)
    pairs = list(zip(logits.split(2, dim=1), taught.split(2, dim=1), strict=True))[:taught_tasks]
    expected = sum(F.cross_entropy(own / 2, (theirs / 2).softmax(1)) for own, theirs in pairs)
    terms = run.method.taught_loss(logits, torch.arange(5), taught[:, : 2 * taught_tasks])
    torch.testing.assert_close(terms["distill"], expected)


@pytest.mark.parametrize("method", ["bic", "wa", "eeil"])
def test_cached_features_stand_in_for_the_images(tmp_path, local_model, method):
    images.split_folders(tmp_path / "photos", list("abcd"), train=5, side=40)
    settings = {"protocol": "images-frozen", "data.root": "photos", "timm.model": local_model("test_resnet")}
    trial = train(settings | SHORT_CORRECTIONS | {"method": method, "image_size": 32, "epochs": 1}, "out", quiet=True)
    assert trial.status == "done", trial.result
    assert trial.epochs[-1]["phase"] == {"bic": "correct", "wa": "train", "eeil": "balance"}[method]
