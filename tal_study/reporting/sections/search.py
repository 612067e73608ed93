"""A search: how far it has got, what it tried, and what held up on fresh seeds."""

from collections.abc import Iterator

from tal_study.reporting.context import Block, Context, numbered
from tal_study.reporting.labels import assignments, metric_name
from tal_study.reporting.sections import search_plots
from tal_study.reporting.stats import MOST_SEEDS, Estimate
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
        yield _candidates(context, f"{name}_candidates", f"Candidates: {objective}", search)
        for number, (loss, own) in enumerate(search.controls.items(), 1):
            yield _candidates(context, f"{name}_control_{number}", f"The search of {loss} itself: {objective}", own)


def _candidates(context: Context, name: str, title: str, search: SearchRecord) -> Table:
    early = range(max((len(candidate.early) for candidate in search.candidates), default=0))
    rows = [
        [assignments(c.point), number, *([*c.early, None, None][stage] for stage in early), c.score, _state(context, c)]
        for number, c in enumerate(search.candidates, 1)
    ]
    columns = ["Settings", "Candidate", *(f"Stage {stage + 1}" for stage in early), "Score", "State"]
    note = "Stages score the first tasks only: stage 1 on one seed, and stage 2 on all." * bool(early)
    return Table(name, title, columns, rows, note)


def unfinished(context: Context) -> list[str]:
    """A line on each search that has more to do."""
    searches = context.results.searches
    return [_progress(context, s) for s in searches if _is_searching(s) or _confirmed(context, s) < len(s.winners)]


def _is_searching(search: SearchRecord) -> bool:
    return bool(search.trials_to_come) or not all(candidate.has_ended for candidate in search.all_candidates)


def _confirmed(context: Context, search: SearchRecord) -> int:
    cells = (context.results.cell_by_id.get(winner.cell) for winner in search.winners)
    return sum(cell is not None and cell.has_ended for cell in cells)


def _progress(context: Context, search: SearchRecord) -> str:
    ended = sum(candidate.has_ended for candidate in search.candidates)
    midway = sum(bool(candidate.early) and not candidate.has_ended for candidate in search.candidates)
    # A record from before 0.3.0 does not say how many were asked for.
    total = counted(search.wanted or len(search.candidates), "candidate")
    total = f"the {total} proposed so far" if _is_searching(search) and not search.wanted else total
    confirming = f"{_confirmed(context, search)} of {counted(len(search.winners), 'winner')}"
    standing = standing_winners(search, context.results.cell_by_id)
    has_earlier = bool({cell.id for cell in standing} - {winner.cell for winner in search.winners})
    return joined(
        f"The search has finished {ended:,} of {total}",
        f"(and has an early score for {midway:,} more)" * bool(midway),
        f"and has retested {confirming} on fresh seeds." if search.winners else "and has yet to pick its winners.",
        "Winners that it confirmed before it was extended stand until their successors are retested." * has_earlier,
    )


def _state(context: Context, candidate: Candidate) -> str:
    cell = context.results.cell_by_id.get(candidate.cell)
    return joined(candidate.state, cell.shortfall if cell and not candidate.has_ended else "", by=": ")


def _seeds_needed(gain: Estimate) -> int | str | None:
    needed = gain.seeds_to_detect
    return f"over {MOST_SEEDS:,}" if needed and needed > MOST_SEEDS else needed


def _confirmation(context: Context, name: str, search: SearchRecord) -> Iterator[Table]:
    rows = []
    for cell, candidate in standing_winners(search, context.results.cell_by_id).items():
        for metric in cell.recipe.a_means:
            gain = cell.gain(metric)
            scores = [
                mean_and_std(cell.estimate(metric)),
                signed(gain.mean),
                bounds(gain),
                seed_count(cell, metric),
                _seeds_needed(gain),
            ]
            rows.append([cell.recipe.name, metric_name(metric), named(cell), *scores, candidate and candidate.score])
    columns = ["Baseline", "Metric", "Winner", "Test", "Gain", "95% interval", "n", "Seeds needed", "Search score"]
    note = (
        f"Each was selected on validation by its search score, {metric_name(search.objective)}. The rest is from "
        f"unused seeds, and gains are over {context.reference}{', at its own best settings' * bool(search.controls)}. "
        "Seeds needed is how many would show a gain of this size and spread four times in five."
    )
    if rows:
        yield Table(f"{name}_confirmed", "Winners, retrained on all training images", columns, rows, note, grouping=2)
