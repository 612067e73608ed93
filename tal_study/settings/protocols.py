"""Named sets of defaults. What a protocol leaves out comes from `RunConfig`."""

from typing import Any

# λ counts steps. The paper's best, 0.995, remembers 200 of a CIFAR-100 task's 4,660. Short tasks keep that share.
_PAPERS_HORIZON = {"tal.horizon": 0.043}
_CIFAR = {
    "data.name": "cifar100",
    "data.classes": 100,
    "augment": ("crop", "flip", "brightness"),
    "memory.per_class": 20,
}
_SHORT_SCHEDULE = {
    "backbone": "resnet8",
    "batch_size": 32,
    "lr": 0.05,
    "lr_steps": (0.6, 0.8),
    "first_task.lr_steps": (0.6, 0.8),
}
_PHOTOS = {
    "backbone": "resnet18",
    "image_size": 224,
    "crop_ratio": 0.875,
    "augment": ("resized_crop", "flip"),
}
_FROZEN = {
    "method": "replay",
    "backbone": "timm",
    "timm.model": "resnet18.a1_in1k",
    "timm.train": "none",
    "augment": (),
    "lr": 0.01,
    "lr_steps": (0.6, 0.8),
    "first_task.lr_steps": (0.6, 0.8),
    "memory.per_class": 20,
}
_FOOD = {**_PHOTOS, "data.name": "food101", "data.classes": 101, "memory.total": 2000, "order_seed": 1999}
# The authors' release crops ImageNet at the centre, in training too.
_IMAGENET = {**_FOOD, "data.name": "imagenet100", "data.classes": 100, "augment": ("flip",)}

PAPER_PROTOCOLS: dict[str, dict[str, Any]] = {
    f"{name}-{tasks}": {**recipe, "tasks": tasks}
    for name, recipe in (("cifar100", _CIFAR), ("imagenet100", _IMAGENET), ("food101", _FOOD))
    for tasks in (10, 20)
}

PROTOCOLS: dict[str, dict[str, Any]] = {
    "digits": {
        **_SHORT_SCHEDULE,
        **_PAPERS_HORIZON,
        "data.name": "digits",
        "tasks": 5,
        "image_size": 8,
        "epochs": 12,
        "memory.per_class": 5,
        "eeil.hold_statistics": True,  # or fine-tuning on so few images lowers accuracy
    },
    "cifar100-small": {**_CIFAR, **_SHORT_SCHEDULE, "data.classes": 25, "tasks": 5, "epochs": 10},
    "cifar100-frozen": {**_CIFAR, **_FROZEN, "tasks": 10, "input_size": 128},
    **PAPER_PROTOCOLS,
    "images": {
        **_PHOTOS,
        **_SHORT_SCHEDULE,
        **_PAPERS_HORIZON,
        "backbone": "resnet18",
        "epochs": 30,
        "memory.per_class": 20,
    },
    "images-frozen": {
        **_FROZEN,
        **_PAPERS_HORIZON,
        "timm.model": "vit_small_patch14_dinov2.lvd142m",
        "input_size": 224,  # at most: these weights' own 518 pixels are five times as many
        "batch_size": 32,
    },
}
