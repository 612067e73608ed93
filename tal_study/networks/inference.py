"""Make a network that will never train faster, without changing its outputs but for rounding."""

from copy import deepcopy
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

# oneDNN's channels-last kernel slows threefold once a filter bank outgrows the CPU's cache.
_MOST_CHANNELS_LAST_WEIGHTS = 2**20


@torch.no_grad()
def with_norms_folded(network: nn.Module, probe: Tensor) -> nn.Module:
    """Each BatchNorm joins the convolution that feeds it. `probe` shows which those are, and that it was right."""
    pairs: dict[str, str] = {}
    latest: list[Any] = []

    def note(path: str, module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if type(module) is nn.Conv2d:
            latest[:] = path, output
        elif latest and inputs[0] is latest[1]:
            pairs[latest[0]] = path

    layers = {path: m for path, m in network.named_modules() if type(m) in (nn.Conv2d, nn.BatchNorm2d)}
    if not any(type(layer) is nn.BatchNorm2d for layer in layers.values()):
        return network
    hooks = [layer.register_forward_hook(partial(note, path)) for path, layer in layers.items()]
    expected = network(probe)
    for hook in hooks:
        hook.remove()
    folded = deepcopy(network)
    for conv, norm in pairs.items():
        folded.set_submodule(conv, fuse_conv_bn_eval(layers[conv], layers[norm]))
        folded.set_submodule(norm, nn.Identity())
    return folded if (folded(probe) - expected).norm() <= 1e-4 * expected.norm() else network


def lay_out(network: nn.Module, device: torch.device) -> None:
    """Move it to `device`, with each convolution in the memory format that is faster there."""
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    for conv in network.modules() if device.type == "cpu" else ():
        if (
            isinstance(conv, nn.Conv2d)
            and conv.kernel_size[0] > 1
            and conv.weight.numel() > _MOST_CHANNELS_LAST_WEIGHTS
        ):
            conv.weight.data = conv.weight.contiguous()
            conv.register_forward_pre_hook(_channels_first)


def _channels_first(_: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    return inputs[0].contiguous() if inputs[0].is_cpu else inputs[0]
