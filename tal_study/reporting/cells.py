"""Trials grouped for comparison. A cell's trials differ in the seed alone, and a recipe's cells in the loss."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from tal_study.reporting.labels import loss_name, method_name, qualified, share
from tal_study.reporting.stats import BySeed, Estimate, Seed, paired
from tal_study.storage.stored_trial import StoredTrial
from tal_study.storage.trial_plan import TrialPlan
from tal_study.util.files import digest
from tal_study.util.wording import joined

ADJUSTED = "adjusted"
_NAMED_ELSEWHERE = ("method", "loss", "seed", "split")


class Cell:
    is_trained = True

    def __init__(self, recipe: Recipe, trials: list[StoredTrial]) -> None:
        self.recipe, self.trials = recipe, trials
        self.plan, self.settings = trials[0].plan, trials[0].settings
        self.id, self.loss = self.plan.cell, self.settings["loss"]
        self.done = {recipe.seed_of(trial): trial for trial in trials if trial.status == "done"}
        self.counts = Counter(trial.status for trial in trials)
        self.loss_version: dict[str, str] = {}  # set where the user's loss was edited between runs
        self.in_search: Literal["winner", "set aside"] | None = None
        self.reference_arm: Arm | None = None
        self._values: dict[str, BySeed] = {}

    @property
    def name(self) -> str:
        return " ".join([self.plan.loss_name, *(f"{key}={value}" for key, value in self.loss_version.items())])

    @property
    def label(self) -> str:
        """What it is called among its rivals."""
        return method_name(self.recipe.method) if self.recipe.host else loss_name(self.loss)

    @property
    def setting(self) -> str:
        """Its loss's options as a sentence has them, such as "λ=0.995 (horizon 4.3%), r=1"."""
        horizon = f"(horizon {share(self.plan.horizon)})" if self.plan.horizon else ""
        options = (self.plan.named_options | self.loss_version).items()
        return ", ".join(joined(f"{key}={value}", horizon * (key == "λ")) for key, value in options)

    @property
    def classifiers(self) -> tuple[str, ...]:
        return self.recipe.classifiers

    @cached_property
    def options(self) -> dict[str, Any]:
        """Those of its loss. A horizon is left out: it is another way to give λ."""
        horizon = self.plan.tal_keys.get("horizon")
        return {key: self.settings[key] for key in self.plan.loss_keys if key != horizon} | self.loss_version

    @cached_property
    def coordinates(self) -> dict[str, Any]:
        """Enough to tell it from every other cell."""
        named = {"protocol": self.recipe.protocol, "method": self.recipe.method, "split": self.recipe.split}
        return named | {"loss": self.loss} | self.recipe.variant | self.options

    def stored_as(self, name: str) -> str:
        """What its trials call a metric or count, such as `head_top1`."""
        return name

    def values(self, metric: str) -> BySeed:
        if metric not in self._values:
            name = self.stored_as(metric)
            self._values[metric] = {seed: t.metrics[name] for seed, t in self.done.items() if name in t.metrics}
        return self._values[metric]

    def estimate(self, metric: str) -> Estimate:
        return Estimate.over(self.values(metric))

    def reference(self, metric: str) -> Cell | None:
        """The cell from which its gain in `metric` is measured. The reference itself has none."""
        cell = self.reference_arm.best(metric.partition("_")[0]) if self.reference_arm else None
        return None if cell is self else cell

    def gain(self, metric: str, over: Cell | None = None) -> Estimate:
        """The difference from the reference, or from `over`, on the seeds that both have."""
        other = over or self.reference(metric)
        return paired(self.values(metric), other.values(metric) if other else {})

    @property
    def can_win(self) -> bool:
        """The mean of the seeds that did not diverge flatters a cell."""
        return bool(self.done) and not self.counts["diverged"]

    @property
    def has_ended(self) -> bool:
        return not (self.counts["pending"] or self.counts["failed"])

    @cached_property
    def q_below_zero(self) -> bool:
        return any(trial.result.get("q_below_zero") for trial in self.trials)

    @property
    def shortfall(self) -> str:
        """Such as "2 of 3, 1 diverged"; empty when every seed is done."""
        others = [
            f"{self.counts[state]} {state}"
            for state in ("diverged", "failed", "stopped", "pending")
            if self.counts[state]
        ]
        return ", ".join([f"{len(self.done)} of {len(self.trials)}", *others]) if others else ""


class AdjustedCell(Cell):
    """Post-hoc logit adjustment: a rival that needs no trials of its own, since those of `ce` record its scores."""

    name = "ce + logit adjustment"
    classifiers = ("head",)
    is_trained = False

    def __init__(self, recipe: Recipe, trials: list[StoredTrial]) -> None:
        super().__init__(recipe, trials)
        self.loss = ADJUSTED

    @classmethod
    def of(cls, cell: Cell) -> AdjustedCell | None:
        """Trials that earlier releases stored lack the scores."""
        trials = [t for t in cell.trials if t.status != "done" or f"{ADJUSTED}_a_mean" in t.metrics]
        return cls(cell.recipe, trials) if any(trial.status == "done" for trial in trials) else None

    def stored_as(self, name: str) -> str:
        return f"{ADJUSTED}_{name.removeprefix('head_')}"


