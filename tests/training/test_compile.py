"""Compiled backbones, with stand-ins for the compiler. `python -m benchmarks gpu` checks the real one."""

import os

import pytest
import torch
from support.commands import accuracies, tal_study, trials_in
from support.training import SHORT, make_run, same_state, scores

import tal_study as package
from benchmarks import gpu
from tal_study.networks import execution
from tal_study.training import accelerate
from tal_study.training.events import TaskResult

SETTINGS = SHORT | {"data.classes": 4, "tasks": 2, "epochs": 1}


def with_gradient(factor):
    def call(stages, maps):
        output = stages(maps)
        return output.detach() + factor * (output - output.detach())

    return call


def losing_one_gradient(stages, maps):
    name, weight = next(stages.named_parameters())
    return torch.func.functional_call(stages, {name: weight.detach() + 0 * weight}, maps)


def losing_the_inputs_gradient(stages, maps):
    return stages(maps.detach() + 0 * maps)


def losing_batch_statistics(stages, maps):
    return torch.func.functional_call(stages, {name: kept.clone() for name, kept in stages.named_buffers()}, maps)


def rounding_otherwise(stages, maps):
    return stages(maps.flip(0)).flip(0)


FAULTS = {
    "zero": with_gradient(0),
    "doubled": with_gradient(2),
    "nan": lambda stages, maps: stages(maps) + 0 * (maps - maps.detach()).sum().abs().sqrt(),
    "one weight": losing_one_gradient,
    "input": losing_the_inputs_gradient,
    "statistics": losing_batch_statistics,
}


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_compilation_is_given_up_and_leaves_no_trace(fault, precision, monkeypatch):
    monkeypatch.setattr(execution, "_compiled_call", lambda: FAULTS[fault])
    settings = SETTINGS | {"precision": precision, "batch_size": 128}
    plain, compiled = make_run(settings), make_run(settings | {"compile": True})
    for run in (plain, compiled):
        next(iter(run))
    assert same_state(compiled.method, plain.method)
    (fallback,) = compiled.trainer.acceleration.fallbacks
    assert fallback.startswith("not compiled: compiled outputs or gradients differed")


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_other_rounding_is_no_fault(precision, monkeypatch):
    monkeypatch.setattr(execution, "_compiled_call", lambda: rounding_otherwise)
    run = make_run(SETTINGS | {"backbone": "resnet32", "precision": precision, "compile": True, "batch_size": 128})
    scores(run)
    assert run.trainer.acceleration.fallbacks == []


def test_the_check_is_no_extra_step_for_a_plug_in_or_its_dropout(monkeypatch):
    monkeypatch.setattr(execution, "_compiled_call", lambda: execution._call)
    runs, calls = [make_run(SETTINGS | {"compile": compiled}) for compiled in (False, True)], []
    for run in runs:
        run.method.backbone.top.append(torch.nn.Dropout())
        run.method.criterion.register_forward_hook(lambda *_, run=run: calls.append(run))
    assert scores(runs[0]) == scores(runs[1])
    assert same_state(runs[0].method, runs[1].method)
    assert calls.count(runs[0]) == calls.count(runs[1])
    assert runs[1].trainer.acceleration.fallbacks == []


@pytest.mark.parametrize("case", gpu.CASES)
def test_the_gpu_benchmark_fails_every_case_if_the_trunk_gets_no_gradient(case, monkeypatch):
    monkeypatch.setattr(accelerate, "compile_problem", lambda *_: None)  # or the trial would mend it first
    settings = SETTINGS | {"compile": True, "batch_size": 8, "lr": 0.002} | gpu.CASES[case]
    excess = []
    for factor in (1, 0):

        def call(stages, maps, factor=factor):
            return with_gradient(factor if maps.shape[1] <= 3 else 1)(stages, maps)

        monkeypatch.setattr(execution, "_compiled_call", lambda call=call: call)
        excess.append(gpu.gradient_excess(make_run(settings)))
    assert excess[0] < 1 < excess[1]


def test_the_gpu_benchmark_leaves_alone_the_generator_that_a_graph_watches(monkeypatch):
    states, call = set(), accelerate.AcceleratedStep.__call__

    def watched(*args):
        states.add(torch.get_rng_state().numpy().tobytes())
        call(*args)

    monkeypatch.setattr(accelerate.AcceleratedStep, "__call__", watched)
    gpu.gradient_excess(make_run(SETTINGS | {"batch_size": 8}))
    assert len(states) == 1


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
