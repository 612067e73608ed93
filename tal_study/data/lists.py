"""Images named by text files: `path label` lists, and Food-101's `meta/` lists."""

from pathlib import Path

from tal_study.data.list_file import numbered_lines, read_entries
from tal_study.data.listing import TEST_NAMES, Listing, Part, in_label_order, visible


def find_food_lists(root: Path) -> Listing | None:
    if not ((root / "images").is_dir() and (root / "meta" / "train.txt").is_file()):
        return None

    def part(split: str) -> Part:
        names = [line.strip() for _, line in numbered_lines(root / "meta" / f"{split}.txt")]
        return Part.of_files([(root / "images" / f"{name}.jpg", name.split("/")[0]) for name in names])

    train, test = part("train"), part("test")
    return Listing(train, test, in_label_order(train.labels))


def find_lists(root: Path) -> Listing | None:
    lists = {path.stem.lower(): path for path in visible(root) if path.suffix.lower() in (".txt", ".csv")}
    if "train" not in lists:
        return None
    train = read_entries(lists["train"])
    test = next((read_entries(lists[name]) for name in TEST_NAMES if name in lists), None)
    classes = in_label_order(label for _, label in train)
    return Listing(Part.of_files(train), Part.of_files(test) if test else None, classes, renamed=_names(train))


def _names(entries: list[tuple[Path, str]]) -> dict[str, str]:
    """Numeric labels are named after their images' folders, where the two match one to one."""
    pairs = {(label, path.parent.name) for path, label in entries}
    names = dict(pairs)
    one_to_one = len(pairs) == len(names) == len(set(names.values()))
    return names if one_to_one and all(label.isdecimal() for label in names) else {}
