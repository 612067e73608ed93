import re
import runpy
import shlex
from pathlib import Path

import pytest
from support.commands import REPOSITORY, trials_in

import tal_study
from tal_study.settings.fields import fields_of
from tal_study.studies.definition import load_study
from tal_study.studies.study import StudyOptions
from tal_study.trials.schema import Schema

PAGES = [*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/*.md")]


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (REPOSITORY / page).read_text(), re.DOTALL)


def test_the_worked_example_runs_on_rays_workers():
    Path("project").mkdir()
    Path("project/lab.py").write_text("".join(examples("docs/extending.md", "python")))
    Path("project/focal.yaml").write_text(*examples("docs/extending.md", "yaml"))
    outcome = tal_study.run("project/focal.yaml", quiet=True)
    assert (outcome.status.done, outcome.status.complete) == (4, True)
    assert "lab:Focal" in outcome.table
    assert all("anchor" in trial.epochs[-1]["losses"] for trial in trials_in(outcome.folder))


def test_the_variant_of_tal_trains_with_its_own_option_and_records_q():
    Path("lab.py").write_text("".join(examples("docs/extending.md", "python")))
    settings = {"protocol": "digits", "data.classes": 4, "tasks": 2, "epochs": 2, "loss": "lab:Saturating"}
    states = []
    for sharpness in (1, 8):
        trial = tal_study.train(
            settings | {"saturating.lambda": 0.8, "saturating.sharpness": sharpness}, "out", quiet=True
        )
        assert trial.status == "done"
        states.append(trial.tasks[-1]["per_class"])
    assert max(states[1]["q"]) < max(states[0]["q"])  # a steeper weight pulls Q down harder
    assert all(min(state["weight"]) < 1 < max(state["weight"]) for state in states)


def test_the_loss_example_runs():
    Path("example.py").write_text("".join(examples("docs/loss.md", "python")))
    assert runpy.run_path("example.py")["criterion"].alpha == pytest.approx(39)


@pytest.mark.parametrize("text", examples("docs/studies.md", "yaml"), ids=["grid", "search"])
def test_the_study_files_load(text):
    Path("example.yaml").write_text(text)
    assert "tal.r" in load_study("example.yaml").space


COMMANDS = [
    shlex.split(line, comments=True)[1:]
    for page in PAGES
    for line in "".join(examples(page, "sh")).splitlines()
    if line.startswith("tal-study run ")
]


@pytest.mark.parametrize("words", COMMANDS, ids=" ".join)
def test_each_run_command_names_a_valid_study(words):
    Path("mine.yaml").write_text(*examples("README.md", "yaml"))
    study = load_study(words[1], [word for word in words[2:] if "=" in word])
    assert "protocol" in study.fixed or "protocol" in study.space


def test_every_key_is_documented():
    manual = "".join(page.read_text() for page in PAGES)
    assert [key for key in (*Schema().fields, *fields_of(StudyOptions)) if f"`{key}`" not in manual] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)(?:#([^)]+))?\)", page.read_text()):
        assert (page.parent / target).exists(), target
        headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
