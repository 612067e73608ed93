"""The loss in a user's own loop, where cross-entropy stood."""

import io
import subprocess
import sys
from copy import deepcopy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F

from tal_study import TemporalAdjustedLoss


class Saturating(TemporalAdjustedLoss):
    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.sharpness = 3

    def weight(self, x):
        return torch.tanh(self.sharpness * x) ** self.r


class TwoSpeeds(TemporalAdjustedLoss):
    """The kernel λ^t + 2^−t."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.register_buffer("traces", torch.zeros(2, self.num_classes))

    @property
    def q_max(self):
        return super().q_max + 1

    def remember(self, positive, negative):
        for trace, decay in zip(self.traces, (self.lam, 0.5), strict=True):
            trace.add_(positive - negative).mul_(decay)
        self.q.copy_(self.traces.sum(0))


KINDS = [TemporalAdjustedLoss, Saturating, TwoSpeeds]
SKEWED = torch.tensor([0, 0, 0, 0, 1, 1, 2, 3])


def noise(*shape, scale=1):
    return scale * torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def fed(criterion, labels=SKEWED, steps=20, **arguments):
    criterion.double()
    for _ in range(steps):
        criterion(torch.zeros(len(labels), criterion.num_classes, dtype=torch.float64), labels, **arguments)
    return criterion


def assert_same_value_and_gradient(first, second, logits):
    logits.requires_grad_()
    values = first(logits), second(logits)
    torch.testing.assert_close(*values)
    torch.testing.assert_close(*(torch.autograd.grad(value.sum(), logits)[0] for value in values))


@given(st.integers(2, 30), st.floats(0.5, 0.999), st.sampled_from([0.2, 1, 1.5]), st.booleans())
def test_hard_labels_keep_the_bits_of_the_plain_formula(classes, lam, r, is_paper):
    criterion = TemporalAdjustedLoss(classes, lam, r, "paper" if is_paper else "released")
    q, gamma = torch.zeros(classes), 1 if is_paper else 1 / (classes - 1)
    for labels in torch.randint(classes, (6, 11), generator=torch.Generator().manual_seed(0)):
        logits, hot, x = noise(11, classes).float(), F.one_hot(labels, classes), q.clamp(min=0) * ((1 - lam) / lam)
        shift = (torch.xlogy(r, x) + criterion.solve_log_alpha(classes)).clamp(min=torch.tensor(1e-12).log())
        assert torch.equal(criterion(logits, labels), F.cross_entropy(logits + shift * (1 - hot), labels))
        share = hot.sum(0) / 11
        q = (q + share - gamma * (1 - share) * x**r) * lam
        assert torch.equal(criterion.q, q)


@pytest.mark.parametrize("validating", [torch.no_grad, torch.inference_mode])
def test_validation_leaves_q_alone_and_training_goes_on(validating):
    criterion, untouched = fed(TemporalAdjustedLoss(4)), fed(TemporalAdjustedLoss(4))
    untouched.grow(5)
    with validating():
        criterion.grow(5)
        fed(criterion)
        fed(criterion, advance=False)
    assert torch.equal(fed(criterion).q, fed(untouched).q)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("label_smoothing", [0, 0.1])
@pytest.mark.parametrize(
    ("labels", "ignore_index"),
    [
        (torch.arange(4), -100),
        (torch.tensor([0, 1, -100, 2, 3]), -100),
        (torch.tensor([0, 1, 255, 2, 3]), 255),
        (torch.tensor([0, 1, 1, 1, 2, 3]), 1),
        (0.7 * torch.eye(4).double() + 0.3 * torch.eye(4).roll(1, 0).double(), -100),
    ],
    ids=["hard", "padded", "void", "ignored class", "mixup"],
)
def test_at_rest_on_a_balanced_stream_it_is_cross_entropy(labels, ignore_index, label_smoothing, reduction):
    arguments = {"ignore_index": ignore_index, "label_smoothing": label_smoothing, "reduction": reduction}
    built = fed(TemporalAdjustedLoss(4, 0.7, 2, **arguments), labels, 60)
    called = fed(TemporalAdjustedLoss(4, 0.7, 2), labels, 60, **arguments)
    for loss in (lambda z: built(z, labels), lambda z: called(z, labels, **arguments)):
        assert_same_value_and_gradient(loss, lambda z: F.cross_entropy(z, labels, **arguments), noise(len(labels), 4))


@pytest.mark.parametrize("shape", [(4,), (2, 4, 3), (2, 4, 3, 5)])
@pytest.mark.parametrize("is_soft", [False, True])
def test_it_takes_the_shapes_of_cross_entropy(shape, is_soft):
    criterion = fed(TemporalAdjustedLoss(4, 0.7, reduction="none"), torch.arange(4), 60)
    logits, classes = noise(*shape), min(len(shape) - 1, 1)
    labels = logits.cos().softmax(classes) if is_soft else logits.cos().argmax(classes)
    torch.testing.assert_close(criterion(logits, labels), F.cross_entropy(logits, labels, reduction="none"))


@given(st.floats(0, 1), st.sampled_from([0, 1, 30, 1000]), st.integers(0, 20), st.sampled_from([1, 4, 6]))
def test_a_mixed_label_gives_the_mix_of_the_losses(mix, scale, steps, classes):
    first, second = SKEWED % classes, SKEWED.flip(0) % classes
    criterion = fed(TemporalAdjustedLoss(classes, 0.9), first, steps).eval()
    soft = mix * F.one_hot(first, classes).double() + (1 - mix) * F.one_hot(second, classes).double()
    assert_same_value_and_gradient(
        lambda z: criterion(z, soft),
        lambda z: mix * criterion(z, first) + (1 - mix) * criterion(z, second),
        noise(8, classes, scale=scale),
    )


def test_q_follows_the_mass_of_soft_and_smoothed_labels():
    hot = F.one_hot(SKEWED).double().requires_grad_()
    torch.testing.assert_close(fed(TemporalAdjustedLoss(4), hot).q, fed(TemporalAdjustedLoss(4)).q)
    soft = fed(TemporalAdjustedLoss(4), 0.8 * hot + 0.05)
    torch.testing.assert_close(soft.q, fed(TemporalAdjustedLoss(4, label_smoothing=0.2)).q)
    assert not soft.q.requires_grad


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("name", "value"), [("lam", 0.6), ("r", 2), ("r", 0.5), ("update", "released")])
def test_other_settings_keep_the_weights_and_settle_as_if_given_at_first(kind, name, value):
    criterion, settings = fed(kind(4, 0.8)), {"lam": 0.8, name: value}
    weights, loaded, stored = criterion.log_weights(), kind(2, **settings).double(), io.BytesIO()
    torch.save(criterion.state_dict(), stored)
    loaded.load_state_dict(torch.load(io.BytesIO(stored.getvalue()), weights_only=True))
    setattr(criterion, name, value)
    fresh = fed(kind(4, **settings), steps=100)
    highest = (fresh.alpha * fresh.weight(torch.ones(1).double())).log()
    for changed in (criterion, loaded):
        assert (getattr(changed, name), changed.alpha) == (value, fresh.alpha)
        torch.testing.assert_close(changed.log_weights(), weights.clamp(max=highest))
        torch.testing.assert_close(fed(changed, steps=100).q, fresh.q)


def test_a_state_of_q_alone_loads_as_it_is():
    model = torch.nn.ModuleDict({"loss": TemporalAdjustedLoss(1, 0.9, 2)})
    model.load_state_dict({"loss.q": torch.tensor([0.5, 1.25, -0.125])})
    assert model.loss.q.tolist() == [0.5, 1.25, -0.125]
    assert model.loss.alpha == TemporalAdjustedLoss(3, 0.9, 2).alpha


def test_a_refused_setting_changes_nothing():
    criterion = fed(TemporalAdjustedLoss(4))
    weights = criterion.log_weights()
    with pytest.raises(ValueError, match="lam must"):
        criterion.lam = 1
    assert torch.equal(criterion.log_weights(), weights)


@pytest.mark.parametrize(
    ("labels", "arguments", "message"),
    [
        (SKEWED.float(), {}, r"integer labels of shape \(8,\)"),
        (F.one_hot(SKEWED), {}, r"probabilities of shape \(8, 4\)"),
        (F.one_hot(SKEWED).float(), {"ignore_index": 0}, "ignore_index"),
        (SKEWED, {"reduction": "max"}, "reduction must"),
        (SKEWED, {"label_smoothing": 2}, "label_smoothing must"),
        (SKEWED + 1, {}, "4 is out of bounds"),
        (SKEWED - 1, {"label_smoothing": 0.1}, "-1 is out of bounds"),
    ],
)
def test_a_bad_call_is_named_and_leaves_q_alone(labels, arguments, message):
    criterion = TemporalAdjustedLoss(4)
    with pytest.raises((ValueError, IndexError, RuntimeError), match=message):
        criterion(torch.zeros(8, 4), labels, **arguments)
    assert not criterion.q.any()


def test_accumulated_calls_are_one_step_on_the_joint_batch():
    joint = fed(TemporalAdjustedLoss(4, 0.9, reduction="none"))
    split, logits = deepcopy(joint), noise(8, 4)
    for _ in range(3):
        parts = [split(logits[a:b], SKEWED[a:b], advance=b == 8) for a, b in ((0, 1), (1, 6), (6, 8))]
        assert torch.equal(torch.cat(parts), joint(logits, SKEWED))
        assert torch.equal(split.q, joint.q)


RANK = """
import sys, torch
from tal_study import TemporalAdjustedLoss

