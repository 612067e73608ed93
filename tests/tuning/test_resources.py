import json
import re
from pathlib import Path

import pytest

from benchmarks.synthetic import fabricate
from tal_study import InputError, plan
from tal_study.data.stream import Task
from tal_study.studies.definition import load_study
from tal_study.studies.oscillation import oscillates
from tal_study.tuning.resources import Node, allot

GPU_CLUSTER = [Node("head", 4, 0), *[Node("worker", 64, 8)] * 8]


@pytest.mark.parametrize(
    ("overrides", "nodes", "expected"),
    [
        ([], [Node("laptop", 8, 0)], (1, 0, "cpu", 8)),
        ([], GPU_CLUSTER, (2, 1, "cuda", 64)),
        (["resources.gpus=0.25"], GPU_CLUSTER, (2, 0.25, "cuda", 256)),
        (["resources.gpus=0.4"], [Node("box", 16, 2)], (2, 0.4, "cuda", 4)),
        (["resources.gpus=0.1"], [Node("box", 4, 1)], (1, 0.1, "cuda", 4)),
        (["resources.gpus=0.25"], [Node("slurm", 8, 4)], (1, 0.5, "cuda", 8)),  # or two cards would idle
        (["device=cpu"], [Node("box", 4, 1)], (1, 0, "cpu", 4)),
    ],
)
def test_allotments(overrides, nodes, expected):
    allotment = allot(load_study("lambda_r", overrides), nodes)
    assert (allotment.cpus, allotment.gpus, allotment.device, allotment.slots(nodes)) == expected


def test_a_request_must_fit_one_node_and_not_their_sum():
    with pytest.raises(InputError, match="more than any node has"):
        allot(load_study("lambda_r", ["resources.cpus=100"]), GPU_CLUSTER)


def test_only_a_cluster_without_any_gpu_is_waited_for():
    study = load_study("lambda_r", ["device=cuda"])
    assert allot(study, [Node("head", 4, 0)], may_grow=True).gpus == 1
    with pytest.raises(InputError, match="more than any node has"):
        allot(study, [Node("laptop", 4, 0)])


def test_the_plan_takes_its_cost_from_finished_trials_or_else_from_timed_steps():
    assert re.fullmatch(r"Cost: about [\d.]+ \w+ and 1\d MB of disk", plan("quickstart").cost)
    fabricate("quickstart", {"seeds": [0]}, Path("out"), lambda _: 50)  # of 5 seconds each
    assert plan("quickstart", {"seeds": range(101)}, "out").cost.startswith("Cost: about 44 minutes")
    assert plan("quickstart", {"seeds": [0]}, "out").cost == ""


@pytest.mark.parametrize("devices", [["NVIDIA H200"], ["NVIDIA H200", "cpu (x86_64)"], []])
def test_trials_from_another_or_an_unknown_device_do_not_set_the_cost(devices):
    fabricate("quickstart", {"seeds": [0]}, Path("out"), lambda _: 50)
    for trial in Path("out/trials").iterdir():
        (trial / "environment.json").write_text(json.dumps([{"device": device} for device in devices]))
        result = json.loads((trial / "result.json").read_text())
        (trial / "result.json").write_text(json.dumps(result | {"seconds": 1e9}))
    assert re.match(r"Cost: about [\d.]+ (s|minutes) ", plan("quickstart", {"device": "cpu"}, "out").cost)


def test_a_slurm_allocation_is_respected(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert plan("quickstart").resources == "1 CPU per trial, 1 at once"


def test_on_cifar_100_the_papers_rule_oscillates_at_r_one_half():
    last = Task(9, 90, 100, (20,) * 90 + (500,) * 10)
    cells = [(lam, r, "paper") for r in (0.5, 1, 2) for lam in (0.99, 0.995, 0.999)]
    assert oscillates(last, 128, [*cells, (0.995, 1, "released")]) == [True] * 3 + [False] * 7
