import csv
import html
import json
import zlib
from pathlib import Path

import numpy as np

import tal_study
from tal_study.reporting.context import Context
from tal_study.reporting.publish import SECTIONS
from tal_study.reporting.results import Results
from tal_study.reporting.style import styled
from tal_study.storage.folder import StudyFolder


def noisy(settings):
    noise = np.random.default_rng(zlib.crc32(json.dumps(settings).encode()))
    return 50 + 4 * (settings["loss"] == "tal") + noise.normal(0, 0.3)


def report(*folders, **options):
    return html.unescape(tal_study.report(*folders, quiet=True, **options).read_text())


def answer(*folders, **options):
    """What the page opens with."""
    return report(*folders, sections=["trials"], **options).split('<div id="answer">')[1].split("</div>")[0]


def rows_of(name, folder="out"):
    with Path(folder, "report", f"{name}.csv").open(newline="") as table:
        return list(csv.DictReader(table))


def blocks(section, folder="out", **options):
    """A section's tables and plots by name, without the cost of writing them."""
    context = Context.of(Results.of([StudyFolder.open(folder)], **options))
    return {block.name: block for block in SECTIONS[section][1](context) if not isinstance(block, str)}


def drawn(section, name, **options):
    with styled():
        return blocks(section, **options)[name].figure()


def legend_of(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def edit_trials(name, change, folder="out"):
    """Rewrite one file of each trial that has it."""
    for path in Path(folder).glob(f"trials/*/{name}"):
        path.write_text(json.dumps(change(json.loads(path.read_text()))))
