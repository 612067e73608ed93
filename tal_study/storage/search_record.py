"""What `searches/KEY.json` holds: a search's space and its history."""

from dataclasses import dataclass, field
from typing import Any, Self

Point = dict[str, Any]  # a number for a range, and canonical text for a choice
Axes = dict[str, dict[str, Any]]  # per key, `choices` or the fields of a Range


@dataclass
class Candidate:
    point: Point
    baseline: str
    cell: str
    trials: list[str]
    ce: list[str]
    has_ended: bool = False
    score: float | None = None  # stays None if a seed diverged
    candidate: int | None = None  # for a winner's confirmation: the number of the candidate that won
    rivals: list[str] = field(default_factory=list)  # for a winner: its controls' cells, if each had its own search
    early: list[float] = field(default_factory=list)  # its score at each short stage of a pruned search
    stopped: bool = False
    failed: bool = False

    @property
    def state(self) -> str:
        if not self.has_ended:
            return "unfinished"
        return "stopped" if self.stopped else "failed" if self.failed else "diverged" if self.score is None else "done"

    def stop(self) -> None:
        self.has_ended = self.stopped = True

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(**stored, has_ended="score" in stored)

    def to_json(self) -> dict[str, Any]:
        stored = _without_defaults(self, ("candidate", "rivals", "early", "stopped", "failed", "has_ended", "score"))
        stored.pop("has_ended", None)
        return stored | ({"score": self.score} if self.has_ended else {})


@dataclass
class SearchRecord:
    space: Axes
    objective: str
    in_flight: int
    proposals: list[Point] = field(default_factory=list)
    candidates: list[Candidate] = field(default_factory=list)
    winners: list[Candidate] = field(default_factory=list)
    confirmed_cells: list[str] = field(default_factory=list)  # the winners' cells, earlier ones included
    trials_to_come: int = 0
    wanted: int | None = None  # how many candidates it is to have
    controls: dict[str, "SearchRecord"] = field(default_factory=dict)  # the searches of those that have their own
    hours: float | None = None
    seconds: float | None = field(default=None, compare=False)  # of those hours
    ran_out_at: int | None = None  # the number of candidates that they allowed

    @property
    def all_candidates(self) -> list[Candidate]:
        return [candidate for record in (self, *self.controls.values()) for candidate in record.candidates]

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        typed: dict[str, Any] = {key: list(map(Candidate.from_json, stored[key])) for key in ("candidates", "winners")}
        typed["controls"] = {loss: cls.from_json(own) for loss, own in stored.get("controls", {}).items()}
        return cls(**stored | typed)

    def to_json(self) -> dict[str, Any]:
        stored = _without_defaults(self, ("controls", "hours", "seconds", "ran_out_at"))
        stored |= {key: [candidate.to_json() for candidate in stored[key]] for key in ("candidates", "winners")}
        return stored | ({"controls": {k: own.to_json() for k, own in self.controls.items()}} if self.controls else {})


def _without_defaults(record: object, optional: tuple[str, ...]) -> dict[str, Any]:
    """Lists are copied, so that the result stays as it is while the search goes on."""
    entries = {key: list(value) if isinstance(value, list) else value for key, value in vars(record).items()}
    return {key: value for key, value in entries.items() if key not in optional or value or type(value) is int}
