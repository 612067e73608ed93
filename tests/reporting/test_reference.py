import pytest
from support.commands import write_study

from benchmarks.synthetic import fabricate
from tal_study import InputError
from tal_study.reporting.results import Results
from tal_study.studies.definition import load_study

LEVELS = {"ce": 0, "balanced": 1, "tal": 3, "icarl": 50, "der": 60, "finetune": 20}


def level(settings):
    return LEVELS[settings["method"]] + LEVELS[settings["loss"]] + settings.get("tal.r", 0) + settings["seed"]


def gains(overrides):
    folder = fabricate("quickstart", {"tal.lambda": 0.9, "tal.r": [1, 2]} | overrides, "out", level).folder
    found = {(cell.recipe.method, cell.name): cell.gain("head_a_mean") for cell in Results.of([folder]).cells}
    return {key: gain.mean for key, gain in found.items() if gain.n}


def test_a_reference_loss_is_trained_though_the_study_does_not_list_it():
    assert gains({"reference": "Balanced"}) == {
        ("icarl", "ce"): -1,
        ("icarl", "tal λ=0.9 r=1"): 3,
        ("icarl", "tal λ=0.9 r=2"): 4,
    }


def test_of_a_grid_the_best_cell_is_the_reference():
    assert gains({"reference": "tal"}) == {("icarl", "ce"): -5, ("icarl", "tal λ=0.9 r=1"): -1}


def test_a_reference_method_is_met_under_the_same_loss_and_settings():
    found = gains({"reference": "icarl", "method": ["der", "finetune"]})
    assert found == {("der", name): 10 for name in ("ce", "tal λ=0.9 r=1", "tal λ=0.9 r=2")} | {("finetune", "ce"): -30}


def test_a_search_for_gain_measures_it_from_the_reference():
    overrides = {"protocol": "digits", "method": "icarl", "search.candidates": 1, "search.objective": "nme_a_mean_gain"}
    for reference in ("ce", "balanced"):
        folder = fabricate("search", overrides | {"reference": reference}, "out", level).folder
        (candidate,) = folder.current_search().candidates
        assert candidate.score == pytest.approx(3 + candidate.point["tal.r"] - LEVELS[reference])
    assert len(folder.searches()) == 2


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["reference=balancd"], "Did you mean balanced"),
        (["reference=der"], "name the others"),
        (["reference=nowhere:Loss"], "reference: .*cannot import nowhere"),
        (["reference=tal", "search.objective=nme_a_mean_gain"], "cannot gain over itself"),
    ],
)
def test_a_bad_reference_is_refused(overrides, message):
    with pytest.raises(InputError, match=message):
        load_study(write_study(), overrides)
