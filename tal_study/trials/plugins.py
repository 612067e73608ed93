"""Find a method, loss or backbone by its short name or as `module:Class`."""

import importlib
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

import tal_study
from tal_study.losses.controls import CE, Balanced
from tal_study.losses.criterion import Criterion
from tal_study.losses.tal_criterion import TAL
from tal_study.methods.bic import BiC
from tal_study.methods.der import DER
from tal_study.methods.eeil import EEIL
from tal_study.methods.foster import FOSTER
from tal_study.methods.icarl import ICaRL
from tal_study.methods.memo import MEMO
from tal_study.methods.method import Method
from tal_study.methods.replay import Finetune, Replay
from tal_study.methods.tagfex import TagFex
from tal_study.methods.wa import WA
from tal_study.networks.backbone import Backbone
from tal_study.networks.component import Component
from tal_study.networks.resnets import ResNet8, ResNet18, ResNet20, ResNet32
from tal_study.networks.timm_backbone import Timm
from tal_study.settings.fields import Field, fields_of
from tal_study.trials.named_files import content_hash, named_files
from tal_study.trials.source import edits_behind, imports_of
from tal_study.util.errors import InputError, suggest
from tal_study.util.files import digest

BASES: dict[str, type[Component]] = {"method": Method, "loss": Criterion, "backbone": Backbone}
_SHIPPED: dict[str, list[type[Component]]] = {
    "method": [ICaRL, FOSTER, MEMO, DER, TagFex, BiC, WA, EEIL, Replay, Finetune],
    "loss": [TAL, CE, Balanced],
    "backbone": [ResNet8, ResNet20, ResNet32, ResNet18, Timm],
}
BUILT_IN = {kind: {cls.__name__.lower(): cls for cls in classes} for kind, classes in _SHIPPED.items()}

_BUILDING_BLOCKS = {"TemporalAdjustedLoss", "distillation", "Frozen", "grow_head"}  # used without being derived from
_imported_as: dict[str, str] = {}


@dataclass(frozen=True)
class Plugin:
    name: str
    cls: type[Component]
    code: str | None = None  # a hash of the user's source, since editing it changes results
    sources: tuple[Path, ...] = ()  # of that hash
    local: tuple[Path, ...] = ()  # files and packages that Ray's workers must be sent

    @property
    def is_users(self) -> bool:
        return self.code is not None

    def named_files(self, options: Iterable[str]) -> list[Path]:
        return named_files(self.sources, options) if self.is_users else []

    def version(self, files: list[Path]) -> str | None:
        """Its part in a trial's id: None for a shipped component that is as it was released."""
        modules = [base.__module__ for base in self.cls.__mro__]
        used = {name for source in self.sources for name in re.findall(r"\w+", source.read_text(encoding="utf-8"))}
        modules += [getattr(tal_study, name).__module__ for name in used & _BUILDING_BLOCKS]
        edits = edits_behind(modules, with_loop=issubclass(self.cls, Method))
        contents = sorted((file.name, content_hash(file)) for file in files)
        return digest([self.code, contents, edits]) if contents or edits else self.code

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
        module = _import(module_name)
    except SystemExit:
        raise InputError(
            f"{kind}: cannot import {module_name}: it exits, as a script does that parses its arguments. "
            'Put that part under `if __name__ == "__main__":`'
        ) from None
    except Exception as error:
        raise InputError(f"{kind}: cannot import {module_name}: {type(error).__name__}: {error}") from error
    cls = getattr(module, class_name, None)
    if cls is None:
        classes = [key for key, value in vars(module).items() if isinstance(value, type)]
        raise InputError(f"{kind}: {module_name} has no class {class_name}. {suggest(class_name, classes)}")
    if not (isinstance(cls, type) and issubclass(cls, BASES[kind])):
        raise InputError(f"{kind}: {name} must be a subclass of tal_study.{BASES[kind].__name__}")
    paths = list(local.values()) or [Path(sys.modules[cls.__module__].__file__ or "")]
    sources = tuple(source for path in paths for source in _sources(path))
    return Plugin(f"{module_name}:{class_name}", cls, _hash(paths), sources, tuple(local.values()))


def _import(name: str) -> ModuleType:
    """If the module parses the command line, its complaint carries its own name and not ours."""
    program, sys.argv[:1] = sys.argv[:1], [name]
    try:
        return importlib.import_module(name)
    finally:
        sys.argv[:1] = program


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
            pending += [module.split(".")[0] for module in imports_of(source.read_bytes())]
    return found


def _make_importable(local: dict[str, Path]) -> None:
    for path in local.values():
        if str(path.parent) in sys.path:
            sys.path.remove(str(path.parent))
        sys.path.insert(0, str(path.parent))
    # In a notebook the file may have been edited since it was imported, and its hash must describe what runs.
    current = {
        name: digest([str(path), _hash([path]), *map(content_hash, named_files(_sources(path), ()))])
        for name, path in local.items()
    }
    if any(_imported_as.get(name) != state for name, state in current.items()):
        for name in [name for name in sys.modules if name.split(".")[0] in local]:
            del sys.modules[name]
        _imported_as.update(current)
