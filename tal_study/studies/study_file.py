"""Find a study file and read it into dotted keys. Every value stays text until its setting parses it."""

import re
from pathlib import Path
from typing import Any

import yaml

from tal_study.settings.fields import normal_key
from tal_study.util.errors import InputError, suggest

MAX_BYTES, MAX_DEPTH, MAX_VALUES = 2**20, 16, 300_000
# Text pasted from a page or a chat has these where YAML needs spaces: in indents, and after a colon, comma or dash.
_NO_BREAK_SPACES = re.compile(rb"(?:^|(?<=[:,-]))(?: |\xc2\xa0)+", re.MULTILINE)


def shipped_studies() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    # A wheel holds them inside the package, and a checkout beside it.
    folder = package / "search_spaces" if (package / "search_spaces").is_dir() else package.parent / "search_spaces"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def locate(study: Path | str) -> Path:
    path, shipped = Path(study).expanduser(), shipped_studies()
    if path.is_file():
        return path
    if normal_key(study) in shipped:
        return shipped[normal_key(study)]
    beside = [str(path.with_name(other.name)) for other in path.parent.glob("*.y*ml")]
    raise InputError(f"{study} is neither a file nor a shipped study. {suggest(str(study), [*shipped, *beside])}")


def read_study(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"is larger than {MAX_BYTES // 2**20} MiB, the limit for a study file")
    settings = parse_yaml(_NO_BREAK_SPACES.sub(lambda gap: gap[0].replace(b"\xc2\xa0", b" "), content))
    if not isinstance(settings, dict):
        raise InputError("expected lines of `key: value`, such as `protocol: digits`")
    return flatten(settings)


def flatten(nested: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in nested.items():
        key = prefix + normal_key(name)
        for inner_key, inner in (flatten(value, f"{key}.") if isinstance(value, dict) else {key: value}).items():
            if inner_key in flat:
                raise InputError(f"{inner_key}: given twice; keep one")
            flat[inner_key] = inner
    return flat


def parse_yaml(content: bytes | str) -> Any:
    # The messages give a position and never the line, which may hold a password.
    try:
        depth = 0
        for event in yaml.parse(content, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise InputError(f"is nested more than {MAX_DEPTH} deep")
        root = yaml.compose(content, yaml.BaseLoader)
    except yaml.reader.ReaderError:
        raise InputError("is not UTF-8 text; save it as UTF-8") from None
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        where = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        hint = " Indent with spaces, not tabs." if "\\t" in str(error.problem) else ""
        raise InputError(f"{where}not valid YAML: {error.problem}.{hint}") from None
    return root and _Builder().value(root, ())


class _Builder:
    """Unlike PyYAML's own constructor, it refuses a repeated key and bounds what aliases expand to."""

    def __init__(self) -> None:
        self.count = 0

    def value(self, node: yaml.Node, path: tuple[str, ...]) -> Any:
        self.count += 1
        if self.count > MAX_VALUES or len(path) > MAX_DEPTH:
            raise InputError(f"its aliases expand past {MAX_VALUES:,} values or {MAX_DEPTH} levels")
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, (*path, str(index))) for index, item in enumerate(node.value)]
        return self._mapping(node, path) if isinstance(node, yaml.MappingNode) else node.value

    def _mapping(self, node: yaml.MappingNode, path: tuple[str, ...]) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        for key_node, value_node in node.value:
            line = key_node.start_mark.line + 1
            if not isinstance(key_node, yaml.ScalarNode):
                raise InputError(f"line {line}: a key must be plain text")
            key = key_node.value
            if key in entries:
                raise InputError(f"{'.'.join((*path, key))}: given twice, again on line {line}; keep one")
            if key.isdecimal() and value_node.value == "" and entries:
                # In {lambda: 0,995} the comma ends the value. Put it back, so that the message can name it.
                previous = next(reversed(entries))
                entries[previous] = f"{entries[previous]},{key}"
            else:
                entries[key] = self.value(value_node, (*path, key))
        return entries
