"""The report page, in headless Chromium."""

from support.reports import noisy

import tal_study
from benchmarks.synthetic import fabricate

HIDDEN = """[...document.querySelectorAll('td')]
    .filter(cell => cell.getBoundingClientRect().right > innerWidth + 1).map(cell => cell.textContent)"""


def test_it_opens_on_the_answer_and_hides_no_result_on_a_phone(page):
    overrides = ["protocol=digits", "method=[icarl,der]"]
    fabricate("lambda_r", overrides, "out", lambda s: "pending" if s["seed"] == 2 else noisy(s))
    page.goto(tal_study.report("out", sections=["ablation", "main", "trials"], quiet=True).as_uri())
    for width, height in ((1280, 720), (360, 640)):
        page.set_viewport_size({"width": width, "height": height})
        headline = page.locator(".headline").first
        assert headline.inner_text().startswith("TAL ") and headline.bounding_box()["y"] < height / 2
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert page.evaluate(HIDDEN) == []
