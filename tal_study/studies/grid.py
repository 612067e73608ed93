"""A grid: every point once, with its controls, for every seed."""

import math
from itertools import chain, product

from tal_study.studies.schedule import Schedule
from tal_study.studies.study import Study, refuse_too_many
from tal_study.trials.planner import Planner


class Grid(Schedule):
    def __init__(self, study: Study, planner: Planner) -> None:
        super().__init__()
        choices, seeds = study.space.choices, study.options.seeds
        refuse_too_many(math.prod(map(len, choices.values())) * len(seeds))
        arms = {}
        for values in product(*choices.values()):
            for control in (*study.options.controls, None):
                given = study.arm(dict(zip(choices, values, strict=True)), control)
                arms[tuple(given.items())] = given
        study.schema.refuse_idle([*study.fixed, *choices], map(study.schema.complete, arms.values()))
        refuse_too_many(len(arms) * len(seeds))
        by_arm = [planner.trials(given, seeds) for given in arms.values()]
        # Seed by seed, so that a half-finished study already has whole tables.
        for trial in chain.from_iterable(zip(*by_arm, strict=True)):
            self.request(trial)
