"""Features that stand in for a batch of images, where a frozen backbone has seen those images before."""

from torch import Tensor


def mark(features: Tensor) -> Tensor:
    features.precomputed_at = features._version  # type: ignore[attr-defined]
    return features


def checked(features: Tensor) -> Tensor:
    """Mixing or masking features is not mixing or masking images, so only the batch as it was given may pass."""
    if getattr(features, "precomputed_at", None) != features._version:
        raise ValueError(
            "the method changed its images, but on a frozen backbone they are cached features. "
            "Set `needs_pixels = True` in its class"
        )
    return features
