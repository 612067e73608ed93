"""The ResNets that are trained from scratch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from torch import Tensor, nn
from torch.nn import functional as F

from tal_study.networks.backbone import Backbone


def _conv_bn(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Sequential:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    nn.init.kaiming_normal_(conv.weight, mode="fan_out", nonlinearity="relu")
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class _PaddedShortcut(nn.Module):
    """Every second row and column, with zero channels appended."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.added = outputs - inputs

    def forward(self, maps: Tensor) -> Tensor:
        # Slicing in memory order keeps the gradient channels-last.
        return F.pad(maps.permute(0, 2, 3, 1)[:, ::2, ::2], (0, self.added)).permute(0, 3, 1, 2)


def _projected_shortcut(inputs: int, outputs: int) -> nn.Module:
    return _conv_bn(inputs, outputs, 1, 2)


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, shortcut: Callable[[int, int], nn.Module]) -> None:
        super().__init__()
        self.first = _conv_bn(inputs, outputs, 3, 1 if inputs == outputs else 2)
        self.second = _conv_bn(outputs, outputs, 3, 1)
        self.shortcut = nn.Identity() if inputs == outputs else shortcut(inputs, outputs)

    def forward(self, maps: Tensor) -> Tensor:
        return self.second(self.first(maps).relu_()).add_(self.shortcut(maps)).relu_()


class _ResNet(Backbone):
    def assemble(
        self, stem: list[nn.Module], widths: list[int], blocks: int, shortcut: Callable[[int, int], nn.Module]
    ) -> None:
        stages = [
            nn.Sequential(*(_Block(width if index else previous, width, shortcut) for index in range(blocks)))
            for previous, width in zip([widths[0], *widths], widths, strict=False)
        ]
        self.trunk = nn.Sequential(*stem, *stages[:-1])
        self.top = stages[-1]
        self.width = widths[-1]


class ResNet8(_ResNet):
    """The CIFAR ResNet with one block per stage."""

    blocks = 1

    def __init__(self, options: object = None) -> None:
        super().__init__(options)
        self.assemble([_conv_bn(3, 16, 3, 1), nn.ReLU(inplace=True)], [16, 32, 64], self.blocks, _PaddedShortcut)


class ResNet20(ResNet8):
    """The CIFAR ResNet with three blocks per stage."""

    blocks = 3


class ResNet32(ResNet8):
    """The CIFAR ResNet with five blocks per stage."""

    blocks = 5


class ResNet18(_ResNet):
    """ResNet-18, with the ImageNet stem or the CIFAR one."""

    @dataclass(frozen=True)
    class Options:
        stem: Literal["imagenet", "cifar"] = "imagenet"

    def __init__(self, options: Options | None = None) -> None:
        super().__init__(options)
        stem: list[nn.Module]
        if self.options.stem == "cifar":
            stem = [_conv_bn(3, 64, 3, 1), nn.ReLU(inplace=True)]
        else:
            # ReLU and max-pooling commute, and after pooling there is a quarter of the work.
            stem = [_conv_bn(3, 64, 7, 2), nn.MaxPool2d(3, 2, 1), nn.ReLU(inplace=True)]
        self.assemble(stem, [64, 128, 256, 512], 2, _projected_shortcut)
