"""The baseline: the same methods in the usual loop. Per-image PIL transforms, a DataLoader, eager NCHW."""

import time
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision import transforms

from tal_study import Backbone, Frozen, Method, Phase, Task
from tal_study.data.sources import CHANNEL_STATISTICS
from tal_study.settings.config import RunConfig
from tal_study.training.events import Epoch
from tal_study.training.loop import learning_rate


class _CifarBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, outputs // inputs, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)

    def forward(self, maps: Tensor) -> Tensor:
        out = self.bn2(self.conv2(F.relu(self.bn1(self.conv1(maps)), inplace=True)))
        if out.shape != maps.shape:
            maps = F.pad(maps[:, :, ::2, ::2], (0, 0, 0, 0, 0, maps.shape[1]))
        return F.relu(out + maps, inplace=True)


class PlainResNet(Backbone):
    def __init__(self, name: str) -> None:
        super().__init__()
        if name == "resnet18":
            *trunk, self.top, _, _ = torchvision.models.resnet18().children()
            self.trunk, self.width = nn.Sequential(*trunk), 512
            return
        blocks = (int(name.removeprefix("resnet")) - 2) // 6
        widths = [16, *(width for width in (16, 32, 64) for _ in range(blocks))]
        body = [_CifarBlock(*widths[index : index + 2]) for index in range(3 * blocks)]
        stem = [nn.Conv2d(3, 16, 3, 1, 1, bias=False), nn.BatchNorm2d(16), nn.ReLU(inplace=True)]
        self.trunk, self.top, self.width = nn.Sequential(*stem, *body[:-blocks]), nn.Sequential(*body[-blocks:]), 64


def make_conventional(method: Method, config: RunConfig) -> Method:
    """The same method on plain backbones. From here on, this process's frozen copies are plain ones too."""

    def plain_copy(self: Frozen, module: nn.Module) -> None:
        self.module = deepcopy(module).eval().requires_grad_(False).to(memory_format=torch.contiguous_format)

    Frozen.__init__ = plain_copy
    return type(method)(method.options, lambda: PlainResNet(config.backbone), method.criterion)


def _transform(config: RunConfig) -> transforms.Compose:
    known = {
        "resized_crop": transforms.RandomResizedCrop(config.image_size),
        "crop": transforms.RandomCrop(config.image_size, config.image_size // 8),
        "flip": transforms.RandomHorizontalFlip(),
        "brightness": transforms.ColorJitter(brightness=63 / 255),
    }
    steps = [known[name] for name in config.augment]
    if config.crop_ratio < 1 and "resized_crop" not in config.augment:
        steps = [transforms.Resize(config.stored_size), transforms.CenterCrop(config.image_size), *steps]
    return transforms.Compose(
        [*steps, transforms.ToTensor(), transforms.Normalize(*CHANNEL_STATISTICS[config.data_name])]
    )


@dataclass
class _Views(torch.utils.data.Dataset):
    sources: Sequence[Path] | np.ndarray
    labels: list[int]
    transform: transforms.Compose
    views: int

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[list[Tensor], int]:
        source = self.sources[index]
        image = Image.open(source).convert("RGB") if isinstance(source, Path) else Image.fromarray(source)
        return [self.transform(image) for _ in range(self.views)], self.labels[index]


@dataclass
class ConventionalTrainer:
    """Stands where `Trainer` does."""

    method: Method
    config: RunConfig
    files: list[Path] = field(default_factory=list)  # if given, these are decoded in place of the images

    def fit(self, task: Task, phase: Phase, images: Tensor, labels: Tensor) -> Iterator[Epoch]:
        config, device = self.config, labels.device
        self.method.to(device, memory_format=torch.contiguous_format).eval().requires_grad_(False)
        trained = nn.ModuleList([*phase.trains, self.method.criterion]).train().requires_grad_(True)
        optimiser = torch.optim.SGD(trained.parameters(), config.lr, config.momentum, weight_decay=config.weight_decay)
        views = _Views(self.files or images.cpu().numpy(), labels.tolist(), _transform(config), phase.views)
        # On a CPU, loader workers would only take cores from the other trials.
        # They are forked as in a plain script. In this spawned process they would import torch anew each epoch.
        workers: dict[str, Any] = {"num_workers": 8, "multiprocessing_context": "fork"} if labels.is_cuda else {}
        loader = torch.utils.data.DataLoader(views, config.batch_size, shuffle=True, **workers)
        for epoch in range(config.epochs):
            started, total = time.perf_counter(), 0.0
            lr = optimiser.param_groups[0]["lr"] = learning_rate(config, task, phase, epoch)
            for batch, targets in loader:
                terms = phase.loss(torch.cat(batch).to(device), targets.repeat(phase.views).to(device))
                loss: Any = sum(terms.values())
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
                total += loss.item()
            yield Epoch(
                task.index + 1, phase.name, epoch + 1, lr, {"total": total}, time.perf_counter() - started, time.time()
            )
