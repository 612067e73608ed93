"""The settings of one trial, apart from the options of its method, loss and backbone."""

from dataclasses import dataclass
from typing import Literal

from tal_study.settings.fields import setting

Augmentation = Literal[
    "resized_crop", "crop", "flip", "brightness", "autoaugment_cifar10", "autoaugment_imagenet", "cutout"
]
Interpolation = Literal["bilinear", "bicubic"]
Precision = Literal["fp32", "bf16"]
OptimiserName = Literal["sgd", "adamw"]
MAX_SEED = 2**32 - 1

# These say where and how a trial runs, not what it computes, so they stay out of its id.
PLACEMENT_KEYS = ("protocol", "data.root", "device", "compile", "cuda_graph", "feature_cache", "checkpoint_minutes")
# The data sets whose images all have one small side.
SMALL_SIDES = {"digits": 8, "cifar100": 32}


@dataclass(frozen=True)
class RunConfig:
    protocol: str = ""
    data_name: Literal["digits", "cifar100", "imagenet100", "food101", "images"] = setting("images", "data.name")
    data_root: str | None = setting(None, "data.root")
    data_classes: int | None = setting(None, "data.classes", least=1)
    data_imbalance: float | None = setting(None, "data.imbalance", least=1)
    split: Literal["test", "validation"] = "test"
    tasks: int | tuple[int, ...] | None = setting(None, least=1)
    order_seed: int | Literal["seed"] | None = setting(1993, least=0, most=MAX_SEED)
    seed: int = setting(0, least=0, most=MAX_SEED)

    method: str = "icarl"
    loss: str = "tal"
    backbone: str = "resnet32"
    memory_per_class: int | None = setting(None, "memory.per_class", least=1)
    memory_total: int | None = setting(None, "memory.total", least=1, excludes="memory.per_class")

    image_size: int = setting(32, least=8, most=1024)
    crop_ratio: float = setting(1.0, least=0.5, most=1)
    augment: tuple[Augmentation, ...] = ()
    input_size: int | None = setting(None, least=8, most=1024)  # resized to this on the way into the network
    interpolation: Interpolation = "bilinear"
    mean: tuple[float, float, float] | None = setting(None, "normalise.mean", least=0, most=1)
    std: tuple[float, float, float] | None = setting(None, "normalise.std", above=0)

    epochs: int = setting(100, least=1, most=100_000)
    batch_size: int = setting(128, least=1, most=65_536)
    optimiser: OptimiserName = "sgd"
    lr: float = setting(0.1, above=0)
    backbone_lr: float | None = setting(None, above=0)
    schedule: Literal["steps", "cosine", "constant"] = "steps"
    momentum: float = setting(0.9, least=0, below=1)
    lr_steps: tuple[float, ...] = setting((0.8,), above=0, most=1)
    weight_decay: float = setting(2e-4, least=0)
    first_lr_steps: tuple[float, ...] = setting((0.6,), "first_task.lr_steps", above=0, most=1)
    first_weight_decay: float = setting(5e-4, "first_task.weight_decay", least=0)
    precision: Precision = "fp32"

    device: str = "auto"
    compile: bool | None = None
    cuda_graph: bool = True
    feature_cache: bool = True
    checkpoint_minutes: float = setting(10.0, least=0)

    @property
    def stored_size(self) -> int:
        """The side of the cached square, of which evaluation sees the central `image_size`."""
        return round(self.image_size / self.crop_ratio)

    @property
    def stored_interpolation(self) -> Interpolation:
        """Images that are cached as they are need no second copy for another interpolation."""
        return "bilinear" if SMALL_SIDES.get(self.data_name) == self.stored_size else self.interpolation

    @property
    def has_fixed_views(self) -> bool:
        return self.augment in ((), ("flip",))
