"""What methods, losses and backbones have in common."""

from dataclasses import dataclass
from typing import Any, ClassVar

from torch import nn


@dataclass(frozen=True)
class NoOptions:
    pass


class Component(nn.Module):
    """The fields of `Options`, a dataclass, become settings named after the class: `der.aux_weight`."""

    Options: Any = NoOptions
    # A plug-in's promise that its steps keep no state in Python. Each class makes its own: it is not inherited.
    graph_safe: ClassVar[bool] = False

    def __init__(self, options: Any = None) -> None:
        super().__init__()
        self.options = self.Options() if options is None else options
