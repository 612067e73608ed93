"""Whether two ways of computing the same tensors differ by more than rounding."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tal_study.networks.execution import ROUNDING
from tal_study.settings.config import Precision

# The unit of rounding in a convolution: TF32's on a GPU, and bf16's.
_UNIT = {"fp32": 2.0**-11, "bf16": 2.0**-8}
_NOISE_ALLOWED = 3
_MOST_ON_AVERAGE = 0.5  # however noisy the reference is, doing nothing must not pass


def nudged(values: Tensor, precision: Precision) -> Tensor:
    """`values` as other rounding might have left them, with the same strides."""
    generator = torch.Generator(values.device).manual_seed(0)
    noise = torch.randn(values.shape, generator=generator, device=values.device)
    return values.detach().clone().mul_(1 + _UNIT[precision] * noise)


def disagreement(
    candidate: Sequence[Tensor],
    reference: Sequence[Tensor],
    repeat: Sequence[Tensor],
    precision: Precision,
    start: Sequence[Tensor] | None = None,
) -> float:
    """The worst gap from `reference` as a multiple of what is allowed, so up to 1 is agreement.

    `repeat` is known to be right, and shows how far rounding moves each tensor: a ReLU that flips can move a gradient
    by a third in bf16. Gaps count against a tensor's change from `start`, or else against its size.
    """
    norms = []
    origins = start or [tensor.new_zeros(()) for tensor in reference]
    for tensors in zip(candidate, reference, repeat, origins, strict=True):
        ours, right, again, origin = (tensor.detach().float() for tensor in tensors)
        norms.append(torch.stack([part.norm() for part in (ours - right, again - right, right - origin, origin)]))
    gap, noise, size, offset = torch.stack(norms).cpu().unbind(1)
    if not (noise + size).isfinite().all():
        return 0.0  # the training has diverged, which the loop reports
    floor = 1e-6 * offset + 1e-7
    moved = size > floor

    def average_share(gaps: Tensor) -> Tensor:
        return (gaps / size)[moved].clamp(max=1).sum() / moved.sum().clamp(min=1)

    # One repeat can leave a tensor untouched by luck, so none counts as quieter than the average.
    allowed = ROUNDING[precision] * size + _NOISE_ALLOWED * noise.maximum(average_share(noise) * size) + floor
    worst = (gap / allowed).max().maximum(average_share(gap) / _MOST_ON_AVERAGE)
    return float(worst.nan_to_num(torch.inf, torch.inf))
