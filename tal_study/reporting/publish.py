"""Write a report's files, and the Parquet tables beside them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from tal_study import __version__
from tal_study.reporting import page, terminal
from tal_study.reporting.context import Context
from tal_study.reporting.figure import Plot
from tal_study.reporting.latex import latex
from tal_study.reporting.results import FRAME_COLUMNS, Results
from tal_study.reporting.sections import ablation, classes, findings, main_table, over_tasks, robustness, search, trials
from tal_study.reporting.table import Table, csv_text
from tal_study.storage.folder import StudyFolder
from tal_study.storage.stored_trial import StoredTrial
from tal_study.storage.tables import write_tables
from tal_study.util.errors import InputError, suggest
from tal_study.util.files import digest, read_spare, write_json

SECTIONS = {
    "search": ("Search", search.blocks),
    "ablation": ("Ablation grids", ablation.blocks),
    "main": ("Main table", main_table.blocks),
    "robustness": ("Robustness", robustness.blocks),
    "tasks": ("Over tasks", over_tasks.blocks),
    "classes": ("Class by class", classes.blocks),
    "findings": ("The paper's findings", findings.blocks),
    "trials": ("Trials and recipes", trials.blocks),
}
_MANIFEST = ".written.json"


@dataclass(frozen=True)
class Published:
    text: str
    page: Path


@dataclass(frozen=True)
class ReportOptions:
    out: Path | str | None = None
    axes: tuple[str, str] | None = None
    sections: Sequence[str] | None = None
    umap: bool = False
    reference: str | None = None
    pool_orders: bool = False


def publish_after_run(folder: StudyFolder, stored: list[StoredTrial], planned_recipes: Collection[str]) -> Published:
    """Prints the planned recipes only, and rebuilds nothing if nothing has changed."""
    out = folder.path / "report"
    stamp = digest([__version__, folder.stamp(stored), sorted(planned_recipes)])
    before = read_spare(out / _MANIFEST, {})
    files = [
        folder.path / "results.parquet",
        folder.path / "trials.parquet",
        *map(out.joinpath, before.get("files", ())),
    ]
    if before.get("stamp") == stamp and all(path.exists() for path in files):
        return Published(before["text"], out / "index.html")
    write_tables(folder, stored)
    published = publish([folder], stored, ReportOptions(), planned_recipes)
    write_json(out / _MANIFEST, read_spare(out / _MANIFEST) | {"stamp": stamp, "text": published.text})
    return published


def publish(
    folders: list[StudyFolder],
    stored: list[StoredTrial],
    options: ReportOptions,
    printed_recipes: Collection[str] | None = None,
) -> Published:
    if unknown := [name for name in options.sections or () if name not in SECTIONS]:
        raise InputError(f"--sections: {unknown[0]!r} is unknown. {suggest(unknown[0], SECTIONS)}")
    results = Results.of(folders, stored, options.reference, options.pool_orders)
    context = Context.of(results, options.axes, options.umap)
    chosen = [name for name in SECTIONS if not options.sections or name in options.sections]
    sections = [(name, SECTIONS[name][0], blocks) for name in chosen if (blocks := list(SECTIONS[name][1](context)))]

    out = Path(options.out).expanduser().resolve() if options.out else folders[0].path / "report"
    # A few sections get a page of their own, and leave the whole report as it is.
    page_name = f"{'-'.join(chosen)}.html" if options.sections else "index.html"
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror}. Choose another place with --out.") from None
    with TemporaryDirectory(prefix=".partial-", dir=out) as scratch:
        draft = Path(scratch)
        _write_blocks(draft, sections)
        (draft / "lambda_r.csv").write_text(csv_text(FRAME_COLUMNS, results.rows()), encoding="utf-8")
        title = " + ".join(dict.fromkeys(folder.name for folder in folders))
        html = page.render(title, context, _data_notes(folders, stored), sections, draft)
        (draft / page_name).write_text(html, encoding="utf-8")
        _move_into_place(draft, out, replaces_all=not options.sections)
    return Published(terminal.summary(context, printed_recipes), out / page_name)


def _write_blocks(folder: Path, sections: list[page.Section]) -> None:
    for block in (block for _, _, blocks in sections for block in blocks):
        if isinstance(block, Plot):
            block.save(folder)
            if block.data:
                (folder / f"{block.name}.csv").write_text(block.data.csv(), encoding="utf-8")
        elif isinstance(block, Table):
            for suffix, text in (("csv", block.csv()), ("md", block.markdown()), ("tex", latex(block))):
                (folder / f"{block.name}.{suffix}").write_text(text, encoding="utf-8")


def _move_into_place(draft: Path, out: Path, replaces_all: bool) -> None:
    """Files of an earlier report that this one lacks would mislead, so they go. Other files are the user's."""
    earlier = set(read_spare(out / _MANIFEST, {}).get("files", ()))
    written = {path.replace(out / path.name).name for path in list(draft.iterdir())}
    for path in out.iterdir():
        if replaces_all and path.name in earlier - written:
            path.unlink()
    write_json(out / _MANIFEST, {"files": sorted(written if replaces_all else written | earlier)})


def _data_notes(folders: list[StudyFolder], stored: list[StoredTrial]) -> list[str]:
    fingerprints = sorted({trial.plan.fingerprint for trial in stored})
    described = (folder.described_data(fingerprint) for folder in folders for fingerprint in fingerprints)
    return list(dict.fromkeys(note for data in described for note in data.get("notes", ())))
