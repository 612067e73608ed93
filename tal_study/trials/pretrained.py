"""What a pretrained backbone settles about a trial: its weights, its preprocessing and its cached features."""

from collections.abc import Mapping
from typing import Any

from tal_study.data.stream import TaskStream
from tal_study.methods.method import Method
from tal_study.networks.timm_backbone import Timm
from tal_study.networks.weights import Weights
from tal_study.settings.config import SMALL_SIDES, RunConfig
from tal_study.settings.fields import build
from tal_study.training.extract import Extraction
from tal_study.util.errors import InputError

# A rate that suits a new head would wipe out pretrained weights.
_FINE_TUNING_RATES = {"sgd": 1e-3, "adamw": 5e-5}


def is_frozen(settings: Mapping[str, Any]) -> bool:
    return settings.get("timm.train") == "none"


def refuse_senseless(settings: Mapping[str, Any], method: type[Method]) -> None:
    if is_frozen(settings) and method.adds_backbones:
        raise InputError(
            f"method: {settings['method']} trains a new backbone for each task, and with timm.train=none they would "
            "all give the same features. Use timm.train=last or all, or a method such as replay or icarl."
        )


def following(weights: Weights, settings: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """`settings`, with the weights' own preprocessing wherever the user has not `given` another."""
    is_small = settings["data.name"] in SMALL_SIDES
    side = settings["input_size"] or weights.side
    if not is_small and not given.get("input_size"):
        side = min(side, weights.side)  # a protocol may spare photos some pixels, but adds none
    if "image_size" in given and not given.get("input_size") and not (is_small and settings["input_size"]):
        side = given["image_size"]
    own: dict[str, Any] = {
        "interpolation": "bicubic" if weights.interpolation == "bicubic" else "bilinear",
        "normalise.mean": tuple(map(float, weights.mean)),
        "normalise.std": tuple(map(float, weights.std)),
    }
    if not is_small:  # small images are kept whole and as they are, and enlarged on their way into the network
        own |= {"image_size": side, "crop_ratio": float(min(1, max(0.5, weights.crop_ratio)))}
    if "lr" not in given:
        own["backbone_lr"] = _FINE_TUNING_RATES[settings["optimiser"]]
    settled = {**settings, **{key: value for key, value in own.items() if given.get(key) is None}}
    settled |= {"timm.weights": weights.hash, "input_size": None if side == settled["image_size"] else side}
    if is_frozen(settings) or settled["backbone_lr"] == settled["lr"]:
        settled["backbone_lr"] = None
    return settled


def extraction_of(
    settings: Mapping[str, Any], config: RunConfig, method: type[Method], stream: TaskStream
) -> Extraction | None:
    """None where the backbone has to see the images in every step."""
    if not (is_frozen(settings) and config.feature_cache and config.has_fixed_views) or method.needs_pixels:
        return None
    options, side = build(Timm.Options, settings, "timm."), config.input_size or config.image_size
    return Extraction(config, stream, settings["timm.weights"], lambda: Timm(options, side))
