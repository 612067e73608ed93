"""Find a method, loss or backbone by its short name or as `module:Class`."""

import ast
import importlib
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path

from tal_study.losses.controls import CE, Balanced
from tal_study.losses.criterion import Criterion
from tal_study.losses.tal_criterion import TAL
from tal_study.methods.der import DER
from tal_study.methods.foster import FOSTER
from tal_study.methods.icarl import ICaRL
from tal_study.methods.memo import MEMO
from tal_study.methods.method import Method
from tal_study.methods.replay import Finetune, Replay
from tal_study.methods.tagfex import TagFex
from tal_study.networks.backbone import Backbone
from tal_study.networks.component import Component
from tal_study.networks.resnets import ResNet8, ResNet18, ResNet20, ResNet32
from tal_study.settings.fields import Field, fields_of
from tal_study.util.errors import InputError, suggest
from tal_study.util.files import digest

BASES: dict[str, type[Component]] = {"method": Method, "loss": Criterion, "backbone": Backbone}
_SHIPPED: dict[str, list[type[Component]]] = {
    "method": [ICaRL, FOSTER, MEMO, DER, TagFex, Replay, Finetune],
    "loss": [TAL, CE, Balanced],
    "backbone": [ResNet8, ResNet20, ResNet32, ResNet18],
}
BUILT_IN = {kind: {cls.__name__.lower(): cls for cls in classes} for kind, classes in _SHIPPED.items()}

_imported_as: dict[str, str] = {}


@dataclass(frozen=True)
class Plugin:
    name: str
    cls: type[Component]
    code: str | None = None  # a hash of the user's source, since editing it changes results
    local: tuple[Path, ...] = ()  # files and packages that Ray's workers must be sent

    @property
    def prefix(self) -> str:
        return f"{self.cls.__name__.lower()}."

    def lineage(self, key: str) -> list[str]:
        """What one of its options is called in this class, and in each class that it derives from."""
        return [f"{base.__name__.lower()}.{key.removeprefix(self.prefix)}" for base in self.cls.__mro__]

    @property
    def fields(self) -> dict[str, Field]:
        return fields_of(self.cls.Options, self.prefix)


def find(kind: str, name: str, folders: Sequence[Path] = ()) -> Plugin:
    """`folders` are searched for the module before the installed packages are."""
    if ":" not in name:
        if name.lower() not in BUILT_IN[kind]:
            choices = suggest(name.lower(), BUILT_IN[kind])
            raise InputError(f"{kind}: {name!r} is unknown. {choices} Your own is named as module:Class.")
        return Plugin(name.lower(), BUILT_IN[kind][name.lower()])

    module_name, _, class_name = name.partition(":")
    module_name = module_name.removesuffix(".py")
    if module_name == "__main__":
        raise InputError(f"{kind}: workers cannot import a class from __main__; move {class_name} to its own file")
    try:
        local = _local_modules(module_name.split(".")[0], [str(folder) for folder in folders])
        if local:
            _make_importable(local)
        module = importlib.import_module(module_name)
    except Exception as error:
        raise InputError(f"{kind}: cannot import {module_name}: {type(error).__name__}: {error}") from error
    cls = getattr(module, class_name, None)
    if cls is None:
        classes = [key for key, value in vars(module).items() if isinstance(value, type)]
        raise InputError(f"{kind}: {module_name} has no class {class_name}. {suggest(class_name, classes)}")
    if not (isinstance(cls, type) and issubclass(cls, BASES[kind])):
        raise InputError(f"{kind}: {name} must be a subclass of tal_study.{BASES[kind].__name__}")
    code = _hash(list(local.values()) or [Path(sys.modules[cls.__module__].__file__ or "")])
    return Plugin(f"{module_name}:{class_name}", cls, code, tuple(local.values()))


def _sources(path: Path) -> list[Path]:
    return sorted(path.rglob("*.py")) if path.is_dir() else [path]


def _hash(paths: list[Path]) -> str:
    return digest([source.read_text(encoding="utf-8") for path in paths for source in _sources(path)])


def _local_modules(first: str, folders: list[str]) -> dict[str, Path]:
    """`first` and what it imports, as far as they lie in `folders`."""
    importlib.invalidate_caches()
    found, pending = {}, [first]
    while pending:
        name = pending.pop()
        spec = PathFinder.find_spec(name, folders) if name not in found and name != "tal_study" else None
        # A folder without __init__.py is more likely data than code, unless the user named it.
        if spec is None or (spec.origin is None and name != first):
            continue
        found[name] = Path(next(iter(spec.submodule_search_locations or [spec.origin or ""])))
        for source in _sources(found[name]):
            for node in ast.walk(ast.parse(source.read_bytes(), source)):
                if isinstance(node, ast.Import):
                    pending += [alias.name.split(".")[0] for alias in node.names]
                elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                    pending.append(node.module.split(".")[0])
    return found


def _make_importable(local: dict[str, Path]) -> None:
    for path in local.values():
        if str(path.parent) in sys.path:
            sys.path.remove(str(path.parent))
        sys.path.insert(0, str(path.parent))
    # In a notebook the file may have been edited since it was imported, and its hash must describe what runs.
    current = {name: f"{path}:{_hash([path])}" for name, path in local.items()}
    if any(_imported_as.get(name) != state for name, state in current.items()):
        for name in [name for name in sys.modules if name.split(".")[0] in local]:
            del sys.modules[name]
        _imported_as.update(current)
