"""AutoAugment on a whole batch, where each image follows its own sub-policy."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_GREY = 128
_MOVES = ("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate")
_LOOKUPS = ("Posterize", "Solarize", "Invert", "Brightness")
_ADAPTIVE = ("Equalize", "AutoContrast", "Color", "Contrast", "Sharpness")


class AutoAugment(nn.Module):
    """Every operation becomes a row of tables, so one pass applies a different one to each image.

    The tables come from running torchvision's own operations on a grid of positions and a ramp of values.
    """

    draws = 5  # the sub-policy, then for each of its two operations whether to apply it and its sign
    chance: Tensor
    sources: Tensor
    lookups: Tensor
    kinds: Tensor
    factors: Tensor

    def __init__(self, policy: str, side: int) -> None:
        super().__init__()
        from torchvision.transforms import InterpolationMode, autoaugment

        reference = autoaugment.AutoAugment(autoaugment.AutoAugmentPolicy(policy))
        space = reference._augmentation_space(10, (side, side))
        steps = [step for sub_policy in reference.policies for step in sub_policy]
        # Row 0 does nothing; step i has row 2i + 1, and row 2i + 2 with the opposite sign.
        operations = [("Identity", 0.0)]
        for name, _, level in steps:
            magnitudes, signed = space[name]
            magnitude = 0.0 if level is None else float(magnitudes[level])
            operations += [(name, magnitude), (name, -magnitude if signed else magnitude)]

        def tabulate(names: tuple[str, ...], probe: Tensor, fill: list[float] | None) -> Tensor:
            rows = [
                autoaugment._apply_op(probe, name, magnitude, InterpolationMode.NEAREST, fill)
                if name in names
                else probe
                for name, magnitude in operations
            ]
            return torch.stack(rows).flatten(1).long()

        positions = torch.arange(side * side, dtype=torch.float32).view(1, side, side)
        tables = {
            "chance": torch.tensor([chance for _, chance, _ in steps]),
            "sources": tabulate(_MOVES, positions, [float(side * side)]),  # one past the end is the grey fill
            "lookups": tabulate(_LOOKUPS, torch.arange(256, dtype=torch.uint8).view(1, 16, 16), None),
            "kinds": torch.tensor([[name == kind for kind in _ADAPTIVE] for name, _ in operations]),
            "factors": torch.tensor([1 + size if name in _ADAPTIVE else 1.0 for name, size in operations]),
        }
        for name, table in tables.items():
            self.register_buffer(name, table)

    def forward(self, images: Tensor, draws: Tensor) -> Tensor:
        sub_policy = (draws[:, 0] * (len(self.chance) // 2)).long()
        planes = images.permute(0, 3, 1, 2)
        for position in range(2):
            step = 2 * sub_policy + position
            applied, negative = (
                draws[:, 1 + 2 * position] < self.chance[step],
                draws[:, 2 + 2 * position] < 0.5,
            )
            planes = self.apply_rows(planes, applied * (2 * step + 1 + negative))
        return planes.permute(0, 2, 3, 1)

    def apply_rows(self, planes: Tensor, rows: Tensor) -> Tensor:
        equalize, autocontrast, color, contrast, sharpen = self.kinds[rows].T[..., None, None]
        values = F.pad(planes.flatten(2), (0, 1), value=_GREY).gather(2, self.sources[rows, None].expand(-1, 3, -1))
        values = values.long()

        lookup = torch.where(equalize, _equalized(values), self.lookups[rows, None])
        values = torch.where(autocontrast, _stretched(values), lookup).float().gather(2, values)

        grey = (0.2989 * values[:, :1] + 0.587 * values[:, 1:2] + 0.114 * values[:, 2:]).floor()
        towards = torch.where(color, grey, torch.where(contrast, grey.mean(2, keepdim=True), 0))
        towards = torch.where(sharpen, _smoothed(values.view(planes.shape)).flatten(2), towards)
        factor = self.factors[rows, None, None]
        return (factor * values + (1 - factor) * towards).clamp(0, 255).to(torch.uint8).view(planes.shape)


def _equalized(values: Tensor) -> Tensor:
    histogram = values.new_zeros(*values.shape[:2], 256).scatter_add_(2, values, torch.ones_like(values))
    step = (values.shape[2] - histogram.gather(2, values.amax(2, keepdim=True))) // 255
    lookup = (histogram.cumsum(2) - histogram + step // 2) // step.clamp(min=1)
    return torch.where(step > 0, lookup.clamp(max=255), torch.arange(256, device=values.device))


def _stretched(values: Tensor) -> Tensor:
    low, high = values.aminmax(dim=2, keepdim=True)
    ramp = torch.arange(256, device=values.device)
    return torch.where(high > low, ((ramp - low) * (255 / (high - low).clamp(min=1))).clamp(0, 255).long(), ramp)


def _smoothed(planes: Tensor) -> Tensor:
    """Pillow's smoothing filter, which leaves the border as it is."""
    rows = planes[..., :-2, :] + planes[..., 1:-1, :] + planes[..., 2:, :]
    around = rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]
    smoothed = planes.clone()
    smoothed[..., 1:-1, 1:-1] = ((around + 4 * planes[..., 1:-1, 1:-1]) / 13).round()
    return smoothed
