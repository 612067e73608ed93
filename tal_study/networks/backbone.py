"""What a backbone is: a trunk and a last stage, split so that MEMO can share the trunk."""

from typing import Any, Self

from torch import Tensor, nn
from torch.nn import functional as F

from tal_study.networks.component import Component
from tal_study.networks.execution import run_stages


class Backbone(Component):
    """Subclasses set `trunk`, `top` and `width`, the number of channels in the map or vector that `top` returns."""

    trunk: nn.Module
    top: nn.Module
    width: int

    @classmethod
    def for_images(cls, options: Any, side: int) -> Self:
        """A new backbone, for a trial whose network sees images of that side."""
        return cls(options)

    def feature_map(self, images: Tensor) -> Tensor:
        maps = run_stages(self.top, run_stages(self.trunk, images))
        if not isinstance(maps, Tensor) or maps.dim() not in (2, 4) or maps.shape[1] != self.width:
            found = f"shape {tuple(maps.shape)}" if isinstance(maps, Tensor) else f"a {type(maps).__name__}"
            raise ValueError(
                f"{type(self).__name__}.top must return the shape (batch, {self.width}) or "
                f"(batch, {self.width}, rows, columns), since its width is {self.width}, not {found}"
            )
        return maps.float() if maps.dim() == 4 else maps.float()[..., None, None]

    def forward(self, images: Tensor) -> Tensor:
        return pool(self.feature_map(images))

    def map_and_features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        maps = self.feature_map(images)
        return maps, pool(maps)

    @property
    def map_width(self) -> int:
        return self.width

    def take_trunk(self) -> nn.Module:
        """Give up the trunk. From then on the backbone takes the trunk's output in place of images."""
        trunk, self.trunk = self.trunk, nn.Identity()
        return trunk


def pool(maps: Tensor) -> Tensor:
    """Global average pooling. A plain mean would send back a gradient that is not channels-last."""
    return F.avg_pool2d(maps.float(), maps.shape[2:]).flatten(1)
