"""A study's cells, with their means and paired gains. The report, `load` and MLflow all read them here."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tal_study.reporting.cells import ADJUSTED, AdjustedCell, Arm, Cell, Recipe
from tal_study.reporting.labels import assignments, loss_rank
from tal_study.reporting.recipes import recipes_of
from tal_study.reporting.reference import DEFAULT_REFERENCE, Reference, named_among
from tal_study.reporting.winners import standing_winners
from tal_study.settings.fields import text_of
from tal_study.storage.folder import StudyFolder, merged_searches, merged_trials
from tal_study.storage.metrics import METRICS
from tal_study.storage.search_record import SearchRecord
from tal_study.storage.stored_trial import StoredTrial

if TYPE_CHECKING:
    import pandas as pd

FRAME_COLUMNS = (
    *("protocol", "method", "loss", "lambda", "r", "update", "metric"),
    *("n", "mean", "std", "gain", "gain_low", "gain_high"),
    *("gain_n", "split", "planned", "diverged", "failed", "q_below_zero", "variant", "recipe", "cell"),
    *("reference", "reference_cell", "name", "horizon", "best"),
)


class Results:
    """`cells` has each cell that was trained; each has `estimate(metric)`, `gain(metric)` and `reference(metric)`."""

    def __init__(
        self,
        trials: list[StoredTrial],
        searches: Iterable[SearchRecord] = (),
        reference: str = DEFAULT_REFERENCE,
        pool_orders: bool = False,
    ) -> None:
        self.trials, self.searches = trials, list(searches)
        self.recipes = recipes_of(trials, pool_orders)
        self.cells = [cell for recipe in self.recipes for cell in recipe.cells]
        self.cell_by_id = {trial.plan.cell: cell for cell in self.cells for trial in cell.trials}
        self._mark_winners()
        for recipe in self.recipes:
            recipe.arms = _arms(recipe)
        self.reference = Reference(reference, any(recipe.method == reference for recipe in self.recipes))
        self.reference.pair(self.recipes)

    @classmethod
    def of(
        cls,
        folders: Sequence[StudyFolder],
        trials: list[StoredTrial] | None = None,
        reference: str | None = None,
        pool_orders: bool = False,
    ) -> Results:
        """Unless one is named, the reference is that of the first folder's study. Pass `trials` if they are read."""
        trials = merged_trials(list(folders)) if trials is None else trials
        if reference is None:
            reference = folders[0].meta.get("reference", DEFAULT_REFERENCE)
        else:
            reference = named_among(reference, (t.settings[kind] for t in trials for kind in ("loss", "method")))
        return cls(trials, merged_searches(folders), reference, pool_orders)

    def _mark_winners(self) -> None:
        for search in self.searches:
            for key in self.cell_by_id.keys() & search.confirmed_cells:
                self.cell_by_id[key].in_search = "set aside"
        for search in self.searches:
            for cell in standing_winners(search, self.cell_by_id):
                cell.in_search = "winner"
            for winner in (winner for winner in search.winners if winner.cell in self.cell_by_id):
                for key in self.cell_by_id.keys() & winner.rivals:
                    self._seat(self.cell_by_id[key], self.cell_by_id[winner.cell].recipe)

    def _seat(self, rival: Cell, recipe: Recipe) -> None:
        """A control that had its own search meets the winner at its own best settings, which its name then shows."""
        rival.in_search, home = None, rival.recipe
        if home is not recipe:
            differing = (key for key, value in home.settings.items() if recipe.settings.get(key) != value)
            rival.loss_version |= {key: text_of(home.settings[key]) for key in differing}
            home.cells.remove(rival)
            recipe.cells.insert(0, rival)
            rival.recipe = recipe
            self.recipes = [other for other in self.recipes if other.cells]

    @cached_property
    def compared(self) -> list[Recipe]:
        """All recipes but those of a search's candidates, whose scores chose the winners, and of overtaken winners."""
        candidates = {candidate.cell for search in self.searches for candidate in search.all_candidates}
        searched = {self.cell_by_id[key].recipe for key in candidates & self.cell_by_id.keys()}
        overtaken = {r for r in self.recipes if r.only_confirms and not any(arm.winners for arm in r.arms.values())}
        return [recipe for recipe in self.recipes if recipe not in searched and recipe not in overtaken]

    def rows(self) -> Iterator[tuple[Any, ...]]:
        """A row of FRAME_COLUMNS per cell and metric."""
        compared = set(self.compared)
        for recipe in self.recipes:
            best = {key: recipe.featured(key) if recipe in compared else [] for key in recipe.classifiers}
            metrics = [metric for metric in METRICS if metric.startswith(recipe.classifiers)]
            for cell in recipe.cells:
                yield from self._rows(cell, metrics, best)
            if ADJUSTED in recipe.arms:
                yield from self._rows(recipe.arms[ADJUSTED].cells[0], ["head_a_mean", "head_a_last"], best)

    def _rows(self, cell: Cell, metrics: list[str], best: dict[str, list[Cell]]) -> Iterator[tuple[Any, ...]]:
        recipe, keys = cell.recipe, cell.plan.tal_keys
        name = (recipe.protocol, recipe.method, cell.settings["loss"])
        options = [cell.settings[keys[key]] if keys else None for key in ("lambda", "r", "update")]
        variant = assignments(recipe.variant | {k: v for k, v in cell.options.items() if k not in keys.values()})
        counts = (len(cell.trials), cell.counts["diverged"], cell.counts["failed"])
        rest = (recipe.split, *counts, cell.q_below_zero, variant, recipe.id, cell.id, self.reference.name)
        described = (cell.name, cell.plan.horizon)
        for metric in metrics:
            own, gain, reference = cell.estimate(metric), cell.gain(metric), cell.reference(metric)
            scores = (own.n, own.mean, own.std, gain.mean, gain.low, gain.high, gain.n)
            standing = (reference and reference.id, *described, cell in best[metric.partition("_")[0]])
            yield *name, *options, cell.stored_as(metric), *scores, *rest, *standing

    def frame(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self.rows(), columns=list(FRAME_COLUMNS))


def _arms(recipe: Recipe) -> dict[str, Arm]:
    by_loss = defaultdict(list)
    for cell in recipe.cells:
        if cell.in_search != "set aside":
            by_loss[cell.loss].append(cell)
        if cell.loss == "ce" and (adjusted := AdjustedCell.of(cell)):
            by_loss[ADJUSTED].append(adjusted)
    return {loss: Arm(by_loss[loss]) for loss in sorted(by_loss, key=loss_rank)}
