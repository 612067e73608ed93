"""Which of a search's confirmed cells are its answer now."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from tal_study.reporting.cells import Cell
from tal_study.settings.fields import text_of
from tal_study.storage.metrics import lower_is_better
from tal_study.storage.search_record import Candidate, SearchRecord


def standing_winners(search: SearchRecord, cells: Mapping[str, Cell]) -> dict[Cell, Candidate | None]:
    """With the candidate that each was. While a search is extended, its earlier winners stand until new ones are in."""
    current = {winner.cell: search.candidates[winner.candidate or 0] for winner in search.winners}
    earlier = defaultdict(list)
    for cell in (cells[key] for key in search.confirmed_cells if key in cells and key not in current):
        if cell.has_ended and cell.loss not in search.controls:
            earlier[_contest(cell)].append(cell)
    standing: dict[Cell, Candidate | None] = {}
    for cell in (cells[key] for key in current if key in cells):
        if cell.has_ended or _contest(cell) not in earlier:
            standing[cell] = current[cell.id]
    settled = set(map(_contest, standing))
    for rivals in (rivals for contest, rivals in earlier.items() if contest not in settled):
        origins = {cell: _best(search, (c for c in search.candidates if _is_at(c, cell))) for cell in rivals}
        # Each winner overtook the one before, so the best search score marks the latest.
        latest = _best(search, filter(None, origins.values()))
        standing[next(cell for cell in rivals if origins[cell] is latest)] = latest
    return standing


def _contest(cell: Cell) -> tuple[str, str]:
    return cell.recipe.protocol, cell.recipe.method


def _is_at(candidate: Candidate, cell: Cell) -> bool:
    own = cell.settings | {"protocol": cell.recipe.protocol}
    return all(text_of(own.get(key, value)) == text_of(value) for key, value in candidate.point.items())


def _best(search: SearchRecord, candidates: Iterable[Candidate]) -> Candidate | None:
    pick = min if lower_is_better(search.objective) else max
    return pick((c for c in candidates if c.score is not None), key=lambda c: c.score or 0, default=None)
