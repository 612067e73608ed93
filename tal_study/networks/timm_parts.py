"""The parts of a timm model: its features, its last stage, and the trunk before that."""

from copy import deepcopy
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from tal_study.util.errors import InputError


class Unpooled(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        return self.model.forward_features(images)


class Pooled(Unpooled):
    def forward(self, images: Tensor) -> Tensor:
        return self.model.forward_head(super().forward(images), pre_logits=True)


class _Top(nn.Module):
    """`model` holds nothing from before `layers`."""

    def __init__(self, model: Any, layers: list[str]) -> None:
        super().__init__()
        self.model, self.layers = model, layers

    def forward(self, maps: Tensor) -> Tensor:
        for path in self.layers:
            maps = self.model.get_submodule(path)(maps)
        return self.model.forward_head(maps, pre_logits=True)


def probe(side: int) -> Tensor:
    return torch.rand(1, 3, side, side, generator=torch.Generator().manual_seed(0))


def as_map(unpooled: Tensor, model: Any) -> Tensor:
    """As (batch, channels, height, width). A transformer's tokens become one column."""
    if unpooled.dim() == 3:
        return unpooled.transpose(1, 2)[..., None]
    return unpooled.permute(0, 3, 1, 2) if getattr(model, "output_fmt", "") == "NHWC" else unpooled


def last_stage(model: Any) -> str:
    """The path of the last of timm's own layer groups: `layer4` in a ResNet, the last block in a ViT."""
    from timm.models import group_parameters

    names, unmatched = [name for name, _ in model.named_parameters()], "?"
    named = SimpleNamespace(named_parameters=lambda: ((name, None) for name in (*names, unmatched)))
    groups = group_parameters(named, model.group_matcher(coarse=True))
    stages = [group for group in groups.values() if unmatched not in group]  # the rest is the neck and the head
    if len(stages) < 2:
        raise InputError(f"timm.model: timm names no stages in {type(model).__name__}; train none or all of it")
    parts = min(stages[-1], key=names.index).split(".")
    # The largest module that starts the group and holds nothing from outside it
    paths = (".".join(parts[:length]) for length in range(1, len(parts)))
    whole = (path for path in paths if {name for name in names if name.startswith(f"{path}.")} <= set(stages[-1]))
    return next(whole, ".".join(parts[:-1]))


def _around(model: nn.Module, stage: str) -> tuple[list[str], list[str]]:
    """The paths of the modules before `stage`, and of those from it on, in the order of their definition."""
    before: list[str] = []
    after: list[str] = []
    parts = stage.split(".")
    for depth, part in enumerate(parts):
        names = [name for name, _ in model.get_submodule(".".join(parts[:depth])).named_children()]
        paths, index = [".".join([*parts[:depth], name]) for name in names], names.index(part)
        before, after = before + paths[:index], paths[index + 1 :] + after
    return before, [stage, *after]


def freeze_before_last_stage(model: nn.Module) -> None:
    model.requires_grad_(False)
    for path in _around(model, last_stage(model))[1]:
        model.get_submodule(path).requires_grad_(True)


@torch.no_grad()
def split_at_last_stage(model: Any, side: int) -> tuple[nn.Module, nn.Module]:
    """A trunk and a top that share no weight. timm has no such cut, so a test image must show that it is right."""
    before, after = _around(model, last_stage(model))
    image = probe(side)
    top, layers = deepcopy(model.eval()), []
    expected = Pooled(model)(image)
    for path in after:
        model.get_submodule(path).register_forward_pre_hook(lambda *_, path=path: layers.append(path))
    model.forward_features(image)  # the others belong to the head
    for path in after:
        model.set_submodule(path, nn.Identity())
    for path in before:
        top.set_submodule(path, nn.Identity())
    for name, _ in list(top.named_parameters(recurse=False)):  # such as a class token
        setattr(top, name, None)
    halves = nn.Sequential(Unpooled(model), _Top(top, layers))
    try:
        is_right = torch.allclose(halves(image), expected, atol=1e-5)
    except (TypeError, RuntimeError, AttributeError):
        is_right = False
    if not is_right:
        raise InputError(
            f"timm.model: the last stage of {type(model).__name__} needs more than the output of the one before, "
            "so this method cannot share the trunk. Use another model, or der."
        )
    return halves[0], halves[1]
