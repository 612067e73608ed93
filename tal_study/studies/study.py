"""A checked study: its own options, its fixed settings and its space."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from tal_study.settings.config import MAX_SEED
from tal_study.settings.fields import setting
from tal_study.storage.search_record import Point
from tal_study.studies.space import Space
from tal_study.trials.plugins import BASES
from tal_study.trials.schema import Schema
from tal_study.util.errors import InputError

MAX_TRIALS, MAX_CANDIDATES = 200_000, 10_000


@dataclass(frozen=True)
class StudyOptions:
    seeds: tuple[int, ...] = setting((0,), least=0, most=MAX_SEED)
    controls: tuple[str, ...] = ()
    reference: str = "ce"
    kind: Literal["grid", "tpe", "gp", "random"] = setting("grid", "search.kind")
    objective: str = setting("nme_a_mean", "search.objective")
    candidates: int | None = setting(None, "search.candidates", least=1, most=MAX_CANDIDATES)
    hours: float | None = setting(None, "search.hours", above=0)
    prune: bool | None = setting(None, "search.prune")
    in_flight: int | None = setting(None, "search.in_flight", least=1)
    sampler_seed: int = setting(0, "search.seed", least=0)
    confirm_seeds: int = setting(5, "search.confirm_seeds", least=1, most=1000)
    cpus: int | None = setting(None, "resources.cpus", least=1)
    gpus: float | None = setting(None, "resources.gpus", least=0)
    tracking_uri: str | None = setting(None, "mlflow.uri")
    experiment: str | None = setting(None, "mlflow.experiment")

    @property
    def gain_control(self) -> str:
        """The loss that a search's `_gain` objective is measured from."""
        return self.reference if self.reference in self.controls else "ce"


@dataclass(frozen=True)
class Study:
    name: str
    source: str  # what messages call it
    schema: Schema
    options: StudyOptions
    fixed: dict[str, Any]
    space: Space
    confirm: dict[str, Any] = field(default_factory=dict)  # settings in which a search's confirmation differs
    start: list[Point] = field(default_factory=list)

    def applying(self, point: Point) -> Point:
        """Without the options of components that the point has not chosen."""
        schema, chosen = self.schema, {kind: point.get(kind) or self.fixed.get(kind) for kind in BASES}
        own = {key for kind, name in chosen.items() if name for key in schema.plugin(kind, name).fields}
        idle = {key for kind in BASES if kind in point for key in schema.options_of(kind)} - own
        idle |= {key for key, (method, _) in schema.scoped.items() if chosen["method"] not in (None, method)}
        return {key: value for key, value in point.items() if key not in idle}

    def is_of_the_loss(self, key: str) -> bool:
        """Whether no control has that setting."""
        key = self.schema.scoped.get(key, (None, key))[1]
        is_shared = any(key in self.schema.plugin("loss", control).fields for control in self.options.controls)
        return key == "loss" or (key in self.schema.options_of("loss") and not is_shared)

    def arm(self, point: Mapping[str, Any], control: str | None = None, confirming: bool = False) -> dict[str, Any]:
        """The settings of a point of the space, or of one of its controls."""
        given = self.fixed | dict(point)
        if ("method", control) in self.schema.plugins:  # a rival method, which runs under ce
            given, control = given | {"method": control}, "ce"
        given = self.schema.unscoped(given)
        if confirming:
            displaced = {other for key in self.confirm for other in self.schema.alternatives(key)}
            given = {key: value for key, value in given.items() if key not in displaced} | self.confirm
        method: Any = self.schema.plugin("method", given.get("method", "icarl")).cls
        if not method.uses_criterion and (control or "method" in self.space):
            control = "ce"
        if control is None:
            return given
        # Dropping the other losses' options lets a grid see that its controls repeat.
        idle = self.schema.options_of("loss") - self.schema.plugin("loss", control).fields.keys()
        return {key: value for key, value in given.items() if key not in idle} | {"loss": control}


def refuse_too_many(trials: int) -> None:
    if trials > MAX_TRIALS:
        raise InputError(f"it has {trials:,} trials, and the limit for one study is {MAX_TRIALS:,}")
