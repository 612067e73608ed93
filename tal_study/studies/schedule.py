"""What the driver needs of a grid or a search."""

from collections.abc import Callable, Sequence

from tal_study.storage.stored_trial import StoredTrial
from tal_study.trials.planner import Trial

LookUp = Callable[[str], StoredTrial]


class Schedule:
    """The defaults are those of a schedule that knows all its trials from the start."""

    probes: Sequence[Trial] = ()  # stand for the trials that are not planned yet
    other_probes: Sequence[Trial] = ()
    key: str | None = None  # of its stored history
    in_flight: int = 0
    retries_failures = False  # once within a run, where later trials wait for the result

    def __init__(self) -> None:
        self.trials: dict[str, Trial] = {}  # planned so far
        self.until: dict[str, int | None] = {}  # the last task that is wanted of each, or None for all
        self.requests: list[str] = []  # in the order in which to run them; a trial recurs when more of it is wanted
        self.given_up: set[str] = set()  # failed in this run, and will not be tried again in it

    def request(self, trial: Trial, until: int | None = None) -> None:
        before = self.until.get(trial.id, 0)
        if before is not None and (until is None or until > before):
            self.trials[trial.id], self.until[trial.id] = trial, until
            self.requests.append(trial.id)

    def work_to_come(self) -> list[tuple[Trial, float]]:
        """Beyond what has been requested: trials that stand for the rest, each with how many whole ones."""
        return []

    def notes(self) -> list[str]:
        return []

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
