import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tal_study import InputError
from tal_study.data import shelf
from tal_study.data.shelf import ensure_entry, find_entry

DAMAGE = {
    "removed": Path.unlink,
    "emptied": lambda path: path.write_bytes(b""),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
}


class Filler:
    calls = 0

    def __call__(self, folder):
        self.calls += 1
        (folder / "values").write_bytes(b"costly")


@pytest.fixture
def fill():
    return Filler()


def test_builders_at_the_same_time_build_once_and_clear_a_killed_build(fill):
    Path("shelf/partial").mkdir(parents=True)
    Path("shelf/partial/half").touch()
    with ThreadPoolExecutor(4) as pool:
        entries = list(pool.map(ensure_entry, [Path("shelf/a")] * 4, [fill] * 4))
    assert fill.calls == 1
    assert [list(entry.checksums) for entry in entries] == [["values"]] * 4
    assert sorted(path.name for path in Path("shelf").iterdir()) == ["a", "lock"]


@pytest.mark.parametrize("name", ["values", "manifest.json"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_is_found_and_built_again(fill, name, damage):
    folder = ensure_entry(Path("shelf/a"), fill).folder
    DAMAGE[damage](folder / name)
    assert find_entry(folder) is None
    assert ensure_entry(folder, fill).file("values").read() == b"costly"
    assert sorted(path.name for path in Path("shelf").iterdir()) == ["a", "lock"]


def test_a_large_file_is_read_through_only_after_something_touched_it(fill, monkeypatch):
    folder, checksum, passes = ensure_entry(Path("shelf/a"), fill).folder, shelf._checksum, []
    monkeypatch.setattr(shelf, "_ALWAYS_CHECKED_BYTES", 0)
    monkeypatch.setattr(shelf, "_checksum", lambda stream: passes.append(1) or checksum(stream))
    assert find_entry(folder) and not passes
    copy = shutil.copytree(folder, Path("copy"))
    assert find_entry(copy) and find_entry(copy) and len(passes) == 1
    (copy / "other").write_bytes(b"COSTLY")
    shutil.copystat(copy / "values", copy / "other")
    (copy / "other").replace(copy / "values")
    assert find_entry(copy) is None


def test_an_outdated_entry_stays_while_another_process_holds_it(fill):
    ensure_entry(Path("shelf/a"), fill)
    code = "import pathlib, tal_study.data.shelf as s; held = s.Entry(pathlib.Path('shelf/a')); print(); input()"
    with subprocess.Popen([sys.executable, "-uc", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        ensure_entry(Path("shelf/b"), fill)
        assert find_entry(Path("shelf/a"))
        holder.kill()
    ensure_entry(Path("shelf/b"), fill)
    assert sorted(path.name for path in Path("shelf").iterdir()) == ["b", "lock"]


def test_a_holder_outlives_removal_but_never_reads_damage(fill):
    removed, damaged = (ensure_entry(Path(name, "a"), fill) for name in ("one", "two"))
    shutil.rmtree("one")
    assert removed.file("values").read() == b"costly"
    Path("two/a/values").write_bytes(b"cheap")
    with pytest.raises(OSError, match="damaged while in use"):
        damaged.file("values")


def test_a_cache_that_cannot_be_written_says_what_to_set(fill):
    Path("home").touch()
    with pytest.raises(InputError, match=r"cannot write or lock the cache in home.*TAL_STUDY_CACHE"):
        ensure_entry(Path("home/shelf/a"), fill)
