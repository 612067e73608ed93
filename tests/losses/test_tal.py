import json
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from tal_study import TemporalAdjustedLoss
from tal_study.data.stream import Task
from tal_study.losses.controls import Balanced

lams, updates = st.floats(0.5, 0.999), st.sampled_from(["paper", "released"])
streams = st.lists(st.lists(st.integers(0, 3), min_size=1, max_size=6), min_size=1, max_size=40)


def feed(criterion, labels):
    return criterion(torch.zeros(len(labels), criterion.num_classes, dtype=criterion.q.dtype), torch.tensor(labels))


def gamma(classes, update):
    return 1 if update == "paper" else 1 / (classes - 1)


@given(streams, lams, st.floats(0.1, 5), updates)
def test_q_is_bounded_and_is_the_convolution_of_the_weighted_supervision(batches, lam, r, update):
    criterion, supervision = TemporalAdjustedLoss(4, lam, r, update).double(), []
    for labels in batches:
        share = np.bincount(labels, minlength=4) / len(labels)
        weight = (criterion.q.numpy().clip(0) / criterion.q_max) ** r
        supervision.append(share - gamma(4, update) * (1 - share) * weight)
        feed(criterion, labels)
        assert criterion.q.max() < criterion.q_max
    kernel = lam ** np.arange(len(batches), 0, -1)
    np.testing.assert_allclose(criterion.q, kernel @ supervision, atol=1e-9)


@given(st.integers(1, 60), st.floats(0.5, 0.999), st.floats(1, 5), updates)
def test_of_two_equally_frequent_classes_the_earlier_has_the_smaller_q(count, lam, r, update):
    criterion = TemporalAdjustedLoss(2, lam, r, update).double()
    for label in [0] * count + [1] * count:
        feed(criterion, [label])
    assert criterion.q[0] < criterion.q[1]


@given(st.integers(2, 12), st.floats(0.6, 0.95), st.floats(1, 5), updates)
def test_it_tends_to_cross_entropy_on_balanced_batches(classes, lam, r, update):
    criterion, labels = TemporalAdjustedLoss(classes, lam, r, update).double(), list(range(classes))
    for _ in range(round(12 / (1 - lam))):
        feed(criterion, labels)
    logits = torch.randn(classes, classes, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    labels = torch.tensor(labels)
    assert criterion(logits, labels).item() == pytest.approx(F.cross_entropy(logits, labels).item(), rel=1e-3)


@given(st.integers(2, 1000), st.floats(0.05, 10), updates)
def test_alpha_solves_its_equation(classes, r, update):
    x = TemporalAdjustedLoss(classes, r=r, update=update).alpha ** (-1 / r)
    assert gamma(classes, update) * (1 - 1 / classes) * x**r + x == pytest.approx(1 / classes, rel=1e-9)


def test_value_and_gradient_follow_the_formula():
    criterion = TemporalAdjustedLoss(3, 0.9, 2).double().eval()
    criterion.q.copy_(torch.tensor([4.0, 1.0, -0.5]))
    logits = torch.tensor([[0.3, -1.0, 2.0]], dtype=torch.float64, requires_grad=True)
    negatives = criterion.alpha * (1 / 9) ** 2 * logits[0, 1].exp() + 1e-12 * logits[0, 2].exp()
    expected = -torch.log(logits[0, 0].exp() / (logits[0, 0].exp() + negatives))
    loss = criterion(logits, torch.tensor([0]))
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(*(torch.autograd.grad(value, logits)[0] for value in (loss, expected)))


@pytest.mark.parametrize(
    ("update", "lam", "r", "losses"),
    [
        ("released", 0.995, 1, [0, 0.0483, 1.0231, 2.1982]),
        ("paper", 0.995, 1, [0, 0.0820, 1.3497, 2.2826]),
        ("released", 0.999, 0.2, [0, 1.2922, 1.8217, 2.1525]),
    ],
)
def test_it_gives_the_values_measured_on_the_authors_code(update, lam, r, losses):
    criterion = TemporalAdjustedLoss(10, lam, r, update)
    seen = [feed(criterion, list(range(10)) * 12).item() for _ in range(401)]
    assert [seen[call] for call in (0, 1, 40, 400)] == pytest.approx(losses, abs=1e-4)


def test_it_matches_the_authors_vectors(reference_material):
    vectors = json.loads((reference_material / "reference" / "tal_vectors.json").read_text())
    for root in vectors["alpha"]:
        alpha = TemporalAdjustedLoss(root["num_classes"], r=root["r"], update=root["update"]).alpha
        assert alpha == pytest.approx(root["alpha"], rel=1e-9)
    for case in vectors["cases"]:
        criterion = TemporalAdjustedLoss(1, case["lambda"], case["r"], case["update"]).double()
        for task in case["tasks"]:
            criterion.grow(task["num_classes"])
            for labels in task["label_batches"][:-1]:
                feed(criterion, labels)
            logits = torch.tensor(task["last_logits"], dtype=torch.float64, requires_grad=True)
            loss = criterion(logits, torch.tensor(task["label_batches"][-1]))
            loss.backward()
            ours = {
                "last_loss": loss.item(),
                "last_grad": logits.grad,
                "alpha": criterion.alpha,
                "q_after": criterion.q,
            }
            for key, value in ours.items():
                np.testing.assert_allclose(value, task[key], rtol=1e-4, atol=1e-12)


def test_q_advances_in_train_mode_only_and_survives_growth():
    criterion = TemporalAdjustedLoss(2)
    feed(criterion, [0, 0, 1])
    before = criterion.q.tolist()
    feed(criterion.eval(), [1])
    criterion.grow(3)
    assert criterion.q.tolist() == [*before, 0]
    assert criterion.alpha == pytest.approx(5)


def test_state_loads_into_a_criterion_of_another_size():
    source, target = TemporalAdjustedLoss(7), TemporalAdjustedLoss(2)
    feed(source, [1, 6])
    target.load_state_dict(source.state_dict())
    assert torch.equal(target.q, source.q)
    assert target.alpha == source.alpha


def test_q_stays_float32_under_half_precision():
    criterion = TemporalAdjustedLoss(3, 0.999).half()
    with torch.autocast("cpu", torch.bfloat16):
        loss = criterion(torch.ones(2, 3, dtype=torch.bfloat16), torch.tensor([0, 0]))
    assert (criterion.q.dtype, loss.dtype) == (torch.float32, torch.float32)
    assert criterion.q[0].item() == pytest.approx(0.999)


def test_one_class_has_no_loss():
    criterion = TemporalAdjustedLoss(1)
    assert (feed(criterion, [0, 0]).item(), criterion.alpha) == (0, 1)


def test_a_wrong_width_names_grow():
    with pytest.raises(ValueError, match=r"grow\(5\)"):
        TemporalAdjustedLoss(3)(torch.zeros(1, 5), torch.tensor([0]))


@pytest.mark.parametrize("options", [{"lam": 1}, {"lam": 0}, {"r": 0}, {"r": math.nan}, {"update": "vanilla"}])
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} must"):
        TemporalAdjustedLoss(3, **options)


def test_balanced_softmax_adds_the_log_frequency():
    criterion = Balanced()
    criterion.begin_task(Task(1, 1, 2, (20, 60)))
    assert criterion(torch.zeros(1, 2), torch.tensor([0])).item() == pytest.approx(-math.log(0.25))
