"""What a report opens with: for each recipe, what helped, and any reason to doubt that."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean

from tal_study.reporting.cells import Recipe, best_of, on_shared_seeds
from tal_study.reporting.claims import Claim, claim_of
from tal_study.reporting.context import Context
from tal_study.reporting.labels import CLASSIFIER_NAMES, number
from tal_study.reporting.stats import Estimate
from tal_study.reporting.values import is_selected
from tal_study.util.wording import counted, joined

_FROZEN = "The backbone is frozen, so no loss can change the features or NME. The answer goes by the head."


@dataclass(frozen=True)
class Answer:
    subject: str
    doubts: list[str]
    claims: list[Claim]
    remarks: list[str]


def answers(context: Context, recipes: list[Recipe]) -> Iterator[Answer]:
    judged = set(context.verdict.arms)
    reference = "plain cross-entropy (ce)" if context.reference == "ce" else context.reference
    hosts = set(recipes)
    for recipe in (recipe for recipe in recipes if recipe.host not in hosts):
        arms = [arm for own in (recipe, *recipe.guests) for arm in own.arms.values() if arm in judged]
        claims = [claim_of(arm, context.verdict, context.results.reference) for arm in arms]
        cells = (cell for arm in recipe.arms.values() for cell in arm.cells)
        doubts = list(dict.fromkeys(doubt for cell in cells for doubt in cell.plan.doubts()))
        remarks = [*[_FROZEN] * recipe.plan.frozen_features, *_rankings(recipe), *_best_model(recipe)]
        if claims or remarks:
            subject = f"{recipe.name}: {recipe.split} accuracy, averaged over the tasks"
            yield Answer(
                joined(subject, f"against {reference}" * bool(claims), by=", "),
                [*doubts, *_at_chance(recipe)],
                claims,
                remarks,
            )


def _rankings(recipe: Recipe) -> Iterator[str]:
    """How rivals stand to each other, which gains over one reference leave to the reader's arithmetic."""
    for classifier in recipe.judges:
        metric = f"{classifier}_a_mean"
        cells = [cell for cell in recipe.rivals(classifier) if cell.can_win]
        trials = on_shared_seeds(cells)
        if len(cells) > 2 and len({tuple(own) for own in trials.values()}) == 1:
            scores = {c: Estimate.over({seed: c.values(metric)[seed] for seed in trials[c]}) for c in cells}
            ranked = sorted(cells, key=lambda cell: -scores[cell].mean)
            picked = f" (its best setting on {recipe.split})"
            listed = (f"{c.label} {number(scores[c].mean)}%{picked * is_selected(c)}" for c in ranked)
            seeds = counted(scores[cells[0]].n, recipe.unit)
            yield f"{CLASSIFIER_NAMES[classifier]}, highest first over {seeds}: {', '.join(listed)}."


def _best_model(recipe: Recipe) -> Iterator[str]:
    trained = [cell for cell in recipe.rivals(recipe.judges[0]) if cell.is_trained]
    if best := best_of(trained, recipe.a_means[0]):
        trial = next(iter(best.done.values()))  # the best seed would be one more choice made on test
        name, folder = CLASSIFIER_NAMES[recipe.judges[0]], "/".join(trial.path.parts[-3:])
        cell = best.label if best.recipe.host else best.name
        yield f"The highest cell by {name} is {cell}. Its trial of seed {trial.settings['seed']} is in {folder}"


def _at_chance(recipe: Recipe) -> Iterator[str]:
    """No cell is more than two standard errors, or a tenth, above always naming the commonest class."""
    cells = [cell for cell in recipe.cells if cell.done]
    if not cells:
        return
    counts = [task["per_class"]["images"] for task in next(iter(cells[0].done.values())).tasks]
    shares = [(max(images) / sum(images), sum(images)) for images in counts]
    chance = 100 * fmean(share for share, _ in shares)
    error = 100 * fmean(math.sqrt(share * (1 - share) / total) for share, total in shares)
    highest = max(cell.estimate(metric).mean for cell in cells for metric in recipe.a_means)
    if highest <= chance + max(2 * error, chance / 10):
        yield (
            f"Scores are at chance: the highest is {highest:.1f}%, and guessing gives {chance:.1f}%. The networks "
            "learned too little to tell losses apart. Check the labels, or train for longer."
        )
