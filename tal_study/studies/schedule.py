"""What the driver needs of a grid or a search."""

from collections.abc import Callable, Sequence

from tal_study.storage.stored_trial import StoredTrial
from tal_study.trials.planner import Trial

LookUp = Callable[[str], StoredTrial]


class Schedule:
    """The defaults are those of a schedule that knows all its trials from the start."""

    trials: dict[str, Trial]  # planned so far, in the order in which to run them
    probes: Sequence[Trial] = ()  # stand for the trials that are not planned yet
    key: str | None = None  # of its stored history
    in_flight: int = 0

    @property
    def to_come(self) -> int:
        """An estimate of how many more trials there will be."""
        return 0

    def start(self, slots: int) -> None:
        """Take up any stored history, knowing how many trials fit at once."""

    def advance(self, stored: LookUp) -> None:
        """Plan whatever the results so far allow."""

    def save(self) -> None:
        """Store what a rerun needs to plan the same trials. Called before any of them starts."""
