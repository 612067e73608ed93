"""All the runs of a study, each under a name of its own."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from tal_study.reporting.cells import Cell, Recipe
from tal_study.reporting.results import Results
from tal_study.settings.fields import text_of
from tal_study.storage.folder import StudyFolder
from tal_study.storage.stored_trial import StoredTrial
from tal_study.tracking.cell_runs import cell_record
from tal_study.tracking.records import Record
from tal_study.tracking.trial_runs import trial_record
from tal_study.util.wording import joined

_MAX_NAME = 220  # servers take 250 characters


class StudyRuns:
    def __init__(self, folder: StudyFolder, trials: list[StoredTrial]) -> None:
        self.results = Results.of([folder], trials)
        self._compared = set(self.results.compared)
        self.qualifiers = _qualifiers(self.results.recipes)

    def kind_of(self, cell: Cell) -> str:
        """A search's candidates are scored on other data than its winners, so the two are never ranked together."""
        return "cell" if cell.recipe in self._compared else "candidate"

    def name_of(self, cell: Cell, seed: str = "") -> str:
        name = joined(cell.recipe.method, cell.name, self.qualifiers[cell.recipe])
        short = name if len(name) <= _MAX_NAME else f"{name[: _MAX_NAME - 10]}… {cell.id[:8]}"
        return joined(short, seed, "validation" if cell.recipe.split == "validation" else "")

    def records(self) -> Iterator[Record]:
        """A cell has a run once one of its trials has."""
        for cell in self.results.cells:
            if seeds := [record for trial in cell.trials if (record := self.record_of(trial))]:
                yield cell_record(cell, self.name_of(cell), self.kind_of(cell))
                yield from seeds

    def record_of(self, trial: StoredTrial, is_abandoned: bool = False) -> Record | None:
        cell = self.results.cell_by_id[trial.plan.cell]
        return trial_record(trial, self.name_of(cell, f"seed={trial.settings['seed']}"), is_abandoned)


def _qualifiers(recipes: Sequence[Recipe]) -> dict[Recipe, str]:
    """Of the settings that the report names a recipe by, those that tell it from another."""
    named = {recipe: {"protocol": recipe.protocol, **recipe.variant} for recipe in recipes}
    keys = {key for settings in named.values() for key in settings}
    seen, has_protocols = defaultdict(set), len({recipe.protocol for recipe in recipes}) > 1
    for recipe in recipes:
        for key in keys & recipe.settings.keys():
            seen[recipe.protocol, key].add(text_of(recipe.settings[key]))
    return {
        recipe: " ".join(
            f"{key}={text_of(value)}"
            for key, value in settings.items()
            if (has_protocols if key == "protocol" else len(seen[recipe.protocol, key]) > 1)
        )
        for recipe, settings in named.items()
    }
