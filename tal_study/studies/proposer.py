"""Optuna's samplers, made to propose the same points however a search is interrupted."""

import math
import random
import warnings
from collections.abc import Callable, Sequence
from itertools import product
from typing import TYPE_CHECKING, Any, Literal

from tal_study.storage.metrics import lower_is_better
from tal_study.storage.optuna_space import distributions, mirrored, new_optuna_study, parameter_name, point_of
from tal_study.storage.search_record import Axes, Point
from tal_study.util.files import digest

if TYPE_CHECKING:
    import optuna

Sampler = Literal["tpe", "gp", "random"]
_MOST_LISTED = 20_000  # points of a discrete space; in a larger one, repeats are rare
_ASKS = 3


class Proposer:
    """`applying` drops those of a point's settings that its method, loss or backbone does not have."""

    def __init__(
        self,
        kind: Sampler,
        space: Axes,
        objective: str,
        seed: int,
        applying: Callable[[Point], Point] = dict,
        start: Sequence[Point] = (),
    ) -> None:
        self.kind, self.space, self.seed, self.applying, self.start = kind, space, seed, applying, start
        self.points: list[Point] = []
        self._study, self._worse = new_optuna_study(objective), max if lower_is_better(objective) else min
        self._asked: list[optuna.Trial] = []
        self._scores: list[float] = []
        self._seen: set[str] = set()
        self._all = self._list_points()

    @property
    def size(self) -> float:
        return math.inf if self._all is None else len(self._all)

    @property
    def is_exhausted(self) -> bool:
        return self._all is not None and self._all.keys() <= self._seen

    def add(self, point: Point) -> None:
        """Until its score is told, it only keeps proposals away from itself."""
        self.points.append(point)
        self._seen.add(digest(point))
        self._study.enqueue_trial(self._parameters(point))
        self._asked.append(self._study.ask(distributions({key: self.space[key] for key in point})))

    def tell(self, index: int, score: float | None, is_early: bool) -> None:
        """None is for a candidate that diverged or failed. A sampler that ignored it would keep coming back."""
        from optuna.trial import TrialState

        asked = self._asked[index]
        self._scores += [] if score is None else [score]
        if self.kind == "gp" and self._scores:
            # It learns from complete trials only. All that it is told are from one stage, so none flatters.
            self._study.tell(asked, self._worse(self._scores) if score is None else score)
        elif score is None or is_early:
            if score is not None:
                asked.report(score, step=0)
            self._study.tell(asked, state=TrialState.PRUNED)
        else:
            self._study.tell(asked, score)

    def propose(self) -> Point:
        wanted = (point for point in map(self.applying, self.start) if point)
        given = next((p for p in wanted if not any(p.items() <= tried.items() for tried in self.points)), {})
        for attempt in range(_ASKS):
            point = self._ask(given, [self.seed, len(self.points), *[attempt] * bool(attempt)])
            if digest(point) not in self._seen:
                return point
        untried = [point for key, point in (self._all or {}).items() if key not in self._seen]
        return random.Random(digest([self.seed, len(self.points)])).choice(untried or [point])

    def _ask(self, given: Point, seed: list[int]) -> Point:
        from optuna.trial import TrialState

        with warnings.catch_warnings(action="ignore"):  # that the Gaussian process is experimental
            self._study.sampler = self._sampler(int(digest(seed, 8), 16))
            self._study.enqueue_trial(self._parameters(given))
            asked = self._study.ask()
            point: Point = {}
            # A component comes before the options that depend on it.
            for key in sorted(self.space, key=lambda key: ("." in key, key)):
                if key in self.applying(point | {key: None}):
                    point |= point_of({key: self.space[key]}, _suggested(asked, {key: self.space[key]}))
        # Only the rounded point counts, which is all that a resumed search has.
        self._study.tell(asked, state=TrialState.FAIL)
        return self.applying(point | given)

    def _sampler(self, seed: int) -> optuna.samplers.BaseSampler:
        from optuna.samplers import GPSampler, RandomSampler, TPESampler

        if self.kind == "gp":
            return GPSampler(seed=seed, warn_independent_sampling=False)
        return TPESampler(seed=seed, constant_liar=True) if self.kind == "tpe" else RandomSampler(seed)

    def _parameters(self, point: Point) -> dict[str, Any]:
        return {parameter_name(key, self.space[key]): mirrored(self.space[key], v) for key, v in point.items()}

    def _list_points(self) -> dict[str, Point] | None:
        if any(isinstance(axis.get("low"), float) for axis in self.space.values()):
            return None
        values = [axis.get("choices") or range(axis["low"], axis["high"] + 1) for axis in self.space.values()]
        if math.prod(map(len, values)) > _MOST_LISTED:
            return None
        points = (self.applying(dict(zip(self.space, own, strict=True))) for own in product(*values))
        return {digest(point): point for point in points}


def _suggested(asked: optuna.Trial, axis: Axes) -> dict[str, Any]:
    name, wanted = next(iter(distributions(axis).items()))
    span: Any = wanted
    if hasattr(span, "choices"):
        return {name: asked.suggest_categorical(name, span.choices)}
    suggest: Any = asked.suggest_int if isinstance(span.low, int) else asked.suggest_float
    return {name: suggest(name, span.low, span.high, log=span.log)}
