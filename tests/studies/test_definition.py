import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tal_study
from tal_study import InputError
from tal_study.cli import main
from tal_study.settings.fields import text_of
from tal_study.studies.definition import load_study
from tal_study.studies.study_file import shipped_studies
from tal_study.trials.schema import Schema
from tal_study.tuning.driver import Driver


def study_file(text, encoding="utf-8"):
    Path("mine.yaml").write_bytes(text.encode(encoding))
    return "mine.yaml"


def trials(study, overrides=()):
    return [trial.settings for trial in Driver(study, overrides, "out", None).schedule.trials.values()]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tal: {lamda: 0.9}", "tal.lamda: no such setting. Did you mean tal.lambda?"),
        ("lambda: 0.9", "Did you mean tal.lambda?"),
        ("seed: 1", "Did you mean seeds?"),
        ("search: {candidate: 3}", "Did you mean search.candidates?"),
        ("epochs: 1\nepochs: 2", "epochs: given twice, again on line 3"),
        ("tal.r: 1\ntal: {r: 2}", "tal.r: given twice"),
        ("tal:\n  lambda: 1", "tal.lambda: must be above 0 and below 1"),
        ("tal:\n  lambda: 0,995", "Did you mean 0.995?"),
        ("tal: {lambda: 0,995}", "Did you mean 0.995?"),
        ("method: icral", "Did you mean icarl?"),
        ("method: [icarl, der]", "list them under search.space"),
        ("controls: [cee]", "Did you mean ce?"),
        ("controls: [bic]\nsearch: {kind: tpe, candidates: 3, space: {tal.r: [1, 2]}}", "only losses as controls"),
        ("seeds: []", "seeds: needs at least one"),
        ("epochs: 2.5", "epochs: must be a whole number"),
        ("lr: nan", "lr: must be a number"),
        ("tal:\n\tr: 1", "Indent with spaces"),
        ("search: {space: {tal.r: {low: 1, high: 2}}}", "a range needs search.kind: tpe"),
        ("search: {space: {tal.r: []}}", "has no values"),
        ("search: {kind: tpe, space: {tal.r: [1, 2]}}", "search.candidates"),
        ("search: {kind: tpe, candidates: 3, space: {tal.r: {low: 2, high: 1}}}", "low must be below high"),
        ("search: {kind: tpe, candidates: 3, space: {tal.r: {min: 1, max: 2}}}", "a range has low, high"),
        ("search: {kind: tpe, candidates: 3, space: {method: [finetune, der]}}", "finetune has no memory"),
        ("search: {objective: accuracy}", "search.objective"),
        ("resources: {gpus: 1}", "resources.gpus: a trial asks for 2 CPUs and 1 GPU, more than any node has"),
        ("resources: {cpus: 3}", "resources.cpus: a trial asks for 3 CPUs"),
        ("device: cuda:1", "Ray picks"),
        ("a: " + "[" * 5000, "nested more than"),
        (
            "a: &a [x,x,x,x,x,x,x,x,x]\n"
            + "".join(f"{b}: &{b} [{f'*{a},' * 9}]\n" for a, b in zip("abcdefg", "bcdefgh", strict=True)),
            "aliases",
        ),
        ("#" * 2**21, "larger than 1 MiB"),
        (
            f"search.space.epochs: &a {list(range(1, 999))}\nsearch.space.batch_size: *a",
            "limit for one study",
        ),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_file_gets_status_2_and_a_message_with_the_file_and_the_cause(text, message, capsys):
    assert main(["run", study_file(f"protocol: digits\n{text}"), "--out", "out"]) == 2
    printed = capsys.readouterr().err
    assert printed.startswith("tal-study: mine.yaml")
    assert message in printed
    assert not Path("out").exists()


def test_a_message_never_repeats_a_line_that_may_hold_a_password():
    with pytest.raises(InputError, match="line 2") as refusal:
        load_study(study_file("protocol: digits\nmlflow: {uri: 'http://me:hunter2@host' oops}"))
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_people_type_and_save_them_just_work(encoding):
    text = "---\nProtocol: CIFAR100-10 # λ\nmethod: iCaRL\nlr: 1e-3\nbatch-size: '64'\nseeds: 0, 1\nresources:\n"
    study = load_study(study_file(text.replace("\n", "\r\n"), encoding))
    assert study.fixed == {"protocol": "cifar100-10", "method": "icarl", "lr": 0.001, "batch_size": 64}
    assert study.options.seeds == (0, 1)


def test_data_root_is_relative_to_the_file_that_names_it(tmp_path):
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab" / "s.yaml").write_text("protocol: images\ndata: {root: photos}")
    assert load_study("lab/s.yaml").fixed["data.root"] == str(tmp_path / "lab" / "photos")
    assert load_study("lab/s.yaml", ["data.root=here"]).fixed["data.root"] == str(tmp_path / "here")


