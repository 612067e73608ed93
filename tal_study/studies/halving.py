"""The rule by which a pruned search drops candidates: successive halving, over seeds and then over tasks."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from fractions import Fraction


@dataclass(frozen=True)
class Stage:
    seeds: int  # the first so many of the search's
    share: Fraction = Fraction(1)  # of the tasks
    keeps_one_in: int = 1

    @property
    def is_short(self) -> bool:
        return self.keeps_one_in > 1

    def tasks(self, total: int) -> int:
        """The first alone says nothing of forgetting."""
        return min(total, max(2, int(self.share * total)))


def stages(seeds: int, prune: bool) -> list[Stage]:
    if not prune:
        return [Stage(seeds)]
    # Late scores mislead less, so the short stages are as long as a third of the unpruned work allows:
    # share + (seeds - 1) * share / 4 + seeds * (1 - share) / 12 = seeds / 3.
    share = Fraction(3 * seeds, 9 + 2 * seeds)
    return [Stage(1, share, 4), *[Stage(seeds, share, 3)] * (seeds > 1), Stage(seeds)]


def promoted(stage: Stage, merits: Mapping[int, float], groups: Mapping[int, Hashable]) -> list[int]:
    """The best of each group, and at least one. Higher is better, and a tie goes to the earlier candidate."""
    ranked = defaultdict(list)
    for index in sorted(merits, key=lambda index: (-merits[index], index)):
        ranked[groups[index]].append(index)
    return sorted(index for own in ranked.values() for index in own[: max(1, len(own) // stage.keeps_one_in)])


def tasks_trained(rule: list[Stage], total: int, candidates: int, groups: int = 1) -> float:
    """Over all seeds, if the groups are equally large."""
    left, trained, before = float(candidates), 0.0, 0
    for stage in rule:
        trained += left * (stage.seeds * stage.tasks(total) - before)
        left, before = min(left, max(groups, left / stage.keeps_one_in)), stage.seeds * stage.tasks(total)
    return trained
