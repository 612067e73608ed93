"""Trials grouped for comparison. A cell's trials differ in the seed alone, and a recipe's cells in the loss."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tal_study.reporting.labels import assignments, method_name, method_rank, qualified
from tal_study.reporting.stats import BySeed, Estimate, paired
from tal_study.settings.config import RunConfig
from tal_study.settings.fields import fields_of, text_of
from tal_study.settings.protocols import PROTOCOLS
from tal_study.storage.metrics import METRICS
from tal_study.storage.search_record import SearchRecord
from tal_study.storage.stored_trial import StoredTrial
from tal_study.storage.trial_plan import TrialPlan
from tal_study.util.files import digest

if TYPE_CHECKING:
    import pandas as pd

CONTROLS = ("ce", "balanced")
FRAME_COLUMNS = (
    *("protocol", "method", "loss", "lambda", "r", "update", "metric"),
    *("n", "mean", "std", "gain", "gain_low", "gain_high"),
    *("gain_n", "split", "planned", "diverged", "failed", "q_below_zero", "variant", "recipe", "cell"),
)
_NAMED_ELSEWHERE = ("method", "loss", "seed", "split")


@dataclass(eq=False)
class Cell:
    recipe: Recipe
    trials: list[StoredTrial]

    def __post_init__(self) -> None:
        self.plan, self.settings = self.trials[0].plan, self.trials[0].settings
        self.id, self.loss = self.plan.cell, self.settings["loss"]
        self.done = [trial for trial in self.trials if trial.status == "done"]
        self.counts = Counter(trial.status for trial in self.trials)
        self.loss_version: dict[str, str] = {}  # set where the user's loss was edited between runs

    @property
    def name(self) -> str:
        return " ".join([self.plan.loss_name, *(f"{key}={value}" for key, value in self.loss_version.items())])

    @property
    def options(self) -> dict[str, Any]:
        return {key: self.settings[key] for key in self.plan.loss_keys} | self.loss_version

    @cached_property
    def coordinates(self) -> dict[str, Any]:
        """Enough to tell it from every other cell."""
        named = {"protocol": self.recipe.protocol, **{key: self.settings[key] for key in ("method", "split", "loss")}}
        return named | self.recipe.variant | self.options

    def values(self, metric: str) -> BySeed:
        return {trial.settings["seed"]: trial.metrics[metric] for trial in self.done if metric in trial.metrics}

    def estimate(self, metric: str) -> Estimate:
        return Estimate.of(list(self.values(metric).values()))

    def gain(self, metric: str, over: str = "ce") -> Estimate:
        control = self.recipe.controls.get(over)
        return paired(self.values(metric), control.values(metric) if control and control is not self else {})

    @property
    def can_win(self) -> bool:
        """The mean of the seeds that did not diverge flatters a cell."""
        return bool(self.done) and not self.counts["diverged"]

    @property
    def q_below_zero(self) -> bool:
        return any(trial.result.get("q_below_zero") for trial in self.trials)

    @property
    def shortfall(self) -> str:
        """Such as "2 of 3, 1 diverged"; empty when every seed is done."""
        others = [f"{self.counts[state]} {state}" for state in ("diverged", "failed", "pending") if self.counts[state]]
        return ", ".join([f"{len(self.done)} of {len(self.trials)}", *others]) if others else ""


@dataclass(eq=False)
class Recipe:
    plan: TrialPlan  # of any one of its trials
    cells: list[Cell] = field(default_factory=list)
    variant: dict[str, Any] = field(default_factory=dict)  # what its protocol and method leave unsaid

    def __post_init__(self) -> None:
        self.id, self.protocol = self.plan.recipe, self.plan.protocol
        self.method, self.split = self.plan.settings["method"], self.plan.settings["split"]

    @property
    def settings(self) -> dict[str, Any]:
        own = (*_NAMED_ELSEWHERE, *self.plan.loss_keys)
        code = {kind: hashed for kind, hashed in self.plan.code.items() if kind != "loss"}
        versions = {"data": self.plan.fingerprint[:6], "code": digest(code, 6)}
        return {key: value for key, value in self.plan.settings.items() if key not in own} | versions

    @property
    def baseline(self) -> str:
        return qualified(method_name(self.method), self.variant)

    @property
    def name(self) -> str:
        return qualified(f"{method_name(self.method)} on {self.protocol}", self.variant)

    @cached_property
    def controls(self) -> dict[str, Cell]:
        return {cell.loss: cell for cell in self.cells if cell.loss in CONTROLS}

    @cached_property
    def contenders(self) -> list[Cell]:
        return [cell for cell in self.cells if cell.loss not in CONTROLS]

    @cached_property
    def classifiers(self) -> tuple[str, ...]:
        has_memory = any(self.plan.settings.get(key) for key in ("memory.per_class", "memory.total"))
        return ("nme", "head") if has_memory else ("head",)

    @property
    def a_means(self) -> list[str]:
        """The headline metric of each classifier."""
        return [f"{classifier}_a_mean" for classifier in self.classifiers]


def best_of(cells: Iterable[Cell], metric: str) -> Cell | None:
    """By the mean over the seeds that they share, so that an unfinished cell cannot win on its easy seed."""
    scored = [(cell, values) for cell in cells if cell.can_win and (values := cell.values(metric))]
    if not scored:
        return None
    most = max(len(values) for _, values in scored)
    scored = [(cell, values) for cell, values in scored if len(values) == most]
    shared = set.intersection(*(set(values) for _, values in scored))
    return max(scored, key=lambda pair: Estimate.of([pair[1][seed] for seed in shared or pair[1]]).mean)[0]


class Results:
    def __init__(self, trials: list[StoredTrial], searches: Iterable[SearchRecord] = ()) -> None:
        self.trials, self.searches = trials, list(searches)
        by_cell = defaultdict(list)
        for trial in sorted(trials, key=lambda trial: trial.settings["seed"]):
            by_cell[trial.plan.cell].append(trial)
        recipes: dict[str, Recipe] = {}
        for members in by_cell.values():
            recipe = recipes.setdefault(members[0].plan.recipe, Recipe(members[0].plan))
            recipe.cells.append(Cell(recipe, members))
        _find_variants(list(recipes.values()))
        for recipe in recipes.values():
            _mark_edited_losses(recipe.cells)
            recipe.cells.sort(key=lambda c: (c.loss != "ce", c.loss not in CONTROLS, c.loss, sort_key(c.options)))
        self.recipes = sorted(
            recipes.values(), key=lambda r: (r.protocol, r.split, method_rank(r.method), sort_key(r.variant))
        )
        self.cells = [cell for recipe in self.recipes for cell in recipe.cells]
        self.confirmed = {winner.cell for search in self.searches for winner in search.winners}
        # A winner that more candidates have since overtaken is no longer the search's answer.
        self.superseded = {cell for search in self.searches for cell in search.confirmed_cells} - self.confirmed

    @cached_property
    def compared(self) -> list[Recipe]:
        """All recipes but those of a search's own candidates, whose scores chose the winners."""
        candidates = {candidate.cell for search in self.searches for candidate in search.candidates}
        return [recipe for recipe in self.recipes if not any(cell.id in candidates for cell in recipe.cells)]

    def contenders(self, recipe: Recipe) -> list[Cell]:
        return [cell for cell in recipe.contenders if cell.id not in self.superseded]

    def chosen(self, recipe: Recipe) -> Cell | None:
        """The one cell that stands for the recipe beside its controls."""
        cells = self.contenders(recipe)
        confirmed = [cell for cell in cells if cell.id in self.confirmed]
        return best_of(confirmed or cells, recipe.a_means[0])

    def selection(self, cell: Cell) -> str:
        """How a cell came to be singled out."""
        if cell.id in self.confirmed:
            return "selected on validation, retested on fresh seeds"
        return f"selected on {cell.recipe.split}" if len(self.contenders(cell.recipe)) > 1 else ""

    def rows(self) -> list[tuple[Any, ...]]:
        """A row of FRAME_COLUMNS per cell and metric."""
        rows = []
        for cell in self.cells:
            recipe, tal = cell.recipe, cell.settings if cell.loss == "tal" else {}
            name = (
                recipe.protocol,
                recipe.method,
                cell.loss,
                *(tal.get(f"tal.{k}") for k in ("lambda", "r", "update")),
            )
            variant = assignments(recipe.variant | (cell.loss_version if tal else cell.options))
            counts = (len(cell.trials), cell.counts["diverged"], cell.counts["failed"])
            rest = (recipe.split, *counts, cell.q_below_zero, variant, recipe.id, cell.id)
            for metric in (metric for metric in METRICS if metric.startswith(recipe.classifiers)):
                own, gain = cell.estimate(metric), cell.gain(metric)
                rows.append((*name, metric, own.n, own.mean, own.std, gain.mean, gain.low, gain.high, gain.n, *rest))
        return rows

    def frame(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self.rows(), columns=list(FRAME_COLUMNS))


