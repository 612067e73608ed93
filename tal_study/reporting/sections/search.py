"""A TPE search: how far it has got, what it tried, and what held up on fresh seeds."""

from collections.abc import Iterator

from tal_study.reporting.context import Block, Context, numbered
from tal_study.reporting.labels import assignments, metric_name
from tal_study.reporting.sections import search_plots
from tal_study.reporting.table import Table
from tal_study.reporting.values import bounds, mean_and_std, named, seed_count, signed
from tal_study.reporting.winners import standing_winners
from tal_study.storage.search_record import Candidate, SearchRecord
from tal_study.util.wording import counted, joined


def blocks(context: Context) -> Iterator[Block]:
    for name, search in numbered("search", context.results.searches):
        objective = f"{metric_name(search.objective)}, validation split"
        yield _progress(context, search)
        yield from _confirmation(context, name, search)
        yield from search_plots.plots(name, objective, search)
        rows = [[assignments(c.point), i, c.score, _state(context, c)] for i, c in enumerate(search.candidates, 1)]
        yield Table(f"{name}_candidates", f"Candidates: {objective}", ["Settings", "Candidate", "Score", "State"], rows)


def unfinished(context: Context) -> list[str]:
    """A line on each search that has more to do."""
    searches = context.results.searches
    return [_progress(context, s) for s in searches if _is_searching(s) or _confirmed(context, s) < len(s.winners)]


def _is_searching(search: SearchRecord) -> bool:
    return bool(search.trials_to_come) or not all(candidate.has_ended for candidate in search.candidates)


def _confirmed(context: Context, search: SearchRecord) -> int:
    cells = (context.results.cell_by_id.get(winner.cell) for winner in search.winners)
    return sum(cell is not None and cell.has_ended for cell in cells)


def _progress(context: Context, search: SearchRecord) -> str:
    ended = sum(candidate.has_ended for candidate in search.candidates)
    # A record from before 0.3.0 does not say how many were asked for.
    total = counted(search.wanted or len(search.candidates), "candidate")
    total = f"the {total} proposed so far" if _is_searching(search) and not search.wanted else total
    confirming = f"{_confirmed(context, search)} of {counted(len(search.winners), 'winner')}"
    standing = standing_winners(search, context.results.cell_by_id)
    has_earlier = bool({cell.id for cell in standing} - {winner.cell for winner in search.winners})
    return joined(
        f"The search has finished {ended:,} of {total}",
        f"and has retested {confirming} on fresh seeds." if search.winners else "and has yet to pick its winners.",
        "Winners that it confirmed before it was extended stand until their successors are retested." * has_earlier,
    )


def _state(context: Context, candidate: Candidate) -> str:
    cell = context.results.cell_by_id.get(candidate.cell)
    return joined(candidate.state, cell.shortfall if cell and not candidate.has_ended else "", by=": ")


def _confirmation(context: Context, name: str, search: SearchRecord) -> Iterator[Table]:
    rows = []
    for cell, candidate in standing_winners(search, context.results.cell_by_id).items():
        for metric in cell.recipe.a_means:
            gain = cell.gain(metric)
            scores = [mean_and_std(cell.estimate(metric)), signed(gain.mean), bounds(gain), seed_count(cell, metric)]
            rows.append([cell.recipe.name, metric_name(metric), named(cell), *scores, candidate and candidate.score])
    columns = ["Baseline", "Metric", "Winner", "Test", "Gain", "95% interval", "n", "Search score"]
    note = (
        f"Each was selected on validation by its search score, {metric_name(search.objective)}. The rest is from "
        f"unused seeds, and gains are over {context.reference}."
    )
    if rows:
        yield Table(f"{name}_confirmed", "Winners, retrained on all training images", columns, rows, note, grouping=2)
