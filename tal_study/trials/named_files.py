"""The files that a plug-in names, in its source or its options. They are part of a trial's id, and travel with it."""

import ast
import glob
import hashlib
import os
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

_WRITERS = {"save", "savez", "savez_compressed", "savetxt", "savefig", "save_file", "save_pretrained", "to_csv"}
_WRITERS |= {"write_text", "write_bytes", "touch", "FileHandler", "basicConfig"}
_IN_A_MODEL_FOLDER = ("*.safetensors", "*.bin", "config.json")
_LONGEST_NAME, _DEEPEST_JOIN = 1000, 3


def named_files(sources: Iterable[Path], options: Iterable[str]) -> list[Path]:
    """A name may start at the current folder, at the source's own, or at a folder that is named too."""
    sources = list(sources)
    patterns = {glob.escape(option) for option in options}
    patterns.update(pattern for source in sources for pattern in _patterns(ast.parse(source.read_bytes())))
    # Dots and slashes alone would name whole folders by accident.
    usable = sorted(p for p in patterns if p.strip("./~ ") and len(p) < _LONGEST_NAME and p.isprintable())
    folders = {Path.cwd(), *(source.parent for source in sources)}
    files: set[Path] = set()
    for _ in range(_DEEPEST_JOIN):
        found = {path for folder in folders for pattern in usable for path in _matches(folder, pattern)}
        folders = set(filter(os.path.isdir, found))
        files.update(found, *(_matches(folder, name) for folder in folders for name in _IN_A_MODEL_FOLDER))
    inputs = (path for path in files if path not in sources and not path.is_relative_to("/proc"))
    return sorted(path for path in inputs if os.path.isfile(path) and path.stat().st_size)  # noqa: PTH113


def _matches(folder: Path, pattern: str) -> list[Path]:
    found = glob.glob(os.path.expanduser(pattern), root_dir=folder)  # noqa: PTH207, PTH111
    return [Path(os.path.normpath(folder / name)) for name in found]


def _patterns(node: ast.AST) -> Iterator[str]:
    """Every string as a glob pattern, but those in a call that writes."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield glob.escape(node.value)
    elif isinstance(node, ast.JoinedStr):
        pattern = "".join(glob.escape(str(p.value)) if isinstance(p, ast.Constant) else "*" for p in node.values)
        if Path(pattern).suffix[1:].isalnum():
            yield pattern
    elif not (isinstance(node, ast.Call) and _writes(node)):
        for child in ast.iter_child_nodes(node):
            yield from _patterns(child)


def _writes(call: ast.Call) -> bool:
    name = getattr(call.func, "attr", None) or getattr(call.func, "id", None)
    texts = [part.value for part in (*call.args, *(k.value for k in call.keywords)) if isinstance(part, ast.Constant)]
    return name in _WRITERS or (name == "open" and any(text in ("w", "wb", "a", "ab", "x", "xb") for text in texts))


def content_hash(path: Path) -> str:
    found = path.stat()
    return _content_hash(path, found.st_size, found.st_mtime_ns, found.st_ctime_ns)


@lru_cache(1024)
def _content_hash(path: Path, *_: int) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
