"""The answer in plain words: did the loss help, for which classifier, by how much, and where."""

from dataclasses import dataclass

from tal_study.reporting.cells import Cell, Recipe, best_of
from tal_study.reporting.labels import assignments, metric_name, number
from tal_study.reporting.results import Results
from tal_study.reporting.stats import Estimate, holm, paired
from tal_study.util.wording import counted, joined


@dataclass(frozen=True)
class Answer:
    recipe: Recipe
    subject: str
    findings: list[str]


class Verdict:
    """Two families are tested, each two-sided at 5% with Holm's correction: every cell, and each grid's average.

    So a false claim that the loss helps is made in at most 5% of reports.
    """

    def __init__(self, results: Results) -> None:
        self.results = results
        self.arms: dict[tuple[Recipe, str], list[Cell]] = {}
        for recipe in results.compared:
            for cell in results.contenders(recipe):
                self.arms.setdefault((recipe, cell.loss), []).append(cell)
        self.gains: dict[tuple[Cell, str], Estimate] = {}
        self.averages: dict[tuple[Recipe, str, str], Estimate] = {}
        for (recipe, loss), cells in self.arms.items():
            usable = [cell for cell in cells if cell.can_win]
            for metric in recipe.a_means:
                self.gains |= {(cell, metric): gain for cell in usable if (gain := cell.gain(metric)).n}
                if len(cells) > 1 and len(usable) == len(cells) and "ce" in recipe.controls:
                    self.averages[recipe, loss, metric] = paired(
                        _average(usable, metric), recipe.controls["ce"].values(metric)
                    )
        self.comparisons = sum(gain.n > 1 for gain in self.gains.values())
        self._signs = _signs(self.gains) | _signs(self.averages)

    def sign(self, cell: Cell, metric: str) -> int:
        """1 if the cell is better than `ce` after the correction, −1 if it is worse, and else 0."""
        return self._signs.get((cell, metric), 0)

    def average_sign(self, recipe: Recipe, loss: str, metric: str) -> int:
        return self._signs.get((recipe, loss, metric), 0)

    def answers(self) -> list[Answer]:
        return [
            Answer(
                recipe,
                f"{recipe.name}, {recipe.split} split",
                [self._finding(recipe, cells, metric) for metric in recipe.a_means],
            )
            for (recipe, _), cells in self.arms.items()
        ]

    def _finding(self, recipe: Recipe, cells: list[Cell], metric: str) -> str:
        loss, opening = "TAL" if cells[0].loss == "tal" else cells[0].loss, f"{metric_name(metric)}:"
        gains = {cell: self.gains[cell, metric] for cell in cells if (cell, metric) in self.gains}
        if "ce" not in recipe.controls:
            return f"{opening} there is no ce control to compare {loss} with. Add controls=[ce]."
        if not gains:
            return f"{opening} no {loss} cell without a diverged seed shares a finished seed with ce."
        if all(gain.n < 2 for gain in gains.values()):
            low, high = (number(pick(gain.mean for gain in gains.values()), True) for pick in (min, max))
            span = f"{low} points" if len(gains) == 1 else f"{low} to {high} points over {len(gains)} cells"
            return f"{opening} one seed gives no interval and no winner. {loss} differs from ce by {span}."

        better, worse = ([cell for cell in gains if self.sign(cell, metric) == sign] for sign in (1, -1))
        on_average = self.average_sign(recipe, cells[0].loss, metric)
        helped, hurt = bool(better) or on_average > 0, bool(worse) or on_average < 0
        extent = "" if len(cells) == 1 else " on average over the grid" if on_average else " at some settings"
        outcome = {
            (True, False): f"{loss} helped{extent}",
            (False, True): f"{loss} hurt{extent}",
            (True, True): f"{loss} helped at some settings and hurt at others",
            (False, False): f"no clear difference between {loss} and ce",
        }[helped, hurt]
        best = best_of(gains, metric)
        assert best is not None
        place = joined(assignments(best.options), self.results.selection(best), by=", ")
        gained = f"{'The highest cell' if len(cells) > 1 else 'It'} gains {_points(gains[best])}"
        sentences = [f"{opening} {outcome}.", f"{joined(gained, place, by=' at ')}."]
        average = self.averages.get((recipe, cells[0].loss, metric))
        if average and average.n > 1:
            doubt = ", which could be chance among several tests" if _excludes_zero(average) and not on_average else ""
            sentences.append(f"The {len(cells)} cells gain {_points(average)} on average{doubt}.")
        allowing = f"Allowing for {counted(self.comparisons, 'comparison')},"
        if len(cells) > 1:
            sentences.append(f"{allowing} cells better than ce: {len(better)}; worse: {len(worse)}.")
        elif not (helped or hurt) and _excludes_zero(gains[best]):
            sentences.append(f"{allowing} that could be chance.")
        return " ".join(sentences)


def _points(gain: Estimate) -> str:
    bounds = f"95% interval {number(gain.low, True)} to {number(gain.high, True)}, " if gain.n > 1 else ""
    return f"{number(gain.mean, True)} points ({bounds}{counted(gain.n, 'seed')})"


def _excludes_zero(gain: Estimate) -> bool:
    return gain.low > 0 or gain.high < 0


def _average(cells: list[Cell], metric: str) -> dict[int, float]:
    values = [cell.values(metric) for cell in cells]
    return {seed: sum(v[seed] for v in values) / len(values) for seed in values[0] if all(seed in v for v in values)}


def _signs(gains: dict) -> dict[object, int]:
    tested = {key: gain for key, gain in gains.items() if gain.n > 1}
    rejected = holm([gain.p for gain in tested.values()])
    return {key: 1 if gain.mean > 0 else -1 for (key, gain), real in zip(tested.items(), rejected, strict=True) if real}
