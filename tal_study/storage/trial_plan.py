"""What `trial.json` holds: everything that is settled about a trial before it trains."""

from dataclasses import dataclass, fields
from typing import Any, Self

from tal_study.settings.fields import text_of


@dataclass(frozen=True)
class TrialPlan:
    id: str
    cell: str  # shared by trials that differ in the seed alone
    recipe: str  # shared by cells that differ in the loss alone
    protocol: str
    paper_protocol: str | None  # the paper's protocol that its settings and data amount to
    settings: dict[str, Any]
    loss_keys: list[str]
    changed_options: list[str]  # of the method and the backbone
    code: dict[str, Any]
    fingerprint: str
    class_order: list[int]
    class_names: list[str]
    task_sizes: list[int]

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(**{field.name: stored[field.name] for field in fields(cls) if field.name in stored})

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))

    @property
    def loss_name(self) -> str:
        settings = self.settings
        if settings["loss"] == "tal":
            update = " released" if settings["tal.update"] == "released" else ""
            return f"tal λ={text_of(settings['tal.lambda'])} r={text_of(settings['tal.r'])}{update}"
        return " ".join([settings["loss"], *(f"{key}={text_of(settings[key])}" for key in self.loss_keys)])

    @property
    def name(self) -> str:
        split = " validation" if self.settings["split"] == "validation" else ""
        return f"{self.settings['method']} {self.loss_name} seed={self.settings['seed']}{split}"
