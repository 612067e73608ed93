"""Notice edits to the package's own source, so that a researcher's clone never passes off old results as new.

`released.json` has a hash of each file that decides what a trial computes. After an edit that changes no result,
`python -m tal_study.trials.source` records the files as they now are.
"""

import ast
import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from tal_study import __version__
from tal_study.util.files import digest

_PACKAGE = Path(__file__).parents[1]
_RELEASED = Path(__file__).with_name("released.json")
_PARTS, _LOOP = ("networks", "losses", "methods"), "training"


def _module(path: Path) -> str:
    return ".".join(path.relative_to(_PACKAGE.parent).with_suffix("").parts)


# Read once, like the modules themselves: an edit made while a notebook runs does not change what runs.
_TEXTS = {
    _module(path): path.read_text(encoding="utf-8")
    for folder in (*_PARTS, _LOOP)
    for path in sorted((_PACKAGE / folder).rglob("[!_.]*.py"))
}


def hashes() -> dict[str, str]:
    return {module: digest(text) for module, text in _TEXTS.items()}


@cache
def edited() -> dict[str, str]:
    released = json.loads(_RELEASED.read_bytes())
    return {module: hashed for module, hashed in hashes().items() if released.get(module) != hashed}


def installation() -> str:
    """Equal on two machines only if their trials compute the same."""
    return f"{__version__} (source {digest(hashes(), 6)})"


def edits_behind(modules: Iterable[str], with_loop: bool) -> dict[str, str]:
    """The edited files among these modules and all that they import."""
    if not edited():
        return {}
    loop = [module for module in _TEXTS if module.startswith(f"tal_study.{_LOOP}.")]
    reached, pending = set(), [*modules, *loop * with_loop]
    while pending:
        module = pending.pop()
        if module in _TEXTS and module not in reached:
            reached.add(module)
            pending += imports_of(_TEXTS[module], module.rpartition(".")[0])
    return {module: hashed for module, hashed in edited().items() if module in reached}


def imports_of(source: str | bytes, package: str = "") -> list[str]:
    """Every name that may be a module which `source` imports."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parent = package.rsplit(".", node.level - 1)[0] if node.level else ""
            module = ".".join(filter(None, (parent, node.module)))
            names += [module, *(f"{module}.{alias.name}" for alias in node.names)] if package or not node.level else []
    return names


if __name__ == "__main__":
    _RELEASED.write_text(json.dumps(hashes(), indent=1) + "\n")
