"""Pretrained weights: fetched through timm once, then kept in the cache under their hash."""

import hashlib
import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from tal_study.data.cache import cache_home
from tal_study.data.shelf import Entry, ensure_entry, find_entry
from tal_study.util.errors import InputError, suggest
from tal_study.util.files import digest, read_json, write_json

_HUB, _FOLDER = "hf-hub:", "local-dir:"


@dataclass(frozen=True)
class Weights:
    """A timm model folder in the cache, with what is needed to plan a trial without importing timm."""

    entry: Entry
    hash: str  # of the architecture and the tensors, wherever they came from
    width: int
    side: int
    has_fixed_side: bool
    crop_ratio: float
    interpolation: str
    mean: list[float]
    std: list[float]

    @classmethod
    def open(cls, entry: Entry) -> "Weights":
        return cls(entry, **json.load(entry.file("meta.json")))

    def network(self, side: int) -> Any:
        """The network without its classifier. It leaves the random state as it was."""
        self.entry.file("model.safetensors")  # raises if it has been damaged since it was opened
        resized = {"img_size": side} if self.has_fixed_side and side != self.side else {}
        with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
            try:
                model = _timm().create_model(f"{_FOLDER}{self.entry.folder}", pretrained=True, num_classes=0, **resized)
                with torch.no_grad():
                    model.eval()(torch.zeros(1, 3, side, side))
            except (AssertionError, RuntimeError, ValueError) as error:
                raise InputError(
                    f"timm.model: it cannot take images of {side} pixels ({_cause(error)}). Its own have {self.side}."
                ) from None
        return model


def _timm() -> Any:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import timm

    return timm


def source_of(name: str, relative_to: Path = Path()) -> str:
    """A folder's absolute path, `hf-hub:owner/name`, or a name of timm's own."""
    if name.startswith((_HUB, "hf_hub:")):
        return _HUB + name[len(_HUB) :]
    path = relative_to / Path(name.removeprefix(_FOLDER)).expanduser()
    if name.startswith((_FOLDER, "/", ".", "~")) or (path / "config.json").is_file() or ("/" in name and path.exists()):
        return str(path.resolve())
    return _HUB + name if "/" in name else name


def fetch(source: str) -> Weights:
    """A name is downloaded once, and then keeps its meaning. A folder is read again whenever it has changed."""
    files = []
    if source.startswith("/"):
        if not Path(source, "config.json").is_file():
            raise InputError(f"timm.model: {source} is not a folder that holds config.json and the model's weights")
        files = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in sorted(Path(source).iterdir())]
    readable = re.sub(r"[^\w.]", "_", source.rpartition("/")[2], flags=re.ASCII)[:60]
    shelf = cache_home() / f"weights-{readable}-{digest(source, 8)}"
    return Weights.open(ensure_entry(shelf / f"timm-{digest(files)}", lambda folder: _store(source, folder)))


def find(source: str, wanted: str | None) -> Weights:
    """The weights with the `wanted` hash. Their source is consulted only if the cache lacks them."""
    for meta in sorted(cache_home().glob("weights-*/timm-*/meta.json")) if wanted else ():
        with suppress(OSError, ValueError):
            if read_json(meta, {}).get("hash") == wanted and (entry := find_entry(meta.parent)):
                return Weights.open(entry)
    weights = fetch(source)
    if wanted and weights.hash != wanted:
        raise InputError(f"timm.weights: the trial needs the weights {wanted}, but {source} now has {weights.hash}")
    return weights


def _store(source: str, folder: Path) -> None:
    model = _load(source)
    channels, height, width = model.pretrained_cfg["input_size"]
    if channels != 3 or height != width:
        raise InputError(f"timm.model: {source} takes {channels}×{height}×{width} images, not square RGB ones")
    _timm().models.save_for_hf(model, folder, safe_serialization=True)
    saved = read_json(folder / "config.json")
    hashed = hashlib.sha256(digest([saved["architecture"], _changed_arguments(model)]).encode())
    for name, tensor in sorted(model.state_dict().items()):
        hashed.update(name.encode() + tensor.contiguous().numpy().tobytes())
    own = saved["pretrained_cfg"]
    meta = {
        "hash": hashed.hexdigest()[:16],
        "width": model.head_hidden_size,
        "side": height,
        "has_fixed_side": bool(own.get("fixed_input_size")),
        "crop_ratio": own["crop_pct"],
        **{key: own[key] for key in ("interpolation", "mean", "std")},
    }
    write_json(folder / "meta.json", meta)


def _changed_arguments(model: Any) -> dict[str, Any]:
    """Those that the source's own config gives, which may change the network and not its tensors."""
    return getattr(model, "pretrained_model_args", {})


def _cause(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"


def _load(source: str) -> Any:
    """With its classifier, since only then does timm refuse a file that lacks some of the weights."""
    timm, is_folder = _timm(), source.startswith("/")
    repository = source.removeprefix(_HUB)
    if not is_folder and repository == source:
        known = timm.list_pretrained()
        if source not in known and not any(name.startswith(f"{source}.") for name in known):
            raise InputError(
                f"timm.model: {source!r} is no folder, and timm has no weights of that name. {suggest(source, known)}"
            )
        repository = timm.get_pretrained_cfg(source).hf_hub_id or source
    try:
        with torch.random.fork_rng(devices=[]):
            return timm.create_model(_FOLDER + source if is_folder else source, pretrained=True)
    except KeyError as error:
        raise InputError(f"timm.model: {source} is not a timm model: its config.json lacks {error}") from None
    except Exception as error:  # the hub's client, safetensors and timm each raise their own
        cause = _cause(error)
        if is_folder:
            raise InputError(f"timm.model: cannot load {source} ({cause})") from None
        raise InputError(
            f"timm.model: cannot fetch {source} ({cause}). Without a network, put config.json and model.safetensors "
            f"from https://huggingface.co/{repository} into a folder, and give timm.model=FOLDER."
        ) from None
