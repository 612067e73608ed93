"""What runs on Ray's workers under `run`. It needs nothing from the driver's disk: all comes through the relay."""

import gc
import os
import platform
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
import torch
from ray import tune

from tal_study.data.cache import cache_home
from tal_study.data.shelf import Entry, ensure_entry
from tal_study.storage.stored_trial import PROGRESS
from tal_study.training.events import Epoch, Event, Saved, TaskResult
from tal_study.trials.device import CARD_REMEDY, card_problem, keep_to_share
from tal_study.trials.plugin_bundle import Bundle
from tal_study.trials.schema import Schema
from tal_study.trials.source import installation
from tal_study.trials.stream import TrialStream
from tal_study.tuning.desk import Parcel
from tal_study.tuning.relay import PIECE, Relay
from tal_study.tuning.resources import Allotment
from tal_study.tuning.trainable import scores
from tal_study.util.errors import InputError

_SEND_EPOCHS_EVERY_S = 1


@dataclass(frozen=True)
class Setup:
    """What a worker cannot take from its own environment."""

    relay: Relay
    allotment: Allotment
    installation: str
    cache: str | None
    bundle: Bundle | None  # the user's plug-ins, as they were when the trials got their ids

    def problem(self) -> str | None:
        if self.installation != installation():
            return f"it has tal-study {installation()}, and the driver {self.installation}."
        return None

    def fetch(self, parcels: list[Parcel]) -> list[Entry]:
        """Each is sent once per node, and only if the node's cache lacks it."""
        if self.cache:
            os.environ.setdefault("TAL_STUDY_CACHE", self.cache)
        return list(map(self._fetch, parcels))

    def _fetch(self, parcel: Parcel) -> Entry:
        def fill(folder: Path) -> None:
            for name in parcel.checksums:
                with (folder / name).open("wb") as file:
                    file.writelines(self.pieces("parcel_piece", parcel.path, name))

        entry = ensure_entry(cache_home() / parcel.path, fill)
        if entry.checksums != parcel.checksums:
            raise InputError(f"{entry.folder} differs from the driver's copy. Delete it, and it is sent again.")
        return entry

    def pieces(self, method: str, *arguments: str) -> Iterator[bytes]:
        offset = 0
        while piece := self.relay.call(method, *arguments, offset):
            offset += len(piece)
            yield piece


class TrialWorker(tune.Trainable):
    """One step of Tune's is one task."""

    def setup(self, config: dict[str, Any]) -> None:
        if not gc.get_freeze_count():  # or every full collection scans the million objects of torch and Ray
            gc.freeze()
        self.given: Setup = config["setup"]
        self.name: str = config["attempt"]
        self.steps = self._steps()

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.setup(new_config)
        return True

    def step(self) -> dict[str, Any]:
        return next(self.steps, {"done": True})

    def _steps(self) -> Iterator[dict[str, Any]]:
        setup, relay, device = self.given, self.given.relay, torch.device(self.given.allotment.device)
        problem = setup.problem()
        if device.type == "cuda" and (cause := card_problem(device)):
            problem = f"{cause} {CARD_REMEDY}"
        if (work := relay.call("sign_in", self.name, _place(), problem)) is not None:
            try:
                held = setup.fetch(work[1])
            except InputError as error:  # such as no room for the cache on this node
                work = relay.call("sign_in", self.name, _place(), str(error))
        while work is None:
            yield {"parked": True}
            time.sleep(1)

        keep_to_share(setup.allotment.cpus, setup.allotment.gpus, device)
        trial, schema = setup.bundle.unpack(Path(self.logdir), work[0]) if setup.bundle else (work[0], Schema())
        if (saved := self._checkpoints()) is not None:
            stream = TrialStream(trial, schema, device, saved)
            saved.clear()
            yield from self._send(stream)
        del held  # only now may the cache drop them

    def _checkpoints(self) -> dict[str, bytes] | None:
        while True:
            with suppress(BlockingIOError):  # a `train` process has the trial, and may finish it
                names = self.given.relay.call("begin", self.name)
                break
            time.sleep(1)
        if names is None:
            return None
        return {name: b"".join(self.given.pieces("checkpoint_piece", self.name, name)) for name in names}

    def _send(self, stream: TrialStream) -> Iterator[dict[str, Any]]:
        """Small events wait for company. A task is reported to Tune only once it has been stored."""
        waiting: list[Event] = []
        sent_at = -float("inf")

        def flush() -> None:
            nonlocal sent_at
            self.given.relay.call("record", self.name, list(waiting))
            waiting.clear()
            sent_at = time.monotonic()

        for event in stream:
            if isinstance(event, Saved):
                for start in range(0, len(event.content), PIECE):
                    is_last = start + PIECE >= len(event.content)
                    waiting.append(Saved(event.name, event.content[start : start + PIECE], is_last))
                    if not is_last or event.name == PROGRESS:  # the others are followed by their result at once
                        flush()
                continue
            waiting.append(event)
            if not isinstance(event, Epoch) or time.monotonic() - sent_at > _SEND_EPOCHS_EVERY_S:
                flush()
            if isinstance(event, TaskResult):
                yield scores(stream.tasks, len(stream.trial.plan.task_sizes))


def _place() -> str:
    """Two nodes can share a host name."""
    node = f"{platform.node()} (node {ray.get_runtime_context().get_node_id()[:6]})"
    return f"{node}, GPU {cards[0]}" if (cards := ray.get_gpu_ids()) else node
