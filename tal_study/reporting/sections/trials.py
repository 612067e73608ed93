"""What was run, and what did not finish."""

from collections import Counter
from collections.abc import Iterator

from tal_study.reporting.context import Block, Context
from tal_study.reporting.labels import assignments
from tal_study.reporting.recipes import but_for_order
from tal_study.reporting.table import Table


def tally(context: Context) -> str:
    counts = Counter(trial.status for trial in context.results.trials)
    others = [f"{counts[state]:,} {state}" for state in ("stopped", "diverged", "failed", "pending") if counts[state]]
    to_come = sum(search.trials_to_come for search in context.results.searches)
    others += [f"about {to_come:,} not yet planned by the search"] if to_come else []
    total = f"about {counts.total() + to_come:,}" if to_come else f"{counts.total():,}"
    return ", ".join([f"{counts['done']:,} of {total} trials are done", *others]) + "."


def pooling_hint(context: Context) -> Iterator[str]:
    recipes = context.results.compared
    if len({but_for_order(recipe.plan) for recipe in recipes}) < len(recipes):
        yield "Each class order is judged apart. For one interval over them all, report with --pool-orders."


def blocks(context: Context) -> Iterator[Block]:
    results = context.results
    yield tally(context)
    unfinished = sorted((t for t in results.trials if t.status != "done"), key=lambda t: (t.status, t.name))
    if unfinished:
        rows = [
            [
                t.id,
                t.plan.protocol,
                t.name,
                t.status,
                f"{len(t.tasks)} of {len(t.plan.task_sizes)}",
                t.result.get("error"),
            ]
            for t in unfinished
        ]
        yield Table(
            "unfinished", "Trials without a score", ["Trial", "Protocol", "Name", "State", "Tasks", "Cause"], rows
        )
    rows = [
        [recipe.name, recipe.split, ", ".join(recipe.plan.class_names[:5]), assignments(recipe.settings)]
        for recipe in results.recipes
    ]
    note = "Trials of different recipes or data are never pooled."
    yield Table("recipes", "Recipes", ["Recipe", "Split", "First classes", "Settings"], rows, note)
