"""What `trial.json` holds: everything that is settled about a trial before it trains."""

from dataclasses import dataclass, fields
from typing import Any, Self

from tal_study.settings.fields import text_of

_LONGEST_SETTLING_HORIZON = 0.5  # Q takes two horizons or more to come near its level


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
    task_steps: int | None = None  # of a typical later task
    keeps_all_images: bool = False  # in its memory, to the end
    frozen_features: bool = False  # its backbone never trains

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(**{field.name: stored[field.name] for field in fields(cls) if field.name in stored})

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))

    @property
    def lam(self) -> float | None:
        """λ, for a loss that has one."""
        lam = next((self.settings[key] for key in self.loss_keys if key.endswith(".lambda")), None)
        return lam if isinstance(lam, float) and 0 < lam < 1 else None

    @property
    def horizon(self) -> float | None:
        """1 / (1 − λ) as a share of a task's steps."""
        return 1 / (1 - self.lam) / self.task_steps if self.lam and self.task_steps else None

    def doubts(self) -> list[str]:
        """Why this trial cannot say whether its loss helps."""
        doubts = []
        if len(self.task_sizes) < 2:
            doubts.append("There is one task, so nothing can be forgotten.")
        elif self.keeps_all_images:
            doubts.append("The memory holds whole classes, so nothing is forgotten and no loss has a bias to correct.")
        if self.horizon and self.horizon > _LONGEST_SETTLING_HORIZON:
            doubts.append(
                f"Q never settles where the horizon is over {_LONGEST_SETTLING_HORIZON:.0%} of a task's "
                f"{self.task_steps:,} steps, so those cells say little about TAL. Set a horizon in place of λ."
            )
        return doubts

    @property
    def named_options(self) -> dict[str, str]:
        """Its loss's options without their prefix, less TAL's usual update rule and the horizon that gave λ."""
        options = {key.partition(".")[2]: text_of(self.settings[key]) for key in self.loss_keys}
        if not self.tal_keys:
            return options
        said = {key: text for key, text in options.items() if key != "horizon" and (key, text) != ("update", "paper")}
        return {"λ": said.pop("lambda")} | said

    @property
    def loss_name(self) -> str:
        words = [self.settings["loss"], *(f"{key}={text}" for key, text in self.named_options.items())]
        return " ".join("released" if word == "update=released" else word for word in words)

    @property
    def tal_keys(self) -> dict[str, str]:
        """The keys of TAL's options, which a variant has under its own prefix. Empty for other losses."""
        prefix = self.settings["loss"].rpartition(":")[2].lower()
        keys = {name: f"{prefix}.{name}" for name in ("lambda", "r", "update")}
        return keys | {"horizon": f"{prefix}.horizon"} if all(key in self.loss_keys for key in keys.values()) else {}

    @property
    def name(self) -> str:
        split = " validation" if self.settings["split"] == "validation" else ""
        return f"{self.settings['method']} {self.loss_name} seed={self.settings['seed']}{split}"
