"""A trial's id: a hash of all that can change its result, which stays the same from release to release."""

from collections.abc import Mapping
from typing import Any

from tal_study.settings.fields import Field
from tal_study.util.files import digest

# Raise this when a change to the code changes what given settings compute, so old and new are never pooled.
RECIPE_VERSION = 1

# The settings of the first release, by the class that declares them. Never add to this: a later setting enters an id
# only where it departs from its default, so that default must mean "as before" and must never change.
_ALWAYS_HASHED = {
    "RunConfig": "data_name data_classes split tasks order_seed method loss backbone memory_per_class memory_total "
    "image_size crop_ratio augment epochs batch_size lr momentum lr_steps weight_decay first_lr_steps "
    "first_weight_decay precision",
    "TAL.Options": "lam r update",
    "ICaRL.Options": "kd_weight weight_align",
    "FOSTER.Options": "beta1 beta2 kd_weight logit_align weight_align weight_decay compress_weight_decay",
    "DER.Options": "aux_weight weight_align",
    "MEMO.Options": "train_trunk",
    "TagFex.Options": "aux_weight contrast_weight contrast_kd_weight merge_weight transfer_weight interpolation heads "
    "projector_hidden projector_output",
    "ResNet18.Options": "stem",
}


def _is_hashed(field: Field, value: Any) -> bool:
    if field.stands_for or not field.in_id:  # another setting has been filled in for it
        return False
    if value != field.default or not field.owner.__module__.startswith("tal_study."):
        return True
    return field.attribute in _ALWAYS_HASHED.get(field.owner.__qualname__, "").split()


def recipe_and_cell(
    settings: Mapping[str, Any],
    fields: Mapping[str, Field],
    loss_keys: list[str],
    fingerprint: str,
    code: Mapping[str, str],
) -> tuple[str, str]:
    """`code` has a hash for each of the method, the loss and the backbone that is not as it was released."""
    hashed = {key: value for key, value in settings.items() if key != "seed" and _is_hashed(fields[key], value)}
    of_loss = {key: hashed.pop(key) for key in ("loss", *loss_keys) if key in hashed}
    recipe = digest([RECIPE_VERSION, hashed, fingerprint, code.get("method"), code.get("backbone")])
    return recipe, digest([recipe, of_loss, code.get("loss")])


def trial_id(cell: str, seed: int) -> str:
    return digest([cell, seed])
