"""The MLflow UI and the report page, in headless Chromium."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

from playwright.sync_api import expect
from support.commands import COMMAND, alive, descendants, started, wait_until
from support.tracking import made_up, sync
from support.training import SHORT

import tal_study


def shown(page, column):
    """The texts of a column of the runs table, from the top."""
    cells = page.locator(f'.ag-cell[col-id="{column}"]')
    cells.first.wait_for()
    return cells.evaluate_all(
        "cells => cells.map(cell => [cell.getBoundingClientRect().top, cell.innerText])"
        ".sort((one, other) => one[0] - other[0]).map(pair => pair[1])"
    )


def assert_ranked_as_in_the_report(page, report):
    assert list(map(float, shown(page, "metrics.`nme_a_mean`"))) == list(report["mean"])
    for column, values in {"params.`lambda`": "lambda", "params.`r`": "r", "metrics.`nme_a_mean_gain`": "gain"}.items():
        assert shown(page, column)[-1] == "-"  # ce
        assert list(map(float, shown(page, column)[:-1])) == list(report[values][:-1])
        expect(page.locator(f'.ag-header-cell[col-id="{column}"]')).to_be_in_viewport(ratio=1)


def test_a_moved_folder_opens_on_its_cells_best_first_with_the_reports_charts_and_the_seeds_beneath(page, embedded):
    page.set_viewport_size({"width": 1366, "height": 768})
    made_up(seeds=[0, 1, 2], space={"tal.lambda": [0.9, 0.99], "tal.r": [1, 2]})
    assert sync() == []
    Path("out").rename("at home")
    report = tal_study.load("at home").cells.query("metric == 'nme_a_mean'").sort_values("mean", ascending=False)

    for_another_server = {"MLFLOW_STATIC_PREFIX": "/lab", "MLFLOW_REGISTRY_STORE_URI": f"sqlite:///{Path.cwd()}/lab.db"}
    with started(
        ["nohup", *COMMAND, "ui", "at home", "--no-browser"],
        env=os.environ | for_another_server,
        stdin=subprocess.DEVNULL,
    ) as ui:
        address = re.search(r"http://127\.0\.0\.1:\S+", ui.stdout.readline())[0]
        os.killpg(ui.pid, signal.SIGHUP)
        page.goto(address.partition("#")[0])  # as typed, to reach a forwarded port
        assert_ranked_as_in_the_report(page, report)
        page.get_by_text("Cells, best first").wait_for()

        page.goto(f"{page.url}&compareRunsMode=CHART")
        find_contour = "[...document.querySelectorAll('.js-plotly-plot')].flatMap(plot => plot.data ?? [])"
        contour = page.wait_for_function(f"{find_contour}.find(trace => trace.type === 'contour')")
        points = contour.evaluate("({x, y, z}) => z.map((value, index) => [+x[index], +y[index], value])")
        assert sorted(points) == sorted(report.query("loss == 'tal'")[["lambda", "r", "mean"]].to_numpy().tolist())
        page.go_back()

        page.get_by_role("link", name="icarl ce", exact=True).click()
        page.get_by_role("link", name="icarl ce seed=2").click()
        page.get_by_role("tab", name="Artifacts").click()
        page.get_by_text("result.json").first.click()
        page.get_by_text("nme_a_mean").first.wait_for()
        page.get_by_role("link", name="Model registry").wait_for()  # the GenAI menus have none
        page.get_by_role("link", name="Runs", exact=True).last.click()
        assert_ranked_as_in_the_report(page, report)

        for name in ("icarl ce", "icarl tal λ=0.9 r=1"):
            row = page.get_by_role("row").filter(has_text=name).first
            row.get_by_role("checkbox", name="toggle row selection").check()
        page.get_by_role("button", name="Compare").click()
        page.get_by_text("Comparing 2 Runs").wait_for()

        page.goto(address.replace("-cells", "-nested"))
        row = page.get_by_role("row").filter(has_text="icarl ce").first
        row.locator("button").last.click()
        expect(page.get_by_role("link", name="icarl ce seed=")).to_have_count(3, timeout=90_000)

        processes = descendants(ui)
        os.killpg(ui.pid, signal.SIGINT)
        assert ui.wait(30) == 130
    wait_until(lambda: not alive(processes), seconds=5)
    assert not Path("lab.db").exists()


def test_the_report_page_needs_no_other_file(page):
    for loss in ("ce", "tal"):
        tal_study.train(SHORT | {"loss": loss}, "at home", quiet=True)
    tal_study.report("at home", quiet=True)
    requested = []
    page.on("request", lambda request: requested.append(request.url))
    alone = Path(shutil.copy("at home/report/index.html", "."))
    page.goto(alone.resolve().as_uri())
    assert "one seed gives no interval and no winner" in page.locator("#answer").inner_text()
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) >= 5 and min(widths) > 0
    assert [url for url in requested if url.endswith((".png", ".css", ".js")) and "127.0.0.1" not in url] == []
