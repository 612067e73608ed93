"""Distillation from an earlier network."""

from torch import Tensor
from torch.nn import functional as F

TEMPERATURE = 2


def distillation(student: Tensor, teacher: Tensor) -> Tensor:
    """Cross-entropy with the teacher's softened output. As in the references, there is no T² factor."""
    return F.cross_entropy(student / TEMPERATURE, F.softmax(teacher.detach() / TEMPERATURE, dim=1))
