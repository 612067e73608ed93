"""What `tal-study list` shows."""

from typing import Any

from tal_study.settings.config import RunConfig
from tal_study.settings.fields import build
from tal_study.settings.protocols import PROTOCOLS
from tal_study.studies.study_file import shipped_studies
from tal_study.trials.plugins import BUILT_IN
from tal_study.trials.pretrained import is_frozen

_TITLES = {"method": "Methods", "loss": "Losses", "backbone": "Backbones"}


def describe_all() -> dict[str, dict[str, str]]:
    studies = {name: _first_line(path.read_text(encoding="utf-8")) for name, path in shipped_studies().items()}
    protocols = {name: _protocol(settings) for name, settings in PROTOCOLS.items()}
    components = {
        _TITLES[kind]: {name: _first_line(cls.__doc__ or "") for name, cls in classes.items()}
        for kind, classes in BUILT_IN.items()
    }
    return {"Studies": studies, "Protocols": protocols, **components}


def _first_line(text: str) -> str:
    return text.partition("\n")[0].removeprefix("# ")


def _protocol(settings: dict[str, Any]) -> str:
    config = build(RunConfig, settings)
    data = f"{config.data_classes} classes of {config.data_name}" if config.data_classes else config.data_name
    data = f"{data} in {config.tasks} tasks" if config.tasks else "your own images at data.root"
    memory = f"{config.memory_total} exemplars" if config.memory_total else f"{config.memory_per_class} per class"
    network = f"{config.backbone}, {config.image_size} px"
    if is_frozen(settings):
        network = f"{config.method} on frozen {settings['timm.model']}"
    return f"{data}; {network}, {config.epochs} epochs, {memory}"