def test_only_the_protocol_is_required():
    assert [settings["loss"] for settings in trials(study_file("protocol: digits"))] == ["tal"]


@pytest.mark.parametrize("extra", [[], ["reference=bic"], ["reference=tal"]], ids=str)
def test_a_method_as_a_control_runs_once_per_seed_under_ce(extra):
    planned = trials("rivals", ["protocol=digits", "seeds=[0]", "tal.r=[1,2]", *extra])
    arms = sorted(f"{trial['method']} {trial['loss']}" for trial in planned)
    assert arms == ["bic ce", "eeil ce", "icarl balanced", "icarl ce", "icarl tal", "icarl tal", "wa ce"]


def test_each_point_runs_once_and_controls_are_not_multiplied_by_tal_settings():
    planned = trials("quickstart", ["method=[icarl,der]", "tal.r=[1,1.0,2]", "controls=[ce,balanced]"])
    losses = [settings["loss"] for settings in planned]
    assert [losses.count(loss) for loss in ("tal", "ce", "balanced")] == [2 * 3 * 2 * 3, 2 * 3, 2 * 3]


def test_one_value_pins_an_axis_and_one_memory_setting_replaces_the_other():
    planned = trials("quickstart", {"tal": {"lambda": 0.9, "r": 3}, "seeds": [7], "memory.total": 40})
    assert [(s.get("tal.lambda"), s.get("tal.r"), s["seed"]) for s in planned] == [(None, None, 7), (0.9, 3, 7)]
    assert (planned[0]["memory.total"], planned[0]["memory.per_class"]) == (40, None)


def test_an_override_can_move_one_end_of_a_range():
    span = load_study("search", ["search.space.tal.r.high=3"]).space.ranges["tal.r"]
    assert (span.low, span.high, span.scale) == (0.2, 3, "log")


def test_finetune_on_an_axis_runs_once_under_ce():
    planned = trials("quickstart", ["method=[finetune,replay]", "seeds=[0]"])
    assert [settings["loss"] for settings in planned if settings["method"] == "finetune"] == ["ce"]


@pytest.mark.parametrize(
    ("name", "count"),
    {"quickstart": 30, "lambda_r": 33, "main_table": 30, "robustness": 156, "released_der": 6, "search": None}.items(),
)
def test_every_shipped_study_plans(name, count):
    plan = tal_study.plan(name, ["protocol=digits"])
    assert plan.new == count if count else plan.new > 0 and plan.to_come > 100
    assert name in tal_study.catalog()["Studies"]
    assert len(shipped_studies()) == 7


def test_a_dry_run_prints_the_plan_and_writes_nothing(capsys):
    assert main(["run", "quickstart", "--dry-run", "memory.total=40"]) == 0
    printed = capsys.readouterr().out
    for expected in (
        "30 new, 0 already done",
        "5 × 2 classes",
        "20 exemplars per class, falling to 4",
        "1 CPU per trial",
    ):
        assert expected in printed
    assert re.search(r"Horizons, .* 2\.\d% at λ=0\.\d+, 4\.3% at λ=0\.\d+, 21\.5% at", printed)
    assert not list(Path().iterdir())


@given(st.floats(1e-9, 1e6), st.integers(1, 1000), st.booleans(), st.lists(st.floats(0.01, 1), max_size=3))
def test_a_values_text_parses_back_to_it(lr, epochs, align, steps):
    schema = Schema()
    for key, value in {"lr": lr, "epochs": epochs, "der.weight_align": align, "lr_steps": tuple(steps)}.items():
        assert schema.parse(key, text_of(value)) == value


@given(
    st.text("abc:.-[]{},&*!|>?#'\" \n01", max_size=30),
    st.sampled_from(
        ["", "seeds: ", "search: ", "tal: ", "method: ", "search.space.tal.r: ", "controls: ", "data.root: "]
    ),
)
def test_any_text_loads_or_is_refused_cleanly(text, key):
    try:
        assert load_study(study_file(f"protocol: digits\n{key}{text}")).name == "mine"
    except InputError as error:
        assert str(error).startswith("mine.yaml")


def test_an_option_that_no_trial_has_is_pointed_out():
    overrides = {"der.weight_align": False, "tal.r": 1, "tal.lambda": 0.9}
    (note,) = tal_study.plan("quickstart", overrides | {"method": "tagfex"}).notes
    assert note.startswith("No effect") and note.endswith(": der.weight_align")
    assert tal_study.plan("quickstart", overrides | {"method": ["tagfex", "der"]}).notes == []