@dataclass(eq=False)
class Arm:
    """The cells of one loss, of which one stands for it beside the other losses."""

    cells: list[Cell]
    _best: dict[str, Cell | None] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        self.loss, self.recipe = self.cells[0].loss, self.cells[0].recipe
        self.winners = [cell for cell in self.cells if cell.in_search == "winner"]
        self.choices = self.winners or self.cells

    def best(self, classifier: str | None = None) -> Cell | None:
        """By that classifier's A_Mean, or else by the recipe's headline."""
        classifier = classifier or self.recipe.classifiers[0]
        if classifier not in self._best:
            only = self.choices[0] if len(self.choices) == 1 else None
            self._best[classifier] = only or best_of(self.choices, f"{classifier}_a_mean")
        return self._best[classifier]

    def shown(self, classifier: str) -> list[Cell]:
        """Its rows in a table: the best cell, or where none can be, all of them, to show why."""
        if classifier not in self.cells[0].classifiers:
            return []
        return [best] if (best := self.best(classifier)) else self.cells

    @property
    def a_means(self) -> list[str]:
        return [metric for metric in self.recipe.a_means if metric.startswith(self.cells[0].classifiers)]

    @property
    def selection(self) -> str:
        """How its best cell came to be singled out; empty if there was no choice."""
        if len(self.choices) > 1:
            return f"selected on {self.recipe.split}"
        return "selected on validation, retested on fresh seeds" if self.winners else ""


@dataclass(eq=False)
class Recipe:
    plan: TrialPlan  # of any one of its trials
    orders: tuple[Any, ...] = ()  # the values of `order_seed`, if it pools several
    cells: list[Cell] = field(default_factory=list)
    arms: dict[str, Arm] = field(default_factory=dict)  # by loss; also holds what is scored without training
    variant: dict[str, Any] = field(default_factory=dict)  # what its protocol and method leave unsaid
    host: Recipe | None = field(default=None, repr=False)  # the recipe to whose losses its method is a rival
    guests: list[Recipe] = field(default_factory=list, repr=False)  # those that it hosts

    def __post_init__(self) -> None:
        self.id, self.protocol = self.plan.recipe, self.plan.protocol
        self.method, self.split = self.plan.settings["method"], self.plan.settings["split"]

    def seed_of(self, trial: StoredTrial) -> Seed:
        """What pairs a trial with those of other cells."""
        seed = trial.settings["seed"]
        return (trial.settings["order_seed"], seed) if self.orders else seed

    @property
    def unit(self) -> str:
        """What an interval's `n` counts."""
        return "class order" if self.orders else "seed"

    def featured(self, classifier: str | None = None) -> list[Cell]:
        """The cell that stands for each loss, if it has a score. Figures choose by the headline's classifier."""
        best = (arm.best(classifier) for arm in self.arms.values())
        return [cell for cell in best if cell and cell.done and (not classifier or classifier in cell.classifiers)]

    def rivals(self, classifier: str) -> list[Cell]:
        """Its featured cells, and those of the methods that rival them."""
        return [cell for recipe in (self, *self.guests) for cell in recipe.featured(classifier)]

    @cached_property
    def only_confirms(self) -> bool:
        """All its trials were trained to confirm a search's winners."""
        seeds = {trial.settings["seed"] for cell in self.cells if cell.in_search for trial in cell.trials}
        return all(trial.settings["seed"] in seeds for cell in self.cells for trial in cell.trials)

    @cached_property
    def settings(self) -> dict[str, Any]:
        return recipe_settings(self.plan) | ({"order_seed": self.orders} if self.orders else {})

    @property
    def baseline(self) -> str:
        return qualified(method_name(self.method), self.variant)

    @property
    def name(self) -> str:
        return qualified(f"{method_name(self.method)} on {self.protocol}", self.variant)

    @cached_property
    def classifiers(self) -> tuple[str, ...]:
        """The headline's comes first."""
        if not any(self.plan.settings.get(key) for key in ("memory.per_class", "memory.total")):
            return ("head",)
        return ("head", "nme") if self.plan.frozen_features else ("nme", "head")

    @property
    def judges(self) -> tuple[str, ...]:
        """The classifiers that can tell losses apart. No loss moves frozen features, and so none moves NME."""
        return ("head",) if self.plan.frozen_features else self.classifiers

    @property
    def a_means(self) -> list[str]:
        return [f"{classifier}_a_mean" for classifier in self.judges]


def recipe_settings(plan: TrialPlan) -> dict[str, Any]:
    """All that a recipe fixes besides its method and split, with versions of its data and of users' code."""
    own = (*_NAMED_ELSEWHERE, *plan.loss_keys)
    code = {kind: hashed for kind, hashed in plan.code.items() if kind != "loss"}
    versions = {"data": plan.fingerprint[:6], "code": digest(code, 6)}
    return {key: value for key, value in plan.settings.items() if key not in own} | versions


def on_shared_seeds(cells: Iterable[Cell]) -> dict[Cell, dict[Seed, StoredTrial]]:
    """Each cell's trials on the seeds that all have finished, or all its trials where it has none of those."""
    cells = list(cells)
    seeds = [set(cell.done) for cell in cells if cell.can_win and cell.is_trained]
    shared = set.intersection(*seeds) if seeds else set()
    return {cell: {s: trial for s, trial in cell.done.items() if s in shared} or cell.done for cell in cells}


def best_of(cells: Iterable[Cell], metric: str) -> Cell | None:
    """Each cell meets the leader on the seeds that both have, so that none wins by having had easier seeds.

    One shared seed displaces nobody, unless no cell has more.
    """
    scored = sorted((cell for cell in cells if cell.can_win and cell.values(metric)), key=lambda c: -len(c.done))
    if not scored:
        return None
    best, enough = scored[0], min(2, scored[0].estimate(metric).n)
    for cell in scored[1:]:
        lead = cell.gain(metric, over=best)
        if lead.n >= enough and lead.mean > 0:
            best = cell
    return best
