"""Sort trials into recipes and cells, and find what tells them apart."""

from collections import defaultdict
from typing import Any

from tal_study.reporting.cells import Cell, Recipe, recipe_settings
from tal_study.reporting.labels import loss_rank, method_rank
from tal_study.settings.config import RunConfig
from tal_study.settings.fields import fields_of, text_of
from tal_study.settings.protocols import PROTOCOLS
from tal_study.storage.stored_trial import StoredTrial
from tal_study.storage.trial_plan import TrialPlan
from tal_study.util.files import digest

# A pretrained model fills these in, so they are named only where they tell recipes apart.
_FROM_WEIGHTS = (
    "timm.weights",
    "normalise.mean",
    "normalise.std",
    "interpolation",
    "crop_ratio",
    "image_size",
    "input_size",
)


def recipes_of(trials: list[StoredTrial], pool_orders: bool = False) -> list[Recipe]:
    """With `pool_orders`, recipes that differ in a fixed class order alone become one."""
    by_cell = defaultdict(list)
    for trial in sorted(trials, key=lambda trial: trial.settings["seed"]):
        by_cell[trial.plan.cell].append(trial)
    groups: dict[str, list[list[StoredTrial]]] = defaultdict(list)
    for _, members in sorted(by_cell.items()):
        groups[but_for_order(members[0].plan) if pool_orders else members[0].plan.recipe].append(members)
    recipes = list(map(_recipe, groups.values()))
    _find_variants(recipes)
    return sorted(recipes, key=lambda r: (r.protocol, r.split, method_rank(r.method), sort_key(r.variant)))


def but_for_order(plan: TrialPlan) -> str:
    """Equal for recipes that differ in a fixed class order alone."""
    if plan.settings["order_seed"] == "seed":
        return plan.recipe
    named = {key: plan.settings[key] for key in ("method", "split")}
    return digest(recipe_settings(plan) | named | {"order_seed": None, "data": plan.fingerprint})


def sort_key(settings: dict[str, Any]) -> list[tuple[Any, ...]]:
    return [(key, *value_rank(value)) for key, value in settings.items()]


def value_rank(value: Any) -> tuple[Any, ...]:
    return (0, value, "") if isinstance(value, int | float) else (1, *method_rank(text_of(value)))


def _recipe(cells: list[list[StoredTrial]]) -> Recipe:
    orders = sorted({trials[0].settings["order_seed"] for trials in cells}, key=value_rank)
    if len(orders) > 1:
        pooled: dict[tuple[Any, ...], list[StoredTrial]] = defaultdict(list)
        for trials in sorted(cells, key=lambda trials: value_rank(trials[0].settings["order_seed"])):
            plan = trials[0].plan
            # A horizon can give another λ under another order.
            derived = plan.tal_keys["lambda"] if plan.tal_keys.get("horizon") in plan.settings else None
            options = [plan.settings[key] for key in ("loss", *plan.loss_keys) if key != derived]
            pooled[repr(options), plan.code.get("loss")] += trials
        cells = list(pooled.values())
    recipe = Recipe(cells[0][0].plan, tuple(orders) if len(orders) > 1 else ())
    recipe.cells = [Cell(recipe, trials) for trials in cells]
    _mark_edited_losses(recipe.cells)
    recipe.cells.sort(key=lambda cell: (loss_rank(cell.loss), sort_key(cell.options)))
    return recipe


def _find_variants(recipes: list[Recipe]) -> None:
    """Name the settings that depart from the protocol, or that differ within a protocol and method."""
    defaults = {key: field.default for key, field in fields_of(RunConfig).items()}
    seen: dict[tuple[str, str, str, str], set[str]] = defaultdict(set)
    for recipe in recipes:
        for key, value in recipe.settings.items():
            split = recipe.split if key == "code" else ""  # a validation split can have a version of its own
            seen[recipe.protocol, recipe.method, split, key].add(text_of(value))
    varying = {(protocol, key) for (protocol, _, _, key), values in seen.items() if len(values) > 1}
    for recipe in recipes:
        usual = defaults | PROTOCOLS.get(recipe.protocol, {})
        # Unset, these two follow from the data.
        usual = {key: v for key, v in usual.items() if v is not None or key not in ("tasks", "data.classes")}
        for key, value in recipe.settings.items():
            is_unset_memory = value is None and key.startswith("memory.")
            departs = key in usual and text_of(value) != text_of(usual[key]) and not is_unset_memory
            is_changed = key in recipe.plan.changed_options and key not in usual
            if "timm.model" in recipe.settings and key in _FROM_WEIGHTS:
                departs = is_changed = False
            is_changed |= key == "timm.model" and key not in usual
            if departs or is_changed or (recipe.protocol, key) in varying:
                recipe.variant[key] = tuple(value) if isinstance(value, list) else value


def _mark_edited_losses(cells: list[Cell]) -> None:
    versions = defaultdict(set)
    for cell in cells:
        versions[cell.loss].add(cell.plan.code.get("loss"))
    for cell in cells:
        if len(versions[cell.loss]) > 1:
            cell.loss_version = {"loss code": cell.plan.code["loss"][:6]}
