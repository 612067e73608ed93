"""Turn settings into a `Trial`: find its data, cut its tasks and give it an id."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path
from statistics import median_low
from typing import Any

from tal_study.data.cache import prepare
from tal_study.data.dataset import Dataset
from tal_study.data.held_out import holding_out
from tal_study.data.shelf import Entry
from tal_study.data.sources import is_the_published_set
from tal_study.data.stream import TaskStream
from tal_study.methods.method import Method
from tal_study.networks import weights
from tal_study.settings.config import PLACEMENT_KEYS, RunConfig
from tal_study.settings.fields import build, fields_of
from tal_study.settings.protocols import PAPER_PROTOCOLS
from tal_study.storage.folder import StudyFolder
from tal_study.storage.trial_plan import TrialPlan
from tal_study.training.extract import Extraction
from tal_study.trials.ids import RECIPE_VERSION, recipe_and_cell, trial_id
from tal_study.trials.plugins import BASES, Plugin
from tal_study.trials.pretrained import extraction_of, following, is_frozen, refuse_senseless
from tal_study.trials.schema import MEMORY_KEYS, Schema
from tal_study.util.wording import capped

_DATA_KEYS = ("data.name", "data.root", "image_size", "crop_ratio", "interpolation")
_STREAM_KEYS = (*_DATA_KEYS, "data.classes", "data.imbalance", "split", "tasks", "order_seed", *MEMORY_KEYS)
_FREE_OF_PROTOCOL = (*PLACEMENT_KEYS, "method", "loss", "seed", "precision", "tasks", "data.classes")


@dataclass(frozen=True)
class Trial:
    plan: TrialPlan
    placement: dict[str, Any]  # paths and devices, which may differ between attempts
    until: int | None = None  # a search may want only its first tasks for now

    @property
    def id(self) -> str:
        return self.plan.id

    @property
    def settings(self) -> dict[str, Any]:
        return self.plan.settings

    @cached_property
    def config(self) -> RunConfig:
        return build(RunConfig, self.settings | self.placement)


def make_method(schema: Schema, settings: Mapping[str, Any]) -> Method:
    method, loss, backbone = (schema.plugin(kind, settings[kind]) for kind in ("method", "loss", "backbone"))
    options = [build(part.cls.Options, settings, part.prefix) for part in (method, loss, backbone)]
    side = settings.get("input_size") or settings["image_size"]
    make_backbone = partial(backbone.cls.for_images, options[2], side)  # type: ignore[attr-defined]
    return method.cls(options[0], make_backbone, loss.cls(options[1]))  # type: ignore[call-arg, return-value]


def typical_steps(stream: TaskStream, batch_size: int, epochs: int) -> int:
    """The median over the later tasks. The first is often larger, and has nothing to forget."""
    later = map(stream.task, range(1, len(stream.sizes)) or [0])
    return epochs * median_low(math.ceil(sum(task.counts) / batch_size) for task in later)


def _settled(loss: Plugin, settings: Mapping[str, Any], task_steps: int) -> dict[str, Any]:
    criterion: Any = loss.cls
    options = criterion.settle(build(criterion.Options, settings, loss.prefix), task_steps)
    return {key: getattr(options, field.attribute) for key, field in loss.fields.items() if key in settings}


class Planner:
    """Remembers data sets and task streams, so that planning 10,000 trials takes a second or two."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.datasets: dict[tuple[Any, ...], Dataset] = {}
        self._streams: dict[tuple[Any, ...], TaskStream] = {}
        self._typical_steps = cache(typical_steps)
        self.named_files: set[Path] = set()  # by plug-ins
        self._versions: dict[tuple[str, ...], str | None] = {}
        self._weights = cache(weights.find)
        self._extractions: dict[tuple[Any, ...], Extraction] = {}
        self._paper: dict[str, str | None] = {}
        self._built: set[str] = set()
        self._given_keys: set[str] = set()
        self._used_keys: set[str] = set()

    def stream(self, settings: Mapping[str, Any]) -> TaskStream:
        key = (
            *(settings[key] for key in _STREAM_KEYS),
            settings["order_seed"] == "seed" and settings["seed"],
        )
        if key not in self._streams:
            config, source = build(RunConfig, settings), key[: len(_DATA_KEYS)]
            if source not in self.datasets:
                self.datasets[source] = prepare(config)
            self._streams[key] = TaskStream(self.datasets[source], config)
        return self._streams[key]

    def trial(self, given: Mapping[str, Any]) -> Trial:
        complete = self.schema.complete(given)
        self._given_keys.update(given)
        self._used_keys.update(complete)
        if complete["backbone"] == "timm":
            refuse_senseless(complete, self._method(complete))
            complete = following(self._weights(complete["timm.model"], complete["timm.weights"]), complete, given)
        self._try_building(complete)
        stream = self.stream(complete)
        dataset = stream.dataset
        settings = {key: value for key, value in complete.items() if key not in PLACEMENT_KEYS}
        # `tasks: 5` and `tasks: [2, 2, 2, 2, 2]` are one recipe.
        even = len(set(stream.sizes[1:])) <= 1 and 0 <= stream.sizes[0] - stream.sizes[-1] < len(stream.sizes)
        settings |= {"tasks": len(stream.sizes) if even else tuple(stream.sizes), "data.classes": sum(stream.sizes)}

        plugins = {kind: self.schema.plugin(kind, settings[kind]) for kind in BASES}
        method: Any = plugins["method"].cls
        # Refuses a memory or a class that has no image to spare.
        holding_out(stream, method.held_out_share(build(method.Options, settings, plugins["method"].prefix)))
        # Where the class order follows the seed, a cell's seeds must still share one λ.
        task_steps = self._typical_steps(
            self.stream(complete | {"seed": 0}), settings["batch_size"], settings["epochs"]
        )
        settings |= _settled(plugins["loss"], settings, task_steps)
        code = {kind: version for kind, plugin in plugins.items() if (version := self._version(plugin, settings))}
        if stream.fingerprint != dataset.fingerprint:  # or a report would pool it with a stored split that leaked
            code["validation"] = stream.fingerprint
        loss_keys = [key for key in plugins["loss"].fields if key in settings]
        recipe, cell = recipe_and_cell(settings, self.schema.fields, loss_keys, stream.fingerprint, code)
        options = plugins["method"].fields | plugins["backbone"].fields
        if recipe not in self._paper:
            self._paper[recipe] = self._paper_protocol(settings, dataset)
        plan = TrialPlan(
            id=trial_id(cell, settings["seed"]),
            cell=cell,
            recipe=recipe,
            protocol=complete["protocol"],
            paper_protocol=self._paper[recipe],
            settings=settings,
            loss_keys=loss_keys,
            changed_options=[key for key, field in options.items() if settings[key] != field.default],
            code={"recipe_version": RECIPE_VERSION, **code},
            fingerprint=dataset.fingerprint,
            class_order=stream.class_order,
            class_names=[dataset.classes[original] for original in stream.class_order],
            task_sizes=stream.sizes,
            task_steps=task_steps,
            keeps_all_images=all(len(rows) <= stream.quota(sum(stream.sizes)) for rows in stream.train_rows),
            frozen_features=is_frozen(settings),
        )
        return Trial(plan, {key: complete[key] for key in PLACEMENT_KEYS})

    def trials(self, given: Mapping[str, Any], seeds: Sequence[int]) -> list[Trial]:
        first = self.trial({**given, "seed": seeds[0]})
        if first.settings["order_seed"] == "seed":
            return [self.trial({**given, "seed": seed}) for seed in seeds]
        plans = (
            replace(first.plan, id=trial_id(first.plan.cell, s), settings=first.settings | {"seed": s}) for s in seeds
        )
        return [Trial(plan, first.placement) for plan in plans]

    def entries(self, trial: Trial) -> list[Entry]:
        """What of the cache the trial reads, extracting any features first. A node is sent whichever it lacks."""
        entries = [self.stream(trial.settings | trial.placement).dataset.entry, *self.weight_entries(trial)]
        if extraction := self._extraction(trial):
            entries += [view.entry for view in extraction.views()]
        return entries

    def weight_entries(self, trial: Trial) -> list[Entry]:
        """What of the cache it takes to build the trial's network."""
        wanted = trial.settings.get("timm.weights")
        return [self._weights(trial.settings["timm.model"], wanted).entry] if wanted else []

    def _extraction(self, trial: Trial) -> Extraction | None:
        """Trials that read the same features share one, and with it the open files."""
        stream = self.stream(trial.settings | trial.placement)
        if found := extraction_of(trial.settings, trial.config, self._method(trial.settings), stream):
            return self._extractions.setdefault((stream, *found.recipes.values()), found)
        return None

    def lacks_features(self, trial: Trial) -> bool:
        return bool((extraction := self._extraction(trial)) and extraction.lacking())

    def feature_notes(self, trials: Iterable[Trial]) -> list[str]:
        frozen = {trial.plan.recipe: trial for trial in trials if trial.plan.frozen_features}.values()
        extractions = list(dict.fromkeys(map(self._extraction, frozen)))
        notes = ["The backbone is frozen, so NME is the same under every loss, and losses are compared by the head."]
        if None in extractions:
            notes.append(
                "Its features are not cached, so every step runs it. The cache needs augment=[] or [flip], "
                "feature_cache=true, and a method that does not set needs_pixels."
            )
        if lacking := max((extraction.lacking() for extraction in extractions if extraction), default=0):
            notes.append(f"Features are extracted first, once for all studies: {lacking:,} passes of an image.")
        return notes if frozen else []

    def _version(self, plugin: Plugin, settings: Mapping[str, Any]) -> str | None:
        values = (settings.get(key) for key in plugin.fields if plugin.is_users)
        items = (item for value in values for item in (value if isinstance(value, tuple) else [value]))
        key = plugin.name, *(item for item in items if isinstance(item, str))
        if key not in self._versions:
            files = plugin.named_files(key[1:])
            self.named_files.update(files)
            self._versions[key] = plugin.version(files)
        return self._versions[key]

    def notes(self) -> list[str]:
        """What a user should know before trusting the results."""
        notes = []
        if idle := sorted(self._given_keys - self._used_keys):
            notes.append(f"No effect, since no trial has that method, loss or backbone: {', '.join(idle)}")
        if files := sorted(map(str, self.named_files)):
            notes.append(f"Files that plug-ins name, and ids cover: {', '.join(capped(files))}")
        for (name, *_), dataset in self.datasets.items():
            if name == "images":
                notes.append(f"Classes: {', '.join(capped(dataset.classes))}")
            notes += dataset.notes
            if dataset.held_out and name != "digits":
                notes.append(f"The data has no test split, so {dataset.test_count} images are held out as one.")
        return list(dict.fromkeys(notes))

    def record_data(self, folder: StudyFolder) -> None:
        for dataset in self.datasets.values():
            described = {key: getattr(dataset, key) for key in ("classes", "train_count", "held_out", "notes")}
            folder.record_data(dataset.fingerprint, described | {"test_count": dataset.test_count})

    def _method(self, settings: Mapping[str, Any]) -> type[Method]:
        return self.schema.plugin("method", settings["method"]).cls  # type: ignore[return-value]

    def _try_building(self, settings: Mapping[str, Any]) -> None:
        """Surface a constructor's complaint before any training. Real-valued options do not shape a network."""
        keys = [*BASES, *(key for kind in BASES for key in self.schema.plugin(kind, settings[kind]).fields)]
        shape = repr([settings[key] for key in keys if not isinstance(settings.get(key, 0.0), float)])
        if shape not in self._built:
            make_method(self.schema, settings)
            self._built.add(shape)

    def _paper_protocol(self, settings: Mapping[str, Any], dataset: Dataset) -> str | None:
        """Judged by the settings and the data, whatever the protocol is called."""
        for name, protocol in PAPER_PROTOCOLS.items():
            if all(settings[key] == protocol[key] for key in ("data.name", "tasks", "data.classes")):
                expected = self.schema.complete({"protocol": name, "method": settings["method"]})
                keys = [*fields_of(RunConfig), *self.schema.plugin("backbone", expected["backbone"]).fields]
                same = all(settings.get(key) == expected.get(key) for key in keys if key not in _FREE_OF_PROTOCOL)
                return name if same and is_the_published_set(protocol["data.name"], dataset) else None
        return None
