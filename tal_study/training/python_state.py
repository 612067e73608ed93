"""What a step keeps in Python. A CUDA graph replays only the device's work, so it would freeze all of that."""

import pickle
import random
import sys
from collections import deque
from collections.abc import Container, Iterator
from contextlib import suppress
from functools import partial
from io import IOBase
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tal_study.networks.component import Component
from tal_study.training.step import Step

GENERATORS = ("the state of `random`", "the state of `numpy.random`", "torch's CPU generator")
_LIBRARIES = sys.stdlib_module_names - {"__main__"} | {"torch", "torchvision", "timm", "numpy"}
_MODULE_INTERNALS = vars(nn.Module()).keys() - {"_modules", "_parameters", "_buffers", "_forward_hooks", "training"}


def undeclared_plugins(method: nn.Module) -> list[str]:
    """No inspection can rule out a schedule that starts late, so a plug-in's own class must vouch for it."""
    classes = {type(module) for module in method.modules() if isinstance(module, Component)}
    plugins = (cls for cls in classes if not cls.__module__.startswith("tal_study."))
    return sorted(cls.__name__ for cls in plugins if not vars(cls).get("graph_safe"))


class PythonState:
    """The attributes, closures and globals that a step can reach. It catches a declaration that is wrong."""

    def __init__(self, step: Step) -> None:
        self._in_place = {id(tensor) for tensor in (*step.method.parameters(), *step.method.buffers())}
        self._seen: dict[int, object] = {}  # holding them keeps their ids from being used again
        on_host = None if step.images.is_cpu else torch.get_rng_state().tolist()
        states = (random.getstate(), pickle.dumps(np.random.get_state()), on_host)
        self.values: dict[str, object] = dict(zip(GENERATORS, states, strict=True))
        pending: deque[tuple[str, Any]] = deque([("method", step.method), ("loss", step.phase.loss)])
        while pending:
            path, value = pending.popleft()
            parts = _parts(value)
            if parts is None:
                self.values[path] = self._fingerprint(value)
            elif id(value) not in self._seen:
                self._seen[id(value)] = value
                pending += ((f"{path}.{name}", part) for name, part in parts)

    def first_change(self, later: "PythonState", apart_from: Container[str] = ()) -> str | None:
        paths = (path for path in self.values | later.values if path not in apart_from)
        return next((path for path in paths if self.values.get(path, self) != later.values.get(path, later)), None)

    def _fingerprint(self, value: Any) -> object:
        if isinstance(value, Tensor):
            self._seen[id(value)] = value
            return id(value), None if id(value) in self._in_place or value.is_inference() else value._version
        with suppress(Exception):
            return hash(pickle.dumps(value))
        # A generator, or one of itertools', hides its position, so it counts as changed.
        return object() if isinstance(value, Iterator) and not isinstance(value, IOBase) else type(value)


def _is_users(thing: Any) -> bool:
    """Our own code counts too, since researchers edit it."""
    home = thing.__name__ if isinstance(thing, ModuleType) else thing.__module__ or ""
    return home.partition(".")[0] not in _LIBRARIES


def _parts(value: Any) -> Iterator[tuple[object, Any]] | None:
    """None for a value that is compared whole."""
    if isinstance(value, dict):
        return iter(value.items())
    if isinstance(value, list | tuple | deque):
        return enumerate(value)
    if isinstance(value, partial):
        return enumerate((value.func, value.args, value.keywords))
    if isinstance(value, MethodType):
        return iter([("self", value.__self__), (value.__name__, value.__func__)])
    if isinstance(value, FunctionType):
        return _reached_by(value) if _is_users(value) else iter(())
    if isinstance(value, type):
        owners = [cls for cls in reversed(value.__mro__) if _is_users(cls)]
        members = (member for cls in owners for member in vars(cls).items())
        return ((name, part) for name, part in members if not name.startswith("__") or name == "__call__")
    if isinstance(value, nn.Module) or (_is_users(type(value)) and not isinstance(value, Tensor)):
        own = {name: part for name, part in getattr(value, "__dict__", {}).items() if name not in _MODULE_INTERNALS}
        registered = [own.pop(name, {}) for name in ("_modules", "_parameters", "_buffers")]
        return (item for group in (own, *registered, {type(value).__name__: type(value)}) for item in group.items())
    return None


def _reached_by(function: FunctionType) -> Iterator[tuple[str, Any]]:
    yield "defaults", (function.__defaults__, function.__kwdefaults__)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            yield name, cell.cell_contents
    names = sorted(set(_names_in(function.__code__)))
    for name in filter(function.__globals__.__contains__, names):
        value = function.__globals__[name]
        if not isinstance(value, ModuleType):
            yield name, value
        elif _is_users(value):
            yield from ((f"{name}.{inner}", vars(value)[inner]) for inner in names if inner in vars(value))


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
