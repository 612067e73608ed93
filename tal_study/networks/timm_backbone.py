"""Any pretrained network of timm's, as a backbone."""

from dataclasses import dataclass
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from tal_study.networks import timm_parts, weights
from tal_study.networks.backbone import Backbone
from tal_study.networks.execution import run_stages
from tal_study.networks.inference import lay_out, with_norms_folded
from tal_study.networks.precomputed import checked
from tal_study.settings.fields import setting


class Timm(Backbone):
    """A pretrained network from timm: frozen, or fine-tuned in its last stage or throughout."""

    @dataclass(frozen=True)
    class Options:
        model: str = setting("resnet18.a1_in1k", in_id=False)  # the weights' hash is, wherever they are kept
        train: Literal["none", "last", "all"] = "all"
        weights: str | None = None

    def __init__(self, options: Options | None = None, side: int | None = None) -> None:
        super().__init__(options)
        found = weights.find(weights.source_of(self.options.model), self.options.weights)
        self.width, self.side, self.trunk = found.width, side or found.side, nn.Identity()
        if self.options.train == "none":
            self.top = Fixed(found, self.side)
            return
        model = found.network(self.side)
        if self.options.train == "last":
            timm_parts.freeze_before_last_stage(model)
        self.top = timm_parts.Pooled(model)

    @classmethod
    def for_images(cls, options: Any, side: int) -> Self:
        return cls(options, side)

    def forward(self, images: Tensor) -> Tensor:
        if images.dim() == 2:
            return checked(images)
        top = self.top.on(images.device) if isinstance(self.top, Fixed) else self.top
        return run_stages(top, images).float()

    def feature_map(self, images: Tensor) -> Tensor:
        return self.map_and_features(images)[0]

    def map_and_features(self, images: Tensor) -> tuple[Tensor, Tensor]:
        model = self._pooled().model
        unpooled = run_stages(timm_parts.Unpooled(model), images)
        return timm_parts.as_map(unpooled, model).float(), model.forward_head(unpooled.float(), pre_logits=True)

    @property
    def map_width(self) -> int:
        return self._pooled().model.num_features

    def take_trunk(self) -> nn.Module:
        trunk, self.top = timm_parts.split_at_last_stage(self._pooled().model, self.side)
        return trunk

    def own_weights(self) -> None:
        """Make a frozen network a part of this module, to be moved, saved and exported with it."""
        if isinstance(self.top, Fixed):
            self.top = self.top.on(torch.device("cpu"))

    def _pooled(self) -> timm_parts.Pooled:
        return self.top.network() if isinstance(self.top, Fixed) else self.top  # type: ignore[return-value]


class Fixed(nn.Module):
    """A network that never changes. Copies share it, checkpoints leave it out, and it loads only if it is run."""

    def __init__(self, found: weights.Weights, side: int) -> None:
        super().__init__()
        self.found, self.side = found, side
        self._loaded: list[timm_parts.Pooled] = []  # a list hides it from nn.Module
        self._device: torch.device | None = None

    def network(self) -> timm_parts.Pooled:
        if not self._loaded:
            network = timm_parts.Pooled(self.found.network(self.side)).eval().requires_grad_(False)
            with torch.autocast("cpu", enabled=False), torch.inference_mode(False):
                self._loaded.append(with_norms_folded(network, timm_parts.probe(self.side)))  # type: ignore[arg-type]
        return self._loaded[0]

    def on(self, device: torch.device) -> timm_parts.Pooled:
        if device != self._device:
            self._device = device
            lay_out(self.network(), device)
        return self.network()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self
