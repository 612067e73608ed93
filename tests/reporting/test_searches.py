import shutil
from pathlib import Path

from support.reports import answer, noisy, report, rows_of

from benchmarks.synthetic import fabricate


def outcome(settings):
    return noisy(settings) + 5 * settings.get("tal.r", 0) * (settings["split"] == "validation")


def search(candidates, out="out", stop=lambda settings: False, prune=False):
    overrides = {"protocol": "digits", "method": "icarl", "search.in_flight": 2, "search.candidates": candidates}
    overrides |= {"search.prune": prune}
    return fabricate("search", overrides, out, lambda s: "pending" if stop(s) else outcome(s)).folder.current_search()


def names_winner(text, record):
    return f"r={record.winners[0].point['tal.r']:g}, scored" in text


def test_the_headline_is_the_current_confirmed_result():
    first, second = search(1), search(8)
    assert len(second.confirmed_cells) == 2
    text = report("out", sections=["search"]).split("<dl")[0]
    assert "TAL helped" in text and names_winner(text, second) and not names_winner(text, first)
    assert "selected on validation" in text and "5 seeds" in text and "validation accuracy" not in text
    for name in ("history", "slices", "contour", "importance"):
        assert Path(f"out/report/search_{name}.png").exists()


def test_a_half_finished_search_shows_its_progress():
    search(8, stop=lambda settings: settings["seed"] == 1)
    text = answer("out")
    assert "no answer yet" in text and "has finished 0 of 8 candidates" in text
    assert "3 of about 28 trials are done" in text


def test_a_half_finished_pruned_search_counts_its_early_scores():
    search(8, stop=lambda settings: settings["seed"] == 1, prune=True)
    assert "has finished 6 of 8 candidates (and has an early score for 2 more)" in answer("out")


def test_an_extended_search_keeps_its_winner_until_the_next_is_confirmed():
    first = search(1)
    search(8, stop=lambda settings: settings["split"] == "validation")
    text = answer("out")
    assert names_winner(text, first) and "has finished 1 of 8 candidates" in text and "before it was extended" in text

    second = search(8, stop=lambda settings: settings["seed"] > 1001)
    text = answer("out")
    assert names_winner(text, first) and not names_winner(text, second) and "retested 0 of 1 winner" in text


def test_merging_keeps_the_most_complete_copy_of_a_search_in_either_order():
    search(3, "early", stop=lambda settings: settings["seed"] == 1)
    shutil.copytree("early", "late")
    record = search(3, "late")
    for folders in (("early", "late"), ("late", "early")):
        assert names_winner(report(*folders, out="merged/report", sections=["search"]), record)
        assert [row["State"] for row in rows_of("search_candidates", "merged")] == ["done"] * 3
