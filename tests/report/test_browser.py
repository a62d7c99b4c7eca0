"""The report as a real browser shows it."""

import base64
from xml.etree import ElementTree

import numpy as np
import pytest

from benchmarks.gain import World
from smartcal import SmartCal, compare, make_calibrator
from smartcal.conformal import ConformalClassifier
from smartcal.decisions import DecisionRule
from smartcal.display import format_figure
from smartcal.doubts import find_doubts
from smartcal.report import assess, check_drift, estimate_gain, measure_gain, write_check_report, write_report
from tests.support.browser import chromium

pytestmark = pytest.mark.slow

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


@pytest.mark.parametrize("world", [World(2, 2, 4000, rare=True), World(10, 2)], ids=str)
def test_a_report_opens_with_its_verdict_on_top(browser, tmp_path, world):
    rng, many = np.random.default_rng(0), world.n_classes > 2
    model = SmartCal(budget=3)
    fitted = (ConformalClassifier(calibrator=model) if many else model).fit(*world.draw(rng))
    later = world.draw(rng)
    gain = measure_gain(fitted, *later)
    write_report(tmp_path / "report.html", fitted, gain)
    for width in (390, 1200):
        page = opened(browser, tmp_path / "report.html", width)
    assert page.inner_text("#verdict").split() == ["Helps", *gain.explanation.split()]
    assert page.locator("#verdict").bounding_box()["y"] < 150
    assert format_figure(tuple(gain.table.loc["log_loss"].filter(like="after")))[0] in page.inner_text(
        "#metrics"
    )
    assert "identity" in page.inner_text("#leaderboard")
    assert page.locator("img").count() == (7 if many else 5)
    raw = assess(*later).table.loc["slope"]
    assert format_figure(tuple(raw))[0] in page.inner_text("#validation tbody tr >> nth=0")
    assert page.locator("#table").count() == (not many)
    if many:
        counts = page.locator("#sizes td:nth-child(2)").all_inner_texts()
        assert sum(int(count.replace(",", "")) for count in counts) == world.n_rows


@pytest.mark.parametrize("names", [AWKWARD, [AWKWARD[0], AWKWARD[2]]], ids=["all", "two"])
def test_names_stay_text(browser, tmp_path, names):
    scores, y = World(len(names), 2).draw(np.random.default_rng(0))
    fitted = make_calibrator("temperature", classes=names).fit(scores, np.array(names)[y])
    scores, y = World(len(names), 2).draw(np.random.default_rng(1))
    later = np.array(names)[np.where(np.arange(len(y)) % 3, y, 0)]
    gain, drift = measure_gain(fitted, scores, later), check_drift(fitted, scores, later)
    write_report(tmp_path / "report.html", fitted, gain, drift=drift, per_class=True, title=AWKWARD[0])
    page = opened(browser, tmp_path / "report.html")
    assert page.title() == page.inner_text("h1") == AWKWARD[0]
    assert page.locator("script").count() == 0 and page.locator("img").count() == 6 + len(names)
    assert [text.rpartition(", ")[0] for text in page.locator("#classes bdi").all_inner_texts()] == [
        f"“{name}”".replace("\a", "\\x07") for name in names
    ]
    assert names[len(names) == 2] in page.inner_text("#drift")
    if len(names) == 2:
        plot = ElementTree.fromstring(
            base64.b64decode(page.get_attribute("img[alt$=Before]", "src").split(",")[1])
        )
        assert f"Predicted probability of “{names[1]}”" in list(plot.itertext())


def test_a_doubt_a_rule_and_awkward_segments_reach_the_page(browser, tmp_path):
    scores, y = World(2, 2).draw(np.random.default_rng(0))
    rule = DecisionRule(costs=[[0, 1], [5, 0]], calibrator=SmartCal(budget=1)).fit(scores, y)
    segments = np.resize(AWKWARD[:5], len(y))
    gain = estimate_gain(rule, scores, y, segments=segments, doubts=find_doubts(scores[:, ::-1], y), folds=2)
    write_report(tmp_path / "report.html", rule, gain)
    page = opened(browser, tmp_path / "report.html", 390)
    assert page.inner_text("#verdict.bad strong") == "Check the input"
    assert (
        "probably belong to 0" in page.inner_text("#verdict")
        and page.inner_text("#rule") == rule.explanation_
    )
    assert sorted(page.locator("#segments tbody bdi").all_inner_texts()) == sorted(AWKWARD[:5])
    assert page.locator("script").count() == 0


def test_periods_without_labels_make_a_page_of_their_own(browser, tmp_path):
    scores, y = World(2, 2).draw(np.random.default_rng(0))
    fitted, time = make_calibrator("platt").fit(scores, y), np.resize(AWKWARD[:3], len(y))
    drift = check_drift(fitted, scores[:, 1] ** 2, None, time=time)
    write_report(tmp_path / "report.html", fitted, None, drift=drift)
    page = opened(browser, tmp_path / "report.html", 390)
    assert (
        page.inner_text("#drift strong") == "Scores have moved" and page.locator("#trends img").count() == 3
    )
    assert page.locator("#periods tbody th").all_inner_texts() == sorted(AWKWARD[:3])
    assert f"{drift.scores.psi:.3f}" in page.inner_text("#scores") and page.locator("#metrics").count() == 0


def test_the_verdict_of_each_period_is_in_view_beside_a_rule_and_late_labels(browser, tmp_path):
    rng = np.random.default_rng(0)
    scores = rng.random(4000)
    y = 1.0 * (rng.random(4000) < scores)
    fitted = DecisionRule(costs=[[0, 1], [3, 0]], calibrator="platt").fit(scores[:1000], y[:1000])
    y[3000:] = np.nan
    drift = check_drift(fitted, scores[1000:], y[1000:], time=np.repeat([202401, 202402, 202403], 1000))
    write_report(tmp_path / "report.html", fitted, None, drift=drift)
    table = opened(browser, tmp_path / "report.html").locator("#periods")
    assert table.evaluate("table => table.offsetWidth <= table.parentElement.clientWidth")


def test_long_names_leave_room_for_a_comparisons_verdicts(browser, tmp_path):
    rng = np.random.default_rng(0)
    p, long = rng.uniform(0.05, 0.95, 900), "with a long name as in a real study"
    sites = np.resize([f"Acute respiratory failure or multiple organ failure {k}" for k in "ABC"], 900)
    found = compare({f"Model {long}": p, f"Physician {long}": p**1.1}, rng.random(900) < p, segments=sites)
    write_check_report(tmp_path / "report.html", found)
    page = opened(browser, tmp_path / "report.html")
    assert any("Verdict" in head for head in page.locator("thead").all_inner_texts())
    assert page.evaluate(
        "[...document.querySelectorAll('.scroll')].every(s => s.scrollWidth <= s.clientWidth)"
    )
