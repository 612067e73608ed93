"""TagFex (Zheng et al., 2025)."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tal_study.data.stream import Task
from tal_study.losses.distillation import TEMPERATURE
from tal_study.methods.der import DER
from tal_study.methods.method import Losses, Phase
from tal_study.networks.execution import run_together
from tal_study.networks.frozen import Frozen
from tal_study.networks.heads import linear
from tal_study.settings.fields import setting
from tal_study.util.errors import InputError

CONTRAST_TEMPERATURE = 0.2


def contrast(anchors: Tensor, others: Tensor) -> Tensor:
    """InfoNCE over two stacked views: row i must pick the other view of its image, and never column i."""
    rows = torch.arange(len(anchors), device=anchors.device)
    scores = F.normalize(anchors, dim=1) @ F.normalize(others, dim=1).T / CONTRAST_TEMPERATURE
    return F.cross_entropy(scores.masked_fill(rows[:, None] == rows, -torch.inf), rows.roll(len(rows) // 2))


class MergeAttention(nn.Module):
    """The positions of the task-specific map attend to themselves and to the task-agnostic map."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.specific_norm, self.agnostic_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        matrices = [nn.init.xavier_normal_(torch.empty(width, width)) for _ in range(5)]
        self.specific_qkv = nn.Parameter(torch.cat(matrices[:3], dim=1))
        self.agnostic_kv = nn.Parameter(torch.cat(matrices[3:], dim=1))

    def forward(self, specific: Tensor, agnostic: Tensor) -> Tensor:
        query, key, value = self._project(specific, self.specific_norm, self.specific_qkv)
        other_key, other_value = self._project(agnostic, self.agnostic_norm, self.agnostic_kv)
        keys, values = torch.cat([other_key, key], dim=2), torch.cat([other_value, value], dim=2)
        return F.scaled_dot_product_attention(query, keys, values).mean(2).flatten(1)

    def _project(self, maps: Tensor, norm: nn.Module, matrices: Tensor) -> tuple[Tensor, ...]:
        """One (batch, head, position, channel) tensor per matrix."""
        projected = norm(maps.permute(0, 2, 3, 1).flatten(1, 2)) @ matrices
        return projected.unflatten(2, (-1, self.heads, maps.shape[1] // self.heads)).permute(2, 0, 3, 1, 4).unbind()


class TagFex(DER):
    """DER, taught by a task-agnostic network that learns from two views of each image without labels."""

    @dataclass(frozen=True)
    class Options(DER.Options):
        aux_weight: float = setting(2.0, least=0)
        contrast_weight: float = setting(1.0, least=0)
        contrast_kd_weight: float = setting(2.0, least=0)
        merge_weight: float = setting(1.0, least=0)
        transfer_weight: float = setting(1.0, least=0)
        interpolation: float = setting(0.95, least=0, most=1)
        heads: int = setting(8, least=1)
        projector_hidden: int | None = setting(None, least=1)
        projector_output: int | None = setting(None, least=1)

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        if self.width % self.options.heads:
            raise InputError(f"tagfex.heads: {self.options.heads} does not divide the backbone's width {self.width}")
        hidden, output = (512, 128) if self.width <= 64 else (2048, 1024)
        hidden, output = self.options.projector_hidden or hidden, self.options.projector_output or output
        self.agnostic = self.make_backbone()
        if self.agnostic.map_width != self.width:
            raise InputError(
                f"method: tagfex merges maps into features, but this backbone's maps have {self.agnostic.map_width} "
                f"channels and its features {self.width}"
            )
        self.projector = nn.Sequential(linear(self.width, hidden), nn.ReLU(), linear(hidden, output))

    def grow(self, task: Task) -> None:
        super().grow(task)
        if task.index == 1:
            self.predictor = linear(self.width, self.width)
        if task.index:
            self.old_agnostic, self.old_projector = Frozen(self.agnostic), Frozen(self.projector)
            self.attention = MergeAttention(self.width, self.options.heads)
            self.merge_head = linear(self.width, task.new)

    @torch.no_grad()
    def next_branch(self) -> nn.Module:
        # A new backbone, so that its BatchNorm statistics start afresh.
        branch = self.make_backbone().to(self.head.weight.device)
        sources = zip(self.branches[-1].parameters(), self.agnostic.parameters(), strict=True)
        for new, (previous, agnostic) in zip(branch.parameters(), sources, strict=True):
            new.copy_(agnostic.lerp(previous, self.options.interpolation))
        return branch

    def phase(self) -> Phase:
        phase = super().phase()
        merging = [self.predictor, self.attention, self.merge_head] if self.task.index else []
        return replace(phase, trains=[*phase.trains, self.agnostic, self.projector, *merging], views=2)

    def loss(self, images: Tensor, labels: Tensor) -> Losses:
        newest: Any = self.branches[-1]
        old = run_together([*self.frozen, self.old_agnostic] if self.task.index else [], images)
        specific_map, specific = newest.map_and_features(images)
        agnostic_map, agnostic = self.agnostic.map_and_features(images)
        features = torch.cat([*old[:-1], specific], dim=1)
        logits, embedding = self.head(features), self.projector(agnostic)

        old_share = self.task.known / self.task.total
        terms = self.classify(logits, features, labels)
        terms["contrast"] = self.options.contrast_weight * (1 - old_share) * contrast(embedding, embedding)
        if self.task.index:
            drift = contrast(self.old_projector(self.predictor(agnostic)), self.old_projector(old[-1]))
            terms["contrast_kd"] = self.options.contrast_weight * self.options.contrast_kd_weight * old_share * drift
            merged = self.merge_head(self.attention(specific_map, agnostic_map.detach()))
            terms |= self.merge_and_transfer(merged, logits, labels)
        return terms

    def merge_and_transfer(self, merged: Tensor, logits: Tensor, labels: Tensor) -> Losses:
        known = self.task.known
        # Weights in place of a mask keep the shapes fixed, and give 0 for a batch of old classes only.
        is_new = (labels >= known).float()
        mean_over_new = is_new / is_new.sum().clamp(min=1)
        merge = F.cross_entropy(merged, (labels - known).clamp(min=0), reduction="none") @ mean_over_new
        student, teacher = (F.log_softmax(z / TEMPERATURE, dim=1) for z in (logits[:, known:], merged.detach()))
        transfer = F.kl_div(student, teacher, reduction="none", log_target=True).sum(1) @ mean_over_new
        # The gate uses plain cross-entropy under every criterion, since TAL's value has another scale.
        merged_is_better = merge < F.cross_entropy(logits.detach(), labels)
        return {
            "merge": self.options.merge_weight * merge,
            "transfer": self.options.transfer_weight * transfer * merged_is_better,
        }
