"""The logic around CUDA graphs, with stand-ins for the capture. `python -m benchmarks gpu` checks the real one."""

import itertools
import random
import weakref
from functools import cache

import numpy as np
import pytest
import torch
from support.training import METHODS, SHORT, SHORT_CORRECTIONS, make_run, same_state, scores
from torch.nn import functional as F

from tal_study import TAL, Criterion
from tal_study.networks import execution
from tal_study.training.accelerate import WARM_UP_STEPS
from tal_study.training.step import Step
from tal_study.util.errors import CaptureBroke

SETTINGS = SHORT | {"data.classes": 4, "tasks": 2, "epochs": 1, "batch_size": 50}
CALLS = 0


def faithful(work):
    return work


def stale(work):
    return lambda: None


def doubled(work):
    return lambda: (work(), work())


def never(work):
    pytest.fail("this step must not be captured")


def new_run(capture, criterion=None, **settings):
    run = make_run(SETTINGS | settings)
    run.trainer.acceleration.capture = capture
    run.method.criterion = criterion or run.method.criterion
    return run, run.trainer.acceleration


@cache
def plain_run():
    run = make_run(SETTINGS)
    return scores(run), run.method


def assert_trains_as_without_graphs(run):
    assert scores(run) == plain_run()[0]
    assert same_state(run.method, plain_run()[1])


@pytest.mark.parametrize(("capture", "captured"), [(faithful, 2), (stale, 0), (doubled, 0)])
def test_a_capture_is_used_only_if_it_proves_itself_and_never_changes_the_result(capture, captured):
    run, acceleration = new_run(capture)
    assert_trains_as_without_graphs(run)
    assert acceleration.captured_phases == captured
    assert ["differed" in fallback for fallback in acceleration.fallbacks] == [True] * (not captured)


@pytest.mark.parametrize(("method", "optimiser"), [*((method, "sgd") for method in METHODS), ("icarl", "adamw")])
def test_every_shipped_method_passes_the_checks(method, optimiser):
    # With so large a memory, the phases that correct have enough full batches to be captured.
    settings = SHORT_CORRECTIONS | {"memory.per_class": 50, "bic.hold_out": 0.3} if method in ("bic", "eeil") else {}
    run, acceleration = new_run(faithful, method=method, optimiser=optimiser, lr=0.01, **settings)
    scores(run)
    assert (acceleration.fallbacks, acceleration.captured_phases) == ([], 2 + (method in ("foster", "bic", "eeil")))


def test_after_a_replay_that_differs_the_next_phase_tries_again():
    captures = iter([stale, faithful])
    run, acceleration = new_run(lambda work: next(captures)(work))
    assert_trains_as_without_graphs(run)
    assert (acceleration.captured_phases, len(acceleration.fallbacks)) == (1, 1)


@pytest.mark.parametrize(("capture", "captured"), [(faithful, 1), (stale, 0), (doubled, 0)])
def test_steps_that_round_differently_each_time_keep_their_graph(capture, captured):
    run, acceleration = new_run(capture, backbone="resnet32", precision="bf16")
    generator = torch.Generator().manual_seed(0)
    run.trainer.pipeline.register_forward_hook(
        lambda _, __, batch: batch * (1 + 1e-3 * torch.randn(batch.shape, generator=generator))
    )
    next(iter(run))
    assert acceleration.captured_phases == captured


def test_a_failed_capture_ends_the_attempt():
    def broken(work):
        work()
        raise RuntimeError("operation not permitted when stream is capturing")

    with pytest.raises(CaptureBroke, match=r"phase 'train'.*not permitted"):
        scores(new_run(broken)[0])


def test_warm_up_and_eager_checks_come_before_the_capture_and_on_its_stream():
    events = []

    def capture(work):
        events.append(("capture", torch.cpu.current_stream()))
        return work

    run, _ = new_run(capture)
    run.trainer.pipeline.register_forward_hook(lambda *_: events.append(("step", torch.cpu.current_stream())))
    next(iter(run))
    names, streams = zip(*events, strict=True)
    index = names.index("capture")
    assert index > WARM_UP_STEPS + 1
    assert set(streams[: index + 1]) == {streams[index]} != {torch.cpu.current_stream()}
    assert streams[-1] is torch.cpu.current_stream()


