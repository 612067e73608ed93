"""Study the Temporal-Adjusted Loss (TAL) in class-incremental learning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

if TYPE_CHECKING:
    from tal_study.api import catalog, load, plan, report, run, status, train, ui
    from tal_study.core.backbones import Backbone
    from tal_study.core.criteria import TAL, Criterion
    from tal_study.core.frozen import Frozen
    from tal_study.core.layers import distillation, grow_head
    from tal_study.core.method import Method, Phase, SingleNetwork
    from tal_study.core.tal import TemporalAdjustedLoss
    from tal_study.data.stream import Task
    from tal_study.errors import InputError
    from tal_study.settings.fields import setting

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
    "plan",
    "report",
    "run",
    "setting",
    "status",
    "train",
    "ui",
]

# Names load on first use, so that `--help` pays for nothing and the loss for torch alone.
_HOMES = {
    "Backbone": "core.backbones",
    "Criterion": "core.criteria",
    "TAL": "core.criteria",
    "Frozen": "core.frozen",
    "TemporalAdjustedLoss": "core.tal",
    "Task": "data.stream",
    "InputError": "errors",
    "setting": "settings.fields",
    **dict.fromkeys(("distillation", "grow_head"), "core.layers"),
    **dict.fromkeys(("Method", "Phase", "SingleNetwork"), "core.method"),
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'tal_study' has no attribute {name!r}")
    return getattr(import_module(f"tal_study.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return __all__
