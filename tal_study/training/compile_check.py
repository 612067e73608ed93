"""Compare a compiled part of a network with the eager one, before a phase relies on it."""

from copy import deepcopy

import torch
from torch import Tensor, nn

from tal_study.networks.execution import call_stages
from tal_study.settings.config import Precision
from tal_study.training.agreement import disagreement, nudged
from tal_study.training.state import random_state, restore_random


def compile_problem(stages: nn.Module, maps: Tensor, precision: Precision) -> str | None:
    """It works on copies and never calls the phase's loss, so a plug-in's state sees no extra step."""
    if any(part._forward_hooks or part._forward_pre_hooks or part._backward_hooks for part in stages.modules()):
        return "a backbone has hooks, which the check against eager would call too"
    random = random_state(maps.device)

    def results(inputs: Tensor, compiled: bool) -> list[Tensor]:
        try:
            return _results(deepcopy(stages), inputs.requires_grad_(maps.requires_grad), precision, compiled)
        finally:
            restore_random(random, maps.device)

    compiled, eager = results(maps.detach(), True), results(maps.detach(), False)
    if (excess := disagreement(compiled, eager, results(nudged(maps, precision), False), precision)) > 1:
        return f"compiled outputs or gradients differed from eager ones, by {excess:.1f} times what rounding explains"
    return None


def _results(stages: nn.Module, inputs: Tensor, precision: Precision, compiled: bool) -> list[Tensor]:
    """The output, the gradients of the input and the weights, and the buffers as the call leaves them."""
    output = call_stages(stages, inputs.clone(), precision, compiled)  # the first stage may work in place
    results = [output.detach(), *stages.buffers()]
    if output.requires_grad:
        # A gradient that follows the output cancels less than noise would, so rounding moves the result less.
        uneven = torch.arange(output.numel(), device=output.device).remainder_(7).view(output.shape) / 7 + 0.5
        sources = [tensor for tensor in (inputs, *stages.parameters()) if tensor.requires_grad]
        results += torch.autograd.grad(output, sources, output.detach().clone().mul_(uneven), materialize_grads=True)
    return results
