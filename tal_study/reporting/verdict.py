"""Which differences from the reference are more than chance."""

from functools import cache

from tal_study.reporting.cells import Arm, Cell
from tal_study.reporting.results import Results
from tal_study.reporting.stats import BySeed, Estimate, holm, paired


class Verdict:
    """Each cell is tested against its reference, and so is each arm's average over its cells.

    One weighted Holm correction covers both kinds, so a false claim of any sort is made in at most 5% of reports.
    """

    def __init__(self, results: Results) -> None:
        arms = (arm for recipe in results.compared for arm in recipe.arms.values())
        self.arms = [arm for arm in arms if not results.reference.includes(arm.cells[0])]
        self.gains: dict[tuple[Cell, str], Estimate] = {}
        self.averages: dict[tuple[Arm, str], Estimate] = {}
        for arm in self.arms:
            for metric in arm.a_means:
                self.gains |= {(c, metric): gain for c in arm.cells if c.can_win and (gain := c.gain(metric)).n}
                if (average := _average_gain(arm, metric)).n > 1:
                    self.averages[arm, metric] = average

        # The reference's best cell was picked by these same scores, so each that it was picked from counts.
        choices = {key: len(key[0].reference_arm.choices) for key, gain in self.gains.items() if gain.n > 1}  # type: ignore[union-attr]
        self.comparisons = sum(choices.values())
        tests = [(key, self.gains[key], self.gains[key].p * count, 1 / len(choices)) for key, count in choices.items()]
        averages = [(key, gain, gain.p, 1 / len(self.averages)) for key, gain in self.averages.items()]
        keys, gains, p_values, weights = zip(*tests, *averages, strict=True) if tests or averages else [()] * 4
        found = zip(keys, gains, holm(p_values, weights), strict=True)
        self.signs = {key: 1 if gain.mean > 0 else -1 for key, gain, is_real in found if is_real}

    def sign(self, subject: Cell | Arm, metric: str) -> int:
        """1 if the cell, or the arm on average, beats the reference after the correction; −1 if it loses; else 0."""
        return self.signs.get((subject, metric), 0)


def _average_gain(arm: Arm, metric: str) -> Estimate:
    """All of an arm's cells against all of their reference's, so that nothing is selected."""
    references = [cell.reference_arm for cell in arm.choices if cell.reference_arm]
    others = [cell for reference in dict.fromkeys(references) for cell in reference.choices]
    is_whole = len(references) == len(arm.choices) and all(cell.can_win for cell in (*arm.choices, *others))
    if not is_whole or len(arm.choices) == len(others) == 1:
        return Estimate.of([])
    level = cache(lambda reference: _mean([cell.values(metric) for cell in reference.choices]))
    return paired(_mean([cell.values(metric) for cell in arm.choices]), _mean(list(map(level, references))))


def _mean(values: list[BySeed]) -> BySeed:
    return {seed: sum(v[seed] for v in values) / len(values) for seed in values[0] if all(seed in v for v in values)}
