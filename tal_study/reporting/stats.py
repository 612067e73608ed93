"""Paired t statistics, and the correction for making many comparisons."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from scipy.special import nctdtr, stdtr, stdtrit

LEVEL, POWER = 0.05, 0.8
MOST_SEEDS = 1000
Seed = int | tuple[Any, int]  # where class orders are pooled, the order comes first
BySeed = Mapping[Seed, float]
# Accuracies are ratios of counts, so a spread this small is rounding.
_NO_SPREAD = 1e-9


@dataclass(frozen=True)
class Estimate:
    """A mean over seeds. What too few seeds cannot give is NaN."""

    n: int
    mean: float
    std: float

    @classmethod
    def of(cls, values: Sequence[float]) -> Estimate:
        n = len(values)
        mean = math.fsum(values) / n if n else math.nan
        return cls(n, mean, math.sqrt(math.fsum((v - mean) ** 2 for v in values) / (n - 1)) if n > 1 else math.nan)

    @classmethod
    def over(cls, values: BySeed) -> Estimate:
        """Trials that share a pooled class order are not independent, so their mean counts as one value."""
        if not isinstance(next(iter(values), 0), tuple):
            return cls.of(list(values.values()))
        by_order = defaultdict(list)
        for seed, value in values.items():
            by_order[seed[0]].append(value)  # type: ignore[index]
        return cls.of([math.fsum(own) / len(own) for own in by_order.values()])

    @property
    def margin(self) -> float:
        """Half the width of the 95% t interval."""
        return _critical_t(self.n) * self.std / math.sqrt(self.n) if self.n > 1 else math.nan

    @property
    def low(self) -> float:
        return self.mean - self.margin

    @property
    def high(self) -> float:
        return self.mean + self.margin

    @property
    def seeds_to_detect(self) -> int | None:
        """The fewest with which a true mean and spread like these give an interval clear of 0 four times in five."""
        if not self.std > _NO_SPREAD:
            return None

        def is_enough(n: int) -> bool:
            missed = nctdtr(n - 1, abs(self.mean) / self.std * math.sqrt(n), stdtrit(n - 1, 1 - LEVEL / 2))
            return not missed > 1 - POWER  # far out in the tail, SciPy gives NaN

        return 2 + bisect_left(range(2, MOST_SEEDS + 1), True, key=is_enough)

    @property
    def p(self) -> float:
        """Two-sided, against a mean of 0. Seeds that agree exactly do so by coincidence, and prove nothing."""
        if not self.std > _NO_SPREAD:
            return 1.0
        return 2 * float(stdtr(self.n - 1, -abs(self.mean) * math.sqrt(self.n) / self.std))


@cache
def _critical_t(n: int) -> float:
    return float(stdtrit(n - 1, 1 - LEVEL / 2))


def paired(values: BySeed, baseline: BySeed) -> Estimate:
    return Estimate.over({seed: value - baseline[seed] for seed, value in values.items() if seed in baseline})


def holm(p_values: Sequence[float], weights: Sequence[float] | None = None) -> list[bool]:
    """Which hypotheses fall, with at most a 5% chance that any falls wrongly. Those standing share the 5% by weight."""
    shares = weights or [1.0] * len(p_values)
    rejected, standing = [False] * len(p_values), math.fsum(shares)
    for index in sorted(range(len(p_values)), key=lambda index: p_values[index] / shares[index]):
        if p_values[index] * standing > LEVEL * shares[index]:
            break
        rejected[index], standing = True, standing - shares[index]
    return rejected


def cannot_be_told_from(best: BySeed, other: BySeed, cells: int) -> bool:
    """One-sided at 5% / (cells − 1), so the truly best cell is ruled out in at most 5% of studies."""
    lead = paired(best, other)
    return not (lead.mean > 0 and lead.p / 2 <= LEVEL / (cells - 1))
