"""Augmentation as batched tensor code, with the distributions of torchvision's per-image transforms.

Images are (batch, height, width, 3) bytes until they are normalised. Randomness arrives as `draws`, uniform
in [0, 1), so that a step is a pure function and is the same on every device.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tal_study.data.sources import CHANNEL_STATISTICS
from tal_study.networks.precomputed import mark
from tal_study.settings.config import RunConfig
from tal_study.training.autoaugment import AutoAugment


class ResizedCrop(nn.Module):
    attempts = 10
    draws = 2 * attempts + 2

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def boxes(self, side: int, draws: Tensor) -> tuple[Tensor, Tensor]:
        """Corners and extents as (batch, 2), x first: the first attempt that fits, else the whole image."""
        area = side * side * (0.08 + 0.92 * draws[:, : self.attempts])
        aspect = torch.exp((2 * draws[:, self.attempts : -2] - 1) * math.log(4 / 3))
        extents = torch.stack([area * aspect, area / aspect], dim=2).sqrt().round()
        extents = F.pad(extents, (0, 0, 0, 1), value=side)
        first = ((extents > 0) & (extents <= side)).all(2).int().argmax(1)
        extent = extents.gather(1, first[:, None, None].expand(-1, 1, 2)).squeeze(1)
        return (draws[:, -2:] * (side - extent + 1)).floor(), extent

    def forward(self, images: Tensor, draws: Tensor) -> Tensor:
        side = images.shape[1]
        corner, extent = (part[..., None] for part in self.boxes(side, draws))
        centres = (torch.arange(self.size, device=images.device) + 0.5) / self.size
        inside = (centres * extent).clamp(min=0.5).minimum(extent - 0.5)
        x, y = ((corner + inside) * (2 / side) - 1).unbind(1)
        grid = torch.stack(torch.broadcast_tensors(x[:, None, :], y[:, :, None]), dim=3)
        resized = F.grid_sample(images.permute(0, 3, 1, 2).float(), grid, align_corners=False)
        return resized.round_().to(torch.uint8).permute(0, 2, 3, 1)


class Crop(nn.Module):
    """Zero-pad by an eighth of the side, which is 4 pixels at 32, and crop back to size."""

    draws = 2

    def forward(self, images: Tensor, draws: Tensor) -> Tensor:
        count, side = images.shape[:2]
        pad = side // 8
        top, left = (draws * (2 * pad + 1)).long().unbind(1)
        windows = F.pad(images, (0, 0, pad, pad, pad, pad)).unfold(1, side, 1).unfold(2, side, 1)
        return windows.permute(0, 1, 2, 4, 5, 3)[torch.arange(count, device=images.device), top, left]


class Flip(nn.Module):
    draws = 1

    @staticmethod
    def applies(draws: Tensor) -> Tensor:
        return draws < 0.5

    def forward(self, images: Tensor, draws: Tensor) -> Tensor:
        return torch.where(self.applies(draws)[..., None, None], images.flip(2), images)


class Brightness(nn.Module):
    draws = 1

    def forward(self, images: Tensor, draws: Tensor) -> Tensor:
        factor = 1 + (2 * draws[..., None, None] - 1) * (63 / 255)
        return (images * factor).clamp_(max=255).to(torch.uint8)


class Cutout(nn.Module):
    """Zero a square of half the side, which is 16 pixels at 32, clipped at the border."""

    draws = 2

    def forward(self, images: Tensor, draws: Tensor) -> Tensor:
        side = images.shape[1]
        offset = torch.arange(side, device=images.device) - (draws * side).long()[..., None]
        rows, columns = ((offset >= -(side // 4)) & (offset < side // 4)).unbind(1)
        return images.masked_fill((rows[:, :, None] & columns[:, None, :])[..., None], 0)


class Pipeline(nn.Module):
    """From cached bytes to a normalised channels-last batch: augmented with `draws`, plain without."""

    scale: Tensor
    shift: Tensor

    def __init__(self, config: RunConfig) -> None:
        super().__init__()
        self.size, self.input_size, self.interpolation = config.image_size, config.input_size, config.interpolation
        self.crops_itself = "resized_crop" in config.augment
        self.transforms: list[nn.Module] = nn.ModuleList(self._transform(name) for name in config.augment)  # type: ignore[assignment]
        self.widths: list[int] = [transform.draws for transform in self.transforms]  # type: ignore[misc]
        statistics = CHANNEL_STATISTICS[config.data_name]
        statistics = config.mean or statistics[0], config.std or statistics[1]
        # Repeated along a whole row, so that the inner loop is long enough to vectorise.
        mean, std = torch.tensor(statistics)[:, None].repeat(1, self.size, 1)
        self.register_buffer("scale", 1 / (255 * std))
        self.register_buffer("shift", -mean / std)

    def _transform(self, name: str) -> nn.Module:
        if name.startswith("autoaugment_"):
            return AutoAugment(name.removeprefix("autoaugment_"), self.size)
        if name == "resized_crop":
            return ResizedCrop(self.size)
        return {"crop": Crop, "flip": Flip, "brightness": Brightness, "cutout": Cutout}[name]()

    def forward(self, images: Tensor, draws: Tensor | None = None) -> Tensor:
        if draws is None or not self.crops_itself:
            start = round((images.shape[1] - self.size) / 2)
            images = images[:, start : start + self.size, start : start + self.size]
        if draws is not None and self.widths:
            for transform, own_draws in zip(self.transforms, draws.split(self.widths, dim=1), strict=True):
                images = transform(images, own_draws)
        floats = images.to(torch.float32, memory_format=torch.contiguous_format)
        batch = floats.mul_(self.scale).add_(self.shift).permute(0, 3, 1, 2)
        if self.input_size is None:
            return batch
        # With `antialias`, the kernel is Pillow's.
        return F.interpolate(batch, self.input_size, mode=self.interpolation, antialias=True)

    def view(self, images: Tensor, flipped: bool) -> Tensor:
        """One of the two looks that an image has where the flip is the only augmentation."""
        return self(images, torch.zeros(len(images), 1, device=images.device) if flipped else None)


class CachedPipeline(Pipeline):
    """From (batch, views, width) cached features to those of the view that `Pipeline` would have made."""

    def forward(self, images: Tensor, draws: Tensor | None = None) -> Tensor:
        if draws is None or not self.widths:
            return mark(images[:, 0])
        return mark(torch.where(Flip.applies(draws), images[:, 1], images[:, 0]))
