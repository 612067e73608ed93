"""Post-hoc logit adjustment."""

import pytest
import torch
from support.training import SHORT, make_run

from tal_study.storage.metrics import summarise
from tal_study.training.evaluate import rows_and_labels
from tal_study.training.events import TaskResult


def records(run):
    return [event.record for event in run if isinstance(event, TaskResult)]


def test_it_takes_the_log_prior_of_the_tasks_images_from_the_logits():
    run = make_run(SHORT | {"method": "replay", "loss": "ce", "epochs": 4})
    tasks = records(run)
    rows, labels = rows_and_labels(run.stream.scored_rows)
    counts = torch.tensor([5, 5, 5, 5, *map(len, run.stream.train_rows[4:])])
    with torch.no_grad():
        logits = torch.cat([run.method(images)[0] for images in run.evaluator.batches(rows)])
    right = (logits - (counts / counts.sum()).log()).argmax(1) == labels
    last = tasks[-1]["accuracy"]
    assert last["adjusted_top1"] == pytest.approx(100 * right.double().mean().item())
    assert last["adjusted_top1"] > last["head_top1"]

    summary = summarise(tasks)
    assert summary["adjusted_a_last"] == last["adjusted_top1"]
    assert summary["adjusted_a_mean"] == pytest.approx(sum(task["accuracy"]["adjusted_top1"] for task in tasks) / 3)
    del tasks[0]["accuracy"]["adjusted_top1"]  # as if an earlier release had trained it
    assert summarise(tasks).keys() == summary.keys() - {"adjusted_a_mean", "adjusted_a_last"}


@pytest.mark.parametrize("arm", [{"loss": "tal"}, {"loss": "balanced"}, {"method": "finetune"}], ids=str)
def test_other_losses_and_a_method_without_memory_have_none(arm):
    tasks = records(make_run(SHORT | {"epochs": 1, "data.classes": 4, "tasks": 2} | arm))
    assert not [name for task in tasks for name in task["accuracy"] if name.startswith("adjusted")]
