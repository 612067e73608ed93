"""The rule by which a pruned search drops candidates: successive halving, over seeds and then over tasks."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

_KEPT_ONE_IN = 3


@dataclass(frozen=True)
class Stage:
    seeds: int  # the first so many of the search's
    is_short: bool

    def tasks(self, total: int) -> int:
        """A short stage has a third of them. The first alone says nothing of forgetting."""
        return min(total, max(2, total // 3)) if self.is_short else total


def stages(seeds: int, prune: bool) -> list[Stage]:
    early = [Stage(1, True), Stage(seeds, True)] if prune else []
    return list(dict.fromkeys([*early, Stage(seeds, False)]))


def promoted(merits: Mapping[int, float], groups: Mapping[int, Hashable]) -> list[int]:
    """The best third of each group, and at least one. Higher is better, and a tie goes to the earlier candidate."""
    ranked = defaultdict(list)
    for index in sorted(merits, key=lambda index: (-merits[index], index)):
        ranked[groups[index]].append(index)
    return sorted(index for own in ranked.values() for index in own[: max(1, len(own) // _KEPT_ONE_IN)])


def tasks_trained(rule: list[Stage], total: int, candidates: int, groups: int = 1) -> float:
    """Over all seeds, if the groups are equally large."""
    left, trained, before = float(candidates), 0.0, 0
    for stage in rule:
        trained += left * (stage.seeds * stage.tasks(total) - before)
        left, before = min(left, max(groups, left / _KEPT_ONE_IN)), stage.seeds * stage.tasks(total)
    return trained
