"""The loss or method from which gains are measured, and the cells that it pairs."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from tal_study.reporting.cells import Arm, Cell, Recipe
from tal_study.reporting.labels import loss_name, method_name
from tal_study.settings.fields import text_of
from tal_study.util.errors import InputError, suggest

DEFAULT_REFERENCE = "ce"


@dataclass(frozen=True)
class Reference:
    name: str
    is_method: bool

    @property
    def label(self) -> str:
        return method_name(self.name) if self.is_method else loss_name(self.name)

    def includes(self, cell: Cell) -> bool:
        return self.name == (cell.recipe.method if self.is_method else cell.loss)

    def pair(self, recipes: list[Recipe]) -> None:
        """Give each cell the arm that it is measured from."""
        if self.is_method:
            _pair_with_method(recipes, self.name)
            return
        for recipe in recipes:
            for cell in _cells(recipe):
                cell.reference_arm = recipe.arms.get(self.name)


def named_among(typed: str, names: Iterable[str]) -> str:
    """The loss or method that a user means. A plug-in's class name is enough, and letter case does not matter."""
    known, wanted = set(names), typed.strip().replace(".py:", ":")
    found = [name for name in known if name.lower() == wanted.lower()]
    found = found or sorted(name for name in known if name.rpartition(":")[2].lower() == wanted.lower())
    if len(found) > 1 and wanted not in found:
        raise InputError(f"reference: {typed!r} could be {' or '.join(found)}; give the whole name")
    if not found:
        raise InputError(f"reference: no trial here has the loss or method {typed!r}. {suggest(wanted, known)}")
    return wanted if wanted in found else found[0]


def _cells(recipe: Recipe) -> set[Cell]:
    return {*recipe.cells, *(cell for arm in recipe.arms.values() for cell in arm.cells)}


def _shared_settings(recipe: Recipe) -> dict[str, str]:
    """Those that another method can have too. One without a memory can meet one with any."""
    settings = recipe.settings | {"split": recipe.split, "code": recipe.plan.code.get("backbone")}
    has_memory = "nme" in recipe.classifiers
    return {key: text_of(value) for key, value in settings.items() if has_memory or not key.startswith("memory.")}


def _pair_with_method(recipes: list[Recipe], method: str) -> None:
    settings = {recipe: _shared_settings(recipe) for recipe in recipes}
    by_keys = defaultdict(list)
    for recipe in recipes:
        if recipe.method == method:
            by_keys[frozenset(settings[recipe])].append(recipe)
    # Methods have different keys, so recipes meet on those that both have. An index per set of keys keeps this linear.
    indexes: dict[tuple[Any, ...], dict[tuple[str, ...], list[Recipe]]] = {}
    for recipe in (recipe for recipe in recipes if recipe.method != method):
        twins = []
        for keys, members in by_keys.items():
            common = tuple(sorted(keys & settings[recipe].keys()))
            if (keys, common) not in indexes:
                indexes[keys, common] = defaultdict(list)
                for member in members:
                    indexes[keys, common][tuple(settings[member][key] for key in common)].append(member)
            twins += indexes[keys, common][tuple(settings[recipe][key] for key in common)]
        _pair_by_loss(recipe, twins)


def _pair_by_loss(recipe: Recipe, twins: list[Recipe]) -> None:
    """A cell meets the same loss at the same options, or failing that, as after a search, at its best ones."""
    for loss, arm in recipe.arms.items():
        others = [cell for twin in twins if loss in twin.arms for cell in twin.arms[loss].cells]
        if not others:
            continue
        alike, whole = defaultdict(list), Arm(others)
        for other in others:
            alike[repr(other.options)].append(other)
        for cell in arm.cells:
            cell.reference_arm = Arm(same) if (same := alike[repr(cell.options)]) else whole