class Model(torch.nn.Linear):
    def forward(self, inputs, labels, advance):
        return self.criterion(super().forward(inputs), labels, advance=advance)

rank = int(sys.argv[1])
torch.distributed.init_process_group("gloo", store=torch.distributed.FileStore("store", 2), rank=rank, world_size=2)
model = Model(1, 4)
model.criterion = TemporalAdjustedLoss(4, 0.9)
outside, apart = TemporalAdjustedLoss(4, 0.9), TemporalAdjustedLoss(4, 0.9, process_group=None)
parallel = torch.nn.parallel.DistributedDataParallel(model)
labels = torch.tensor([[0, 0, 0], [0, 1, 1, 2, 3]][rank])
for _ in range(20):
    for part, advance in ((labels[:2], False), (labels[2:], True)):
        parallel(torch.ones(len(part), 1), part, advance).backward()
    for criterion in (outside, apart):
        criterion(torch.zeros(len(labels), 4), labels)
torch.save([model.criterion.q, outside.q, apart.q], f"{rank}.pt")
torch.distributed.destroy_process_group()
"""


def test_two_ranks_share_the_q_of_the_joint_batch(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    ranks = [subprocess.Popen([sys.executable, "-c", RANK, rank]) for rank in "01"]
    try:
        assert [rank.wait(120) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    joint = TemporalAdjustedLoss(4, 0.9)
    for _ in range(20):
        joint(torch.zeros(8, 4), SKEWED)
    for rank in "01":
        assert [torch.equal(q, joint.q) for q in torch.load(f"{rank}.pt")] == [True, True, False]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("is_soft", [False, True])
def test_it_reads_nothing_on_the_host(kind, is_soft):
    criterion, logits = kind(4), torch.zeros(8, 4, device="meta", requires_grad=True)
    labels = logits.detach() if is_soft else SKEWED.to("meta")
    criterion(logits, labels, advance=False).backward()
    criterion.r = 2
    criterion(logits, labels, label_smoothing=0.1, ignore_index=-1 if is_soft else 2).backward()
    assert criterion.q.is_meta and logits.grad.shape == (8, 4)


@pytest.mark.parametrize("kind", [Saturating, TwoSpeeds])
@pytest.mark.parametrize("update", ["paper", "released"])
def test_a_variant_is_calibrated_to_cross_entropy_as_it_grows(kind, update):
    criterion = fed(kind(4, 0.7, 2, update))
    criterion.grow(6)
    for criterion.sharpness in (3, 1):
        torch.testing.assert_close(fed(criterion, torch.arange(6), 80).log_weights(), torch.zeros(6).double())
    assert {state.dtype for state in criterion.half().buffers()} == {torch.float64}


def test_a_weight_function_that_cannot_be_calibrated_is_refused():
    class Flat(TemporalAdjustedLoss):
        def weight(self, x):
            return torch.ones_like(x)

    with pytest.raises(ValueError, match="override solve_log_alpha"):
        fed(Flat(4))