@pytest.mark.parametrize("when", ["warm-up", "capture", "short batch"])
def test_out_of_memory_drops_the_graph_and_the_streams_and_changes_no_result(when, monkeypatch):
    graphs, take_step = weakref.WeakSet(), Step.__call__

    def capture(work):
        def replay():
            work()

        graphs.add(replay)
        work()
        return replay

    def tight(step, rows, *args):
        take_step(step, rows, *args)  # the worst case: all state has changed already
        is_short = len(rows) < step.config.batch_size
        if {"warm-up": execution._overlaps.get(), "capture": graphs, "short batch": graphs and is_short}[when]:
            raise torch.OutOfMemoryError("CUDA out of memory")

    plain_run()
    monkeypatch.setattr(Step, "__call__", tight)
    run, acceleration = new_run(capture)
    assert_trains_as_without_graphs(run)
    assert (acceleration.streams, acceleration.fallbacks) == (False, ["no CUDA graph: out of memory in phase 'train'"])


def test_a_step_that_does_not_fit_at_all_still_fails():
    with pytest.raises(torch.OutOfMemoryError):
        scores(new_run(faithful, loss="faulty:Fault", **{"fault.kind": "memory"})[0])


class Scaled(Criterion):
    graph_safe = True

    def __init__(self, factor):
        super().__init__()
        self.factor, self.steps, self.plain = factor, 0, torch.zeros(())
        self.register_buffer("clock", torch.zeros(()))

    def forward(self, logits, labels):
        return F.cross_entropy(logits, labels) * self.factor(self, labels)


def in_an_attribute(loss, _):
    loss.steps += 1
    return 1 if loss.steps < 10_000 else 0.1


def in_a_global(*_):
    global CALLS
    CALLS += 1
    return 1


def in_a_closure():
    calls = 0

    def factor(*_):
        nonlocal calls
        calls += 1
        return 1

    return factor


def in_a_new_buffer(loss, _):
    loss.clock = loss.clock + 1
    return 1


@pytest.mark.parametrize(
    ("factor", "named"),
    [
        (in_an_attribute, "method.criterion.steps"),
        (in_a_global, "CALLS"),
        (in_a_closure(), "calls"),
        (in_a_new_buffer, "clock"),
        (lambda loss, _: loss.plain.add_(1).sign(), "plain"),
        (lambda *_, counter=itertools.count(1): min(next(counter), 1), "defaults"),  # noqa: B008
        (lambda *_, schedule=(1 for _ in range(10**6)): next(schedule), "defaults"),
        (lambda *_: random.random(), "`random`"),
        (lambda *_: np.random.beta(1, 1), "`numpy.random`"),
        (lambda _, labels: labels.float().mean().item(), "on the host"),
        (lambda _, labels: 1 if labels.any() else 0, "on the host"),
        (lambda _, labels: labels[labels > 0].float().mean(), "on the host"),
        (lambda _, labels: labels.bincount().float().std(), "on the host"),
        (lambda _, labels: labels.unique().float().mean(), "on the host"),
    ],
)
def test_a_plug_in_that_wrongly_declares_itself_safe_is_not_captured(factor, named):
    runs = [new_run(capture, Scaled(factor))[0] for capture in (None, never)]
    for run in runs:
        next(iter(run))
    assert same_state(runs[0].method, runs[1].method)
    assert runs[0].method.criterion.steps == runs[1].method.criterion.steps
    (fallback,) = runs[1].trainer.acceleration.fallbacks
    assert named in fallback


def test_a_plug_in_with_its_schedule_in_a_buffer_is_captured():
    run, acceleration = new_run(faithful, Scaled(lambda loss, _: loss.clock.add_(1).rsqrt() * torch.rand(())))
    next(iter(run))
    assert (acceleration.captured_phases, acceleration.fallbacks) == (1, [])


@pytest.mark.parametrize(("base", "arguments"), [(TAL, ()), (Scaled, (lambda *_: 1,))])
def test_a_plug_in_is_captured_only_if_its_own_class_says_so(base, arguments):
    run, acceleration = new_run(never, type("Mine", (base,), {"__module__": "lab"})(*arguments))
    scores(run)
    assert acceleration.fallbacks == ["no CUDA graph: `graph_safe = True` is not declared by Mine"]
