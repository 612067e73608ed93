"""The loss or method from which gains are measured, and the cells that it pairs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from tal_study.reporting.cells import ADJUSTED, Arm, Cell, Recipe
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
        if self.is_method:
            return cell.recipe.method == self.name
        return cell.loss == self.name and not cell.recipe.host

    def pair(self, recipes: list[Recipe]) -> None:
        """Give each cell the arm that it is measured from."""
        if self.is_method:
            own = [recipe for recipe in recipes if recipe.method == self.name]
            for recipe, twins in _twins([recipe for recipe in recipes if recipe.method != self.name], own):
                _pair_by_loss(recipe, twins)
            return
        _seat_rival_methods(recipes)
        for recipe in recipes:
            for cell in _cells(recipe):
                cell.reference_arm = (recipe.host or recipe).arms.get(self.name)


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


def _twins(recipes: list[Recipe], among: list[Recipe]) -> Iterator[tuple[Recipe, list[Recipe]]]:
    """Each recipe, with those of `among` that differ from it in the method alone."""
    settings = {recipe: _shared_settings(recipe) for recipe in (*recipes, *among)} if recipes else {}
    by_keys = defaultdict(list)
    for other in among if recipes else ():
        by_keys[frozenset(settings[other])].append(other)
    # Methods have different keys, so recipes meet on those that both have. An index per set of keys keeps this linear.
    indexes: dict[tuple[Any, ...], dict[tuple[str, ...], list[Recipe]]] = {}
    for recipe in recipes:
        twins = []
        for keys, members in by_keys.items():
            common = tuple(sorted(keys & settings[recipe].keys()))
            if (keys, common) not in indexes:
                indexes[keys, common] = defaultdict(list)
                for member in members:
                    indexes[keys, common][tuple(settings[member][key] for key in common)].append(member)
            twins += indexes[keys, common][tuple(settings[recipe][key] for key in common)]
        yield recipe, [twin for twin in twins if twin.method != recipe.method]


def _seat_rival_methods(recipes: list[Recipe]) -> None:
    """A method that ran under `ce` alone, beside one that ran under other losses, is a rival of those losses."""
    with_memory = [recipe for recipe in recipes if "nme" in recipe.classifiers]
    hosts = [recipe for recipe in with_memory if any(cell.loss != "ce" for cell in recipe.cells)]
    plain = [recipe for recipe in with_memory if all(cell.loss == "ce" for cell in recipe.cells)]
    for recipe, twins in _twins(plain, hosts):
        if len(twins) == 1:
            recipe.host = twins[0]
            recipe.host.guests.append(recipe)
            recipe.arms.pop(ADJUSTED, None)  # two corrections at once are nobody's rival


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
