"""What methods, losses and backbones have in common."""

from dataclasses import dataclass
from typing import Any

from torch import nn


@dataclass(frozen=True)
class NoOptions:
    pass


class Component(nn.Module):
    """The fields of `Options`, a dataclass, become settings named after the class: `der.aux_weight`."""

    Options: Any = NoOptions

    def __init__(self, options: Any = None) -> None:
        super().__init__()
        self.options = self.Options() if options is None else options
