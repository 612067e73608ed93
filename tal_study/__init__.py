"""Study the Temporal-Adjusted Loss (TAL) in class-incremental learning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

if TYPE_CHECKING:
    from tal_study.api import catalog, load, load_model, plan, report, run, status, train, ui
    from tal_study.data.stream import Task
    from tal_study.losses.criterion import Criterion
    from tal_study.losses.distillation import distillation
    from tal_study.losses.tal import TemporalAdjustedLoss
    from tal_study.losses.tal_criterion import TAL
    from tal_study.methods.method import Method, Phase, SingleNetwork
    from tal_study.networks.backbone import Backbone
    from tal_study.networks.frozen import Frozen
    from tal_study.networks.heads import grow_head
    from tal_study.settings.fields import setting
    from tal_study.tuning.trainable import trainable
    from tal_study.util.errors import InputError

__all__ = [
    "TAL",
    "Backbone",
    "Criterion",
    "Frozen",
    "InputError",
    "Method",
    "Phase",
    "SingleNetwork",
    "Task",
    "TemporalAdjustedLoss",
    "catalog",
    "distillation",
    "grow_head",
    "load",
    "load_model",
    "plan",
    "report",
    "run",
    "setting",
    "status",
    "train",
    "trainable",
    "ui",
]

# Names load on first use, so that `--help` pays for nothing and the loss for torch alone.
_HOMES = {
    "Backbone": "networks.backbone",
    "Criterion": "losses.criterion",
    "TAL": "losses.tal_criterion",
    "Frozen": "networks.frozen",
    "InputError": "util.errors",
    "Task": "data.stream",
    "TemporalAdjustedLoss": "losses.tal",
    "distillation": "losses.distillation",
    "grow_head": "networks.heads",
    "trainable": "tuning.trainable",
    "setting": "settings.fields",
    **dict.fromkeys(("Method", "Phase", "SingleNetwork"), "methods.method"),
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'tal_study' has no attribute {name!r}")
    return getattr(import_module(f"tal_study.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return __all__