def sort_key(settings: dict[str, Any]) -> list[tuple[Any, ...]]:
    return [(key, *value_rank(value)) for key, value in settings.items()]


def value_rank(value: Any) -> tuple[Any, ...]:
    return (0, value, "") if isinstance(value, int | float) else (1, *method_rank(text_of(value)))


def _find_variants(recipes: list[Recipe]) -> None:
    """Name the settings that depart from the protocol, or that differ within a protocol and method."""
    settings = {recipe: recipe.settings for recipe in recipes}
    seen: dict[tuple[str, str, str], set[str]] = defaultdict(set)
    for recipe, own in settings.items():
        for key, value in own.items():
            seen[recipe.protocol, recipe.method, key].add(text_of(value))
    varying = {(protocol, key) for (protocol, _, key), values in seen.items() if len(values) > 1}
    defaults = {key: field.default for key, field in fields_of(RunConfig).items()}
    for recipe, own in settings.items():
        usual = defaults | PROTOCOLS.get(recipe.protocol, {})
        # Unset, these two follow from the data.
        usual = {key: v for key, v in usual.items() if v is not None or key not in ("tasks", "data.classes")}
        for key, value in own.items():
            is_unset_memory = value is None and key.startswith("memory.")
            departs = key in usual and text_of(value) != text_of(usual[key]) and not is_unset_memory
            if departs or key in recipe.plan.changed_options or (recipe.protocol, key) in varying:
                recipe.variant[key] = tuple(value) if isinstance(value, list) else value


def _mark_edited_losses(cells: list[Cell]) -> None:
    versions = defaultdict(set)
    for cell in cells:
        versions[cell.loss].add(cell.plan.code.get("loss"))
    for cell in cells:
        if len(versions[cell.loss]) > 1:
            cell.loss_version = {"loss code": cell.plan.code["loss"][:6]}
