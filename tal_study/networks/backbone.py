"""What a backbone is: a trunk and a last stage, split so that MEMO can share the trunk."""

from torch import Tensor, nn
from torch.nn import functional as F

from tal_study.networks.component import Component
from tal_study.networks.execution import run_stages


class Backbone(Component):
    """Subclasses set `trunk`, `top` and `width`, the number of channels in the map that `top` returns."""

    trunk: nn.Module
    top: nn.Module
    width: int

    def feature_map(self, images: Tensor) -> Tensor:
        return run_stages(self.top, run_stages(self.trunk, images)).float()

    def forward(self, images: Tensor) -> Tensor:
        return pool(self.feature_map(images))


def pool(maps: Tensor) -> Tensor:
    """Global average pooling. A plain mean would send back a gradient that is not channels-last."""
    return F.avg_pool2d(maps.float(), maps.shape[2:]).flatten(1)
