"""The report as a real browser shows it."""

import base64
from xml.etree import ElementTree

import numpy as np
import pytest

from benchmarks.gain import World
from smartcal import SmartCal, make_calibrator
from smartcal.conformal import ConformalClassifier
from smartcal.report import check_drift, measure_gain, write_report
from tests.support.browser import chromium

AWKWARD = ["<script>alert(1)</script>", "=1+1", "$x_$", '"><img src=x>', "{{ 7*7 }}", "猫", "bell\a"]


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


def opened(browser, path, width=1200):
    page = browser.new_page(viewport={"width": width, "height": 900})
    trouble = []
    page.on("console", lambda message: trouble.append(message.text))
    page.on(
        "request",
        lambda request: request.url.startswith(("data:", path.as_uri())) or trouble.append(request.url),
    )
    page.goto(path.as_uri())
    assert not trouble
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    return page


@pytest.mark.parametrize("world", [World(2, 2, 4000, rare=True), World(10, 2), World(100, 2)], ids=str)
def test_a_report_opens_with_its_verdict_on_top(browser, tmp_path, world):
    rng, many = np.random.default_rng(0), world.n_classes > 2
    model = SmartCal(budget=3)
    fitted = (ConformalClassifier(calibrator=model) if many else model).fit(*world.draw(rng))
    gain = measure_gain(fitted, *world.draw(rng))
    write_report(tmp_path / "report.html", fitted, gain)
    for width in (390, 1200):
        page = opened(browser, tmp_path / "report.html", width)
    assert page.inner_text("#verdict").split() == ["Helps", *gain.explanation.split()]
    assert page.locator("#verdict").bounding_box()["y"] < 150
    assert f"{gain.table.loc['log_loss', 'after']:.4f}" in page.inner_text("#metrics")
    assert "identity" in page.inner_text("#leaderboard")
    assert page.locator("img").count() == (5 if many else 3)
    if many:
        counts = page.locator("#sizes td:nth-child(2)").all_inner_texts()
        assert sum(int(count.replace(",", "")) for count in counts) == world.n_rows


@pytest.mark.parametrize(
    "names", [AWKWARD, AWKWARD[:2][::-1], AWKWARD[1:3]], ids=["all", "script", "dollars"]
)
def test_names_stay_text(browser, tmp_path, names):
    scores, y = World(len(names), 2).draw(np.random.default_rng(0))
    fitted = make_calibrator("temperature", classes=names).fit(scores, np.array(names)[y])
    later = np.array(names)[np.where(np.arange(len(y)) % 3, y, 0)]
    gain, drift = measure_gain(fitted, scores, later), check_drift(fitted, scores, later)
    write_report(tmp_path / "report.html", fitted, gain, drift=drift, per_class=True, title=AWKWARD[0])
    page = opened(browser, tmp_path / "report.html")
    assert page.title() == page.inner_text("h1") == AWKWARD[0]
    assert page.locator("script").count() == 0 and page.locator("img").count() == 4 + len(names)
    assert page.locator("#classes bdi").all_inner_texts() == [
        f"“{name}”".replace("\a", "\\x07") for name in names
    ]
    assert names[len(names) == 2] in page.inner_text("#drift")
    if len(names) == 2:
        plot = ElementTree.fromstring(
            base64.b64decode(page.get_attribute("img[alt^=Reliability]", "src").split(",")[1])
        )
        assert f"Predicted probability of “{names[1]}”" in list(plot.itertext())
