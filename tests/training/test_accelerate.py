"""The logic around CUDA graphs, with stand-ins for the capture. `python -m benchmarks gpu` checks the real one."""

import os

import pytest
import torch
from support.commands import accuracies, tal_study, trials_in
from support.training import SHORT, make_run, same_state, scores

import tal_study as package
from tal_study.networks import execution
from tal_study.training.incremental import TaskResult

SETTINGS = SHORT | {"data.classes": 4, "tasks": 2, "epochs": 1}


def faithful(work):
    return work


def broken_midway(work):
    work()
    raise RuntimeError("operation not permitted when stream is capturing")


def stale(work):
    return lambda: None


def doubled(work):
    return lambda: (work(), work())


@pytest.mark.parametrize(
    ("capture", "reason"), [(faithful, None), (broken_midway, "failed"), (stale, "differed"), (doubled, "differed")]
)
def test_a_capture_is_used_only_if_it_proves_itself_and_never_changes_the_result(capture, reason):
    plain, captured = make_run(SETTINGS), make_run(SETTINGS)
    acceleration = captured.trainer.acceleration
    acceleration.capture = capture
    assert scores(captured) == scores(plain)
    assert same_state(captured.method, plain.method)
    assert acceleration.captured_phases == (0 if reason else 2)
    assert [reason in fallback for fallback in acceleration.fallbacks] == [True] * bool(reason)


@pytest.mark.parametrize("method", ["icarl", "memo", "tagfex"])
def test_backbones_trace_whole_and_are_not_compiled_again_in_later_tasks(method, monkeypatch):
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    compiled = torch.compile(execution._call, backend=backend, dynamic=False, fullgraph=True)
    monkeypatch.setattr(execution, "_compiled_call", lambda: compiled)
    run = make_run(SHORT | {"method": method, "epochs": 1, "compile": True})
    counts = [len(graphs) for event in run if isinstance(event, TaskResult)]
    assert run.trainer.acceleration.fallbacks == []
    assert 0 < counts[1] == counts[2] <= 4


def test_without_a_compiler_it_runs_plainly_and_records_why(tmp_path):
    environment = os.environ | {"CXX": "no-such-compiler", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "inductor")}
    words = [f"{key}={value}" for key, value in SETTINGS.items()]
    tal_study("train", *words, "compile=true", "--out", "compiled", env=environment)
    package.train(SETTINGS, "plain", quiet=True)
    assert accuracies("compiled") == accuracies("plain")
    assert trials_in("compiled")[0].tasks[-1]["fallbacks"][0].startswith("not compiled")
