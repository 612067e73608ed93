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

    @property
    def state(self) -> str:
        return "unfinished" if not self.has_ended else "diverged" if self.score is None else "done"

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(**stored, has_ended="score" in stored)

    def to_json(self) -> dict[str, Any]:
        stored = {key: value for key, value in vars(self).items() if key != "has_ended" and value is not None}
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

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        listed: dict[str, Any] = {key: list(map(Candidate.from_json, stored[key])) for key in ("candidates", "winners")}
        return cls(**stored | listed)

    def to_json(self) -> dict[str, Any]:
        listed = {key: [candidate.to_json() for candidate in getattr(self, key)] for key in ("candidates", "winners")}
        return vars(self) | listed | {"proposals": list(self.proposals)}
